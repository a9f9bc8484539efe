"""Upgrade a checkpoint of an earlier format in place."""

import re
from typing import Any

import torch

_FORMAT_1_MODULE = re.compile(r"^(gan_zoo\.(?:datamodules|callbacks))\.\w+(?=\.\w+$)")
_LOWER_IS_BETTER_PREFIXES = ("val/distance", "val/mse", "val/fid_", "val/kid_", "loss/")


def migrate_from_format_1(checkpoint: dict[str, Any]) -> None:
    """Convert a format 1 checkpoint to format 2.

    The datamodule's state is left as it is: a state without a fingerprint tells the datamodule to
    use format 1's split.

    Args:
        checkpoint: A checkpoint with a valid header, `arguments` and `state_dict`.
    """
    arguments = checkpoint["gan_zoo"]["arguments"]
    config = _get_mapping(checkpoint, "gan_zoo_config")
    model_options = _get_mapping(_get_mapping(config, "model"), "init_args")
    callbacks = _get_mapping(config, "trainer").get("callbacks")
    callbacks = callbacks if isinstance(callbacks, list) else []
    for section in (config.get("data"), *callbacks):
        _migrate_class_path(section)
    callback_options = {
        _get_class_name(callback): _get_mapping(callback, "init_args") for callback in callbacks
    }
    if "diagram" in arguments:
        _rename_set_classifier(checkpoint, [arguments, model_options])
        _add_evidence_state(checkpoint["state_dict"])
    if model_options.get("learn_weights"):
        model_options["anchor_weight"] = 0.0  # Format 1's configs set it, to no effect.
    _migrate_data_config(_get_mapping(config, "data"))
    _migrate_edits(callback_options.get("Pictures", {}), _get_mapping(arguments, "y_domain"))
    if config:
        _migrate_monitor(checkpoint, callback_options.get("Checkpoints", {}))


def migrate_best_score(state: dict[str, Any], was_maximised: bool | None = None) -> None:
    """Convert the state of `Checkpoints` from a signed score to a value and a direction.

    Args:
        state: The callback's format 1 state.
        was_maximised: The run's direction. By default it is inferred from the score's sign.
    """
    if was_maximised is None:
        was_maximised = all(score >= 0 for score in state["best"].values())
    sign = 1 if was_maximised else -1
    state["best"] = {name: sign * score for name, score in state["best"].items()}
    state["higher_is_better"] = was_maximised


def _migrate_class_path(section: Any) -> None:
    """Replace the path of a module that has moved by that of its public package."""
    if isinstance(section, dict) and isinstance(section.get("class_path"), str):
        section["class_path"] = _FORMAT_1_MODULE.sub(r"\1", section["class_path"])


def _rename_set_classifier(checkpoint: dict[str, Any], option_sets: list[dict[str, Any]]) -> None:
    """Rename `surveyor` in the state dict, the optimiser groups and each of `option_sets`."""
    for options in option_sets:
        overrides = _get_mapping(_get_mapping(options, "discriminator_optimizer"), "networks")
        for mapping in (options, overrides):
            if "surveyor" in mapping:
                mapping["set_classifier"] = mapping.pop("surveyor")
    state = checkpoint["state_dict"]
    for keyed in (state, getattr(state, "_metadata", {})):  # The latter has modules' versions.
        for key in [key for key in keyed if key.startswith("discriminators.surveyor")]:
            keyed[key.replace("surveyor", "set_classifier", 1)] = keyed.pop(key)
    for optimizer_state in checkpoint.get("optimizer_states", ()):
        for group in optimizer_state["param_groups"]:
            if group["name"] == "surveyor":
                group["name"] = "set_classifier"


def _add_evidence_state(state: dict[str, Any]) -> None:
    """Give a run with learned weights empty evidence, and keep the rows that it held out."""
    if (shares := state.get("statistics.shares.value")) is not None:
        state["discriminators.set_classifier.uses_format_1_hash"] = torch.tensor(True)
        set_count = len(shares)
        state["statistics.evidence.histograms"] = shares.new_zeros(set_count, set_count, 256)
        state["statistics.evidence.slots"] = shares.new_zeros(set_count, 4099)


def _migrate_monitor(checkpoint: dict[str, Any], options: dict[str, Any]) -> None:
    """Convert the best score of a command-line run, given its `Checkpoints` `options`."""
    state = _get_mapping(_get_mapping(checkpoint, "callbacks"), "Checkpoints")
    for name in _get_mapping(state, "best"):
        was_maximised = not name.startswith(_LOWER_IS_BETTER_PREFIXES)
        if options.get("monitor"):
            was_maximised = options.get("higher_is_better", True)
        migrate_best_score(state, was_maximised)
    # Format 1 recorded its default, True, whatever the metric. Now the metric decides.
    if str(options.get("monitor")).startswith(_LOWER_IS_BETTER_PREFIXES):
        options["higher_is_better"] = None


def _migrate_data_config(section: dict[str, Any]) -> None:
    class_name, options = _get_class_name(section), _get_mapping(section, "init_args")
    if class_name.endswith("FolderDataModule") and "label_pool" in options:
        options["label_pool"] = "labelled"  # Format 1 ignored any other value.


def _migrate_edits(options: dict[str, Any], y_domain: dict[str, Any]) -> None:
    """Drop the names that format 1 ignored, which are now an error."""
    if isinstance(edits := options.get("edits"), list):
        names = y_domain.get("names", ()) if y_domain.get("__type__") == "Attributes" else ()
        options["edits"] = [name for name in edits if name in names] or None


def _get_mapping(parent: Any, key: str) -> dict[str, Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def _get_class_name(section: Any) -> str:
    return str(section.get("class_path")).rpartition(".")[2] if isinstance(section, dict) else ""
