"""An option that another option disables emits one warning, which is an error in other tests."""

import re

import pytest

from gan_zoo import DiscoGAN
from gan_zoo.cli import training
from gan_zoo.config import loader
from tests.support import build_tiny_game

NO_TEACHER = {"consistency": 0, "pseudo_pairs": 0}
SMALL_NETWORK = {"width": 4}
DISCO_OPTIONS = {"model_class": DiscoGAN, "discriminator": SMALL_NETWORK}


@pytest.mark.parametrize(
    ("game", "options", "pattern"),
    [
        ("delta", {**NO_TEACHER, "balance": True}, "balance.*consistency"),
        ("delta", {"consistency": 0, "sharpen_steps": 5}, "sharpen_steps.*consistency"),
        ("delta", {**NO_TEACHER, "pseudo_conditions": True}, "pseudo_conditions.*pseudo_pairs"),
        ("delta", {"teacher": "second_pass"}, "confidence.*teacher"),
        (
            "delta",
            {"teacher": "second_pass", "confidence": 0.95, "sharpen_steps": 5},
            "sharpen_steps.*teacher",
        ),
        ("delta", DISCO_OPTIONS, "pseudo_pairs.*DiscoGAN"),
        ("delta", {**DISCO_OPTIONS, **NO_TEACHER, "shared_trunk": False}, "shared_trunk.*Disco"),
        ("venn", {"set_classifier": SMALL_NETWORK}, "set_classifier.*learn_weights"),
        ("venn", {"common_ratio": 0.3}, "common_ratio.*learn_weights"),
        ("venn_learned", {"anchor_weight": 1}, "anchor_weight.*learn_weights"),
        ("venn", {"anchor_weight": 1, "classifier_weight": 0}, "anchor_weight.*classifier_weight"),
    ],
)
def test_ignored_option_warning_names_both_options(game, options, pattern):
    with pytest.warns(UserWarning) as record:
        build_tiny_game(game, **options)
    (warning,) = record
    assert re.search(pattern, str(warning.message))


@pytest.mark.parametrize("overlay", ["pairs_only", "no_adversary", "triple", "triple_s"])
@pytest.mark.parametrize(
    "config_names", [["delta_mnist"], ["delta_labels"], ["delta_celeba_cpu", "few_attributes"]]
)
def test_baseline_overlay_emits_no_ignored_option_warning(
    config_names, overlay, data_root, monkeypatch, recwarn
):
    monkeypatch.setattr(training.GanZooCLI, "fit", lambda self, **_: None)
    paths = [loader.find_config(name) for name in (*config_names, f"baselines/{overlay}")]
    root = data_root / "delta_labels" if config_names == ["delta_labels"] else data_root
    monkeypatch.setattr(training.GanZooCLI, "after_fit", lambda self: None)
    training.run_command("fit", paths, [f"--data.root={root}"])
    messages = [str(warning.message) for warning in recwarn]
    assert [message for message in messages if "no effect" in message] == []
