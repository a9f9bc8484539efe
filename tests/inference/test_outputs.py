"""Commands never replace an input file or leave a partially written output file."""

import contextlib
import io
import resource
import signal
import sys
from pathlib import Path

import PIL.Image
import pytest

from gan_zoo import DeltaGAN, InputError, inference
from gan_zoo.cli.main import main
from gan_zoo.config import loader
from gan_zoo.domains import Attributes, Classes, Image
from tests import processes
from tests.fake_data import write_image, write_user_data
from tests.support import build_tiny_game, fit_directory, run_failing_command


def read_data_and_run_files():
    return {path: path.read_bytes() for path in Path().glob("[dr]*/**/*") if path.is_file()}


def test_commands_never_replace_inputs(capsys):
    write_user_data(Path("data"), "delta_attributes")
    write_image(Path("data/grid.png"), 99, (16, 16))
    write_image(Path("new/000.png"), 98)
    Path("link").symlink_to("data")
    checkpoint = fit_directory("delta_attributes")
    config_path = checkpoint.parents[1] / "config.yaml"
    original_contents = read_data_and_run_files()
    check_command = ["check", "--config=delta_attributes", "--output"]
    for command in [
        [*check_command, "data/labels.csv"],
        [*check_command, "link/cats/000.png"],
        [*check_command, "absent/../data/labels.csv"],
        ["check", f"--config={config_path}", "--output", config_path],
        ["report", checkpoint, "--output", "data/cats/000.png"],
        ["report", checkpoint, "--output", "link/labels.csv", "--data.root", "data"],
        ["report", checkpoint, "--output", config_path.with_name("metrics.csv")],
        ["label", checkpoint, "data", "--output", "data/labels.csv"],
        ["label", checkpoint, "new", "--output", "data/labels.csv"],
        ["sample", checkpoint, "--output", "data"],
        ["edit", checkpoint, "new", "--output", "data/cats"],
    ]:
        assert "is an input" in run_failing_command(capsys, *command, "--overwrite"), command
    assert read_data_and_run_files() == original_contents
    for _ in range(2):
        main(["report", str(checkpoint), "--output=data/page.html", "--overwrite"])
        main(["label", str(checkpoint), "data", "--output=data/predictions.csv", "--overwrite"])


def test_check_replaces_only_its_contact_sheet_without_overwrite(capsys):
    write_user_data(Path("data"), "delta_labels")
    write_image(Path("photograph.png"), 0)
    check_command = ["check", "--config=delta_labels", "--output"]
    assert "--overwrite" in run_failing_command(capsys, *check_command, "photograph.png")
    assert PIL.Image.open("photograph.png").size == (22, 27)
    main([*check_command, "photograph.png", "--overwrite"])
    main([*check_command, "photograph.png"])
    assert PIL.Image.open("photograph.png").size != (22, 27)


def test_check_protects_standard_dataset_files(data_root, capsys):
    table_path = data_root / "celeba/list_attr_celeba.txt"
    flags = [f"--config={loader.find_config('delta_celeba')}", f"--data.root={data_root}"]
    error_output = run_failing_command(
        capsys, "check", *flags, "--output", table_path, "--overwrite"
    )
    assert "is an input" in error_output


def sample_with_full_disk():
    """Run `sample` with a file size limit of zero after the first image is saved."""
    model = DeltaGAN(Image(3, 16, 16), Attributes(["a"]))
    original_save = PIL.Image.Image.save

    def save_then_limit_file_size(*args, **kwargs):
        original_save(*args, **kwargs)
        with contextlib.suppress(AttributeError):
            args[1].flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    PIL.Image.Image.save = save_then_limit_file_size
    sys.stderr = io.StringIO()  # The limit also applies to the file that captures stderr.
    with pytest.raises(OSError, match=r"out/a=1/000000\.png"):
        inference.sample(model, "out")


def test_failed_write_reports_path_and_leaves_no_partial_file():
    processes.run_processes(sample_with_full_disk)
    assert [path.name for path in Path("out").rglob("*") if path.is_file()] == ["grid.png"]


def test_sample_uses_distinct_directories_for_long_conditions():
    names = [f"Attribute_with_a_long_name_é{index}" for index in range(14)]
    model = DeltaGAN(Image(1, 16, 16), Attributes(names))
    for last_value in "01":
        condition = [*names[:-1], f"{names[-1]}={last_value}"]
        inference.sample(model, "out", count=1, condition=condition, overwrite=True)
    assert len(list(Path("out").glob("Attribute*/000000.png"))) == 2


def test_sample_writes_nothing_for_an_invalid_batch_size():
    with pytest.raises(InputError, match="batch_size"):
        inference.sample(DeltaGAN(Image(1, 16, 16), Attributes(["a"])), "out", batch_size=0)
    assert not Path("out").exists()


def test_report_rejects_a_datamodule_with_other_class_names():
    model, data = build_tiny_game("delta")
    model.domains["y"] = Classes(["c", "b", "a"])
    with pytest.raises(InputError, match="other names"):
        inference.report(model, "page.html", data=data)
