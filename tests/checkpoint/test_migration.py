"""Migration of format 1 CLI checkpoints. Never re-record the fixtures: see record_fixtures.py."""

import json
import shutil
from pathlib import Path

import PIL.Image
import pytest
import torch

from gan_zoo import inference
from gan_zoo.checkpoint.io import read_checkpoint
from gan_zoo.cli import training
from tests.checkpoint.record_fixtures import (
    RUNS,
    collect_network_shapes,
    resume_run,
    write_run_data,
)
from tests.support import assert_identical, get_only_run, rename_format_1_keys

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/format1"


def install_run(name):
    """Recreate the fixture's data and run directory, and return the checkpoint's path."""
    write_run_data(name)
    path = Path("runs/run/checkpoints/last.ckpt")
    path.parent.mkdir(parents=True)
    shutil.copy(FIXTURE_DIRECTORY / f"{name}.ckpt", path)
    shutil.copy(path, path.with_name("best.ckpt"))
    Path("runs/run/config.yaml").touch()
    return path.absolute()


@pytest.mark.parametrize("name", RUNS)
def test_format_1_resume_matches_recorded_state(name):
    path = install_run(name)
    saved_weights = rename_format_1_keys(torch.load(path)["state_dict"])
    loaded_weights = inference.load(path, "cpu").state_dict()
    assert_identical({key: loaded_weights[key] for key in saved_weights}, saved_weights)

    actual = resume_run(path)
    expected = torch.load(FIXTURE_DIRECTORY / f"{name}.expected.pt")
    expected["training_state"][1] = rename_format_1_keys(expected["training_state"][1])
    actual["training_state"][1] = {key: actual["training_state"][1][key] for key in saved_weights}
    if name == "pairs_disco":
        # The only validation pair has a duplicate in trainB, so it is dropped.
        (image,) = expected["validation_batch"][1][:, 0].numpy()
        training_images = [
            PIL.Image.open(file).convert("L").tobytes() for file in Path("data/trainB").iterdir()
        ]
        assert image.tobytes() in training_images
        expected["validation_batch"] = []
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6, equal_nan=True)

    # The format 2 checkpoint written after resuming keeps the format 1 split.
    assert torch.load(get_only_run() / "checkpoints/last.ckpt")["gan_zoo"]["format"] == 2
    data = training.run_command("validate", [], [f"--ckpt_path={path}"]).datamodule
    torch.testing.assert_close(list(data.training_batch(2)), expected["next_batch"], equal_nan=True)


def test_format_1_resolves_data_root_from_another_directory(monkeypatch):
    path = install_run("classes_balance_muon")
    expected_root = Path("data").absolute()
    shutil.copytree("data", "other_directory/data")
    monkeypatch.chdir("other_directory")
    data = training.run_command("validate", [], [f"--ckpt_path={path}"]).datamodule
    assert data.root == expected_root


@pytest.mark.parametrize(
    ("name", "metric_name", "sign"),
    [
        ("classes_balance_muon", "val/accuracy", 1),
        ("sets_learned", "val/distance", -1),
        ("toy_independent", "val/distance", 1),
    ],
)
def test_migration_converts_best_score_to_value_and_direction(name, metric_name, sign):
    path = FIXTURE_DIRECTORY / f"{name}.ckpt"
    signed_score = torch.load(path)["callbacks"]["Checkpoints"]["best"][metric_name]
    expected = {"best": {metric_name: sign * signed_score}, "higher_is_better": sign > 0}
    assert read_checkpoint(path)["callbacks"]["Checkpoints"] == expected


def test_format_1_overlap_is_undetermined_only_without_private_shares():
    checkpoint = torch.load(FIXTURE_DIRECTORY / "sets_learned.ckpt")
    for shares, undetermined_sets in [
        ([[0.7, 0, 0.3], [0, 0.5, 0.5]], []),
        ([[0, 0, 1.0], [0, 0, 1.0]], ["cats", "dogs"]),
    ]:
        checkpoint["state_dict"]["statistics.shares.value"] = torch.tensor(shares).double()
        torch.save(checkpoint, "model.ckpt")
        assert inference.load("model.ckpt").undetermined_sets == undetermined_sets


def test_bundled_networks_keep_recorded_keys_and_shapes():
    expected = json.loads((FIXTURE_DIRECTORY / "network_shapes.json").read_text())
    actual = collect_network_shapes()
    assert {name: actual[name] for name in expected} == expected


def test_migration_maps_moved_class_paths_and_per_network_settings():
    path = install_run("sets_learned")
    checkpoint = torch.load(path)
    config = checkpoint["gan_zoo_config"]
    config["data"]["class_path"] = "gan_zoo.datamodules.own_sets.SetFolderDataModule"
    config["trainer"]["callbacks"] = [{"class_path": "gan_zoo.callbacks.saving.Checkpoints"}]
    for options in (config["model"]["init_args"], checkpoint["gan_zoo"]["arguments"]):
        options["discriminator_optimizer"]["networks"] = {"surveyor": {"lr": 0.25}}
    torch.save(checkpoint, path)
    assert inference.load(path).optimizer_settings[0].networks == {"set_classifier": {"lr": 0.25}}
    resume_run(path)
    groups = read_checkpoint(path)["optimizer_states"][0]["param_groups"]
    assert {group["name"]: group["peak_lr"] for group in groups}["set_classifier"] == 0.25
