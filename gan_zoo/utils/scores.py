"""Group an evaluation's flat, named values into scores with their baselines and intervals."""

from collections.abc import Mapping
from typing import NamedTuple

SAMPLE_COUNT = "sample_count"
_BOUND_SUFFIXES = ("_low", "_high")


class Score(NamedTuple):
    """One metric of an evaluation.

    Attributes:
        name: The metric's name, without `val/` or `test/`.
        value: The model's value.
        interval: Its 95% confidence interval, if the metric has one.
        baseline: The value for a predictor that ignores its input, if the metric has one.
    """

    name: str
    value: float
    interval: tuple[float, float] | None
    baseline: float | None


def get_bound_names(name: str) -> list[str]:
    """Return the logged names of the lower and upper confidence bounds of metric `name`."""
    return [name + suffix for suffix in _BOUND_SUFFIXES]


def group_scores(values: Mapping[str, float]) -> list[Score]:
    """Group each metric with its confidence interval and baseline.

    Args:
        values: Logged values by name, without the `val/` or `test/` prefix.

    Returns:
        One score per metric, in the order of `values`. The sample count, Venn mixture weights
        (`share_of_*`) and set AUCs (`set_auc/*`) are excluded.
    """
    bound_names = {bound for name in values for bound in get_bound_names(name)}
    scores = []
    for name, value in values.items():
        is_excluded = name == SAMPLE_COUNT or name.startswith(("blind_", "share_of_", "set_auc/"))
        if not is_excluded and name not in bound_names:
            low, high = map(values.get, get_bound_names(name))
            interval = None if low is None or high is None else (low, high)
            scores.append(Score(name, value, interval, values.get(f"blind_{name}")))
    return scores
