"""Resuming and scoring a run whose files, settings or working directory have changed."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from gan_zoo.cli import training
from gan_zoo.cli.main import main
from gan_zoo.datamodules import ClassFolderDataModule
from tests.fake_data import USER_DATA_CONFIGS, write_image, write_user_data
from tests.support import assert_identical, fit_directory, read_training_state, run_failing_command

DATA_ROOT = Path("data")


def run_from_checkpoint(command, checkpoint, *flags):
    """Run `command` on `checkpoint`, and return its datamodule."""
    return training.run_command(command, [], [f"--ckpt_path={checkpoint}", *flags]).datamodule


def read_images(data, row_indices):
    return {image.numpy().tobytes() for image in data.data.train.x[row_indices]}


def replace_images(root):
    for seed, path in enumerate(sorted(root.rglob("*.png"))):
        write_image(path, 50_000 + seed, (16, 16))


def test_validation_split_excludes_training_images_after_data_changes():
    write_user_data(DATA_ROOT, "delta_labels")
    for index in range(40):
        write_image(DATA_ROOT / f"unlabelled/{index}.png", 100 + index, (16, 16))
    checkpoint = fit_directory("delta_labels")
    original_data = ClassFolderDataModule()
    training_images = read_images(original_data, original_data.split.unpaired_x)
    validation_images = read_images(original_data, original_data.split.val)
    write_image(DATA_ROOT / "cats/0.png", 999, (16, 16))
    for path in list(DATA_ROOT.glob("unlabelled/*")):
        path.rename(DATA_ROOT / "dogs" / f"late{path.name}")
    for command, flag in [
        ("validate", "--data.val_fraction=0.5"),
        ("fit", "--trainer.max_steps=3"),
        ("validate", "--data.val_fraction=0.9"),
    ]:
        data = run_from_checkpoint(command, checkpoint, flag)
        assert validation_images <= read_images(data, data.split.val)
        assert not training_images & read_images(data, data.split.val)
    main(["report", str(checkpoint), "--output=page.html"])
    sample_count = int(re.search(r"On (\d+) held-out", Path("page.html").read_text())[1])
    assert sample_count - len(validation_images) in (0, 1)


def test_resume_keeps_image_size_after_files_are_added():
    write_user_data(DATA_ROOT, "delta_labels")
    checkpoint = fit_directory("delta_labels")
    for index in range(31):
        write_image(DATA_ROOT / f"unlabelled/{index}.png", 100 + index, (40, 20))
    assert run_from_checkpoint("fit", checkpoint, "--trainer.max_steps=3").x_domain.shape == (
        3,
        16,
        16,
    )


@pytest.mark.parametrize("config_name", USER_DATA_CONFIGS)
def test_resume_uses_original_data_from_another_directory(config_name, monkeypatch, capsys):
    write_user_data(DATA_ROOT, config_name)
    checkpoint = fit_directory(config_name)
    shutil.copy(checkpoint, "copy.ckpt")
    run_from_checkpoint(
        "fit", "copy.ckpt", "--trainer.max_steps=3", "--trainer.default_root_dir=copy"
    )
    expected = read_training_state(next(Path("copy").glob("*/checkpoints/last.ckpt")))
    replace_images(write_user_data(Path("elsewhere/data"), config_name))
    monkeypatch.chdir("elsewhere")
    resume_arguments = ["fit", f"--ckpt_path={checkpoint}", "--trainer.max_steps=3"]
    assert "has 0 of the" in run_failing_command(capsys, *resume_arguments, "--data.root=data")
    main(resume_arguments)
    assert_identical(read_training_state(checkpoint), expected)


def test_resume_finds_data_of_moved_project(monkeypatch, tmp_path):
    write_user_data(Path("original/data"), "delta_labels")
    monkeypatch.chdir("original")
    fit_directory("delta_labels")
    monkeypatch.chdir(tmp_path)
    (checkpoint,) = Path("original").rename("moved").glob("runs/*/checkpoints/last.ckpt")
    run_from_checkpoint("fit", checkpoint, "--trainer.max_steps=3")
    assert torch.load(checkpoint)["global_step"] == 3


def test_resume_and_validate_reject_changed_standard_dataset(data_root, capsys):
    shutil.copytree(data_root / "edges2shoes", DATA_ROOT / "edges2shoes")
    checkpoint = fit_directory(
        "delta_edges2shoes_cpu", "--data.image_size=16", "--trainer.callbacks=[]"
    )
    write_image(DATA_ROOT / "edges2shoes/train/00_AB.jpg", 999, (40, 20))
    for command in (["validate"], ["fit", "--trainer.max_steps=3"]):
        assert "split would change" in run_failing_command(
            capsys, *command, f"--ckpt_path={checkpoint}"
        )


def test_summary_includes_sample_count_and_confidence_interval(capsys):
    write_user_data(DATA_ROOT, "delta_labels")
    checkpoint = fit_directory("delta_labels")
    main(["validate", f"--ckpt_path={checkpoint}"])
    output = capsys.readouterr().out
    assert len(re.findall(r"val/accuracy +[\d.]+ +\(95% interval [\d.]+ to [\d.]+", output)) == 2
    assert output.count(f"on {len(ClassFolderDataModule().split.val)} samples") == 2
