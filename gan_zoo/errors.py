"""Exceptions and argument checks. The command line prints these errors without a traceback."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """An option, dataset or checkpoint is invalid."""


class DivergedError(RuntimeError):
    """A loss or a weight is NaN or infinite."""


class IgnoredOptionWarning(UserWarning):
    """An option has no effect because of another option's value."""


def warn_ignored(reason: str, **is_set: object) -> None:
    """Issue an `IgnoredOptionWarning` for each option that is set.

    Args:
        reason: Text that completes "<option> has no effect" in the warning.
        **is_set: For each option name, a value that is truthy if the user set the option.
    """
    for name, value in is_set.items():
        if value:
            warnings.warn(f"{name} has no effect {reason}.", IgnoredOptionWarning, stacklevel=2)


def require(condition: object, message: str) -> None:
    """Raise `InputError` with `message` unless `condition` is truthy."""
    if not condition:
        raise InputError(message)


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to an error that gives the install command.

    Args:
        extra: Name of the package extra that provides the imported modules.
        feature: Name of the feature that needs the extra. It starts the message.

    Raises:
        InputError: If the block imports a module that is not installed.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{feature} needs more packages ({error}): pip install 'gan-zoo[{extra}]'"
        ) from error


def check_minimum(minimum: float, **settings: float) -> None:
    """Check that each setting is at least `minimum`.

    Args:
        minimum: Inclusive lower bound.
        **settings: Values to check, keyed by the name to use in the error message.

    Raises:
        InputError: If a value is less than `minimum`, or is NaN.
    """
    for name, value in settings.items():
        require(value >= minimum, f"{name} must be at least {minimum}, got {value}.")


def check_choice(description: str, value: object, choices: Iterable[str]) -> None:
    """Check that `value` is one of `choices`.

    Args:
        description: Noun phrase for the value in the error message, such as "network".
        value: Value to check.
        choices: Valid values.

    Raises:
        InputError: If `value` is invalid. The message suggests the closest choice, or lists all
            of them if none is close.
    """
    choices = list(choices)
    if value not in choices:
        matches = get_close_matches(str(value), choices, n=1)
        hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."
        raise InputError(f"Unknown {description} {value!r}. {hint}")
