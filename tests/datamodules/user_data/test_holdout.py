"""Content-based validation splits and the handling of duplicate images."""

import logging
import shutil
from pathlib import Path

import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import TensorDataset

from gan_zoo import InputError
from gan_zoo.datamodules import (
    AttributeFolderDataModule,
    ClassFolderDataModule,
    PairedDataModule,
    PairFolderDataModule,
    SetFolderDataModule,
)
from gan_zoo.datamodules.core.columns import read_all_rows
from gan_zoo.datamodules.user_data.holdout import Candidates, SplitHistory, split_by_content
from tests.fake_data import write_image, write_user_data

ROOT = Path("data")


def write_class_directories(image_count=200):
    for index in range(image_count):
        write_image(ROOT / ("cat", "dog")[index % 2] / f"{index}.png", index, (16, 16))


def read_images(column, rows):
    return [image.numpy().tobytes() for image in column[rows]]


def read_validation_images(data):
    return set(read_images(data.data.train.x, data.split.val))


def assert_no_leak(data, sides="x"):
    assert len(data.split.val)
    for side in sides:
        column = getattr(data.data.train, side)
        training_rows = torch.cat([data.split.paired, getattr(data.split, f"unpaired_{side}")])
        validation_images = read_images(column, data.split.val)
        assert len(set(validation_images)) == len(validation_images)
        assert not set(validation_images) & set(read_images(column, training_rows))


def test_split_ignores_other_files_and_names():
    write_class_directories()
    expected = read_validation_images(ClassFolderDataModule())
    assert 10 <= len(expected) <= 30
    write_image(ROOT / "unlabelled/0.png", 1000, (16, 16))
    for path in list(ROOT.glob("cat/*")):
        path.rename(path.with_name(f"{path.name[::-1]}.png"))
    assert read_validation_images(ClassFolderDataModule()) == expected
    assert read_validation_images(ClassFolderDataModule(val_fraction=0.3)) > expected
    assert read_validation_images(ClassFolderDataModule(seed=1)) != expected
    for index in range(20):
        write_image(ROOT / f"cat/new{index}.png", 2000 + index, (16, 16))
    assert read_validation_images(ClassFolderDataModule()) >= expected


def test_pair_split_ignores_other_pairs():
    for index in range(1, 60):
        for offset, directory in enumerate(("pairedA", "pairedB")):
            write_image(ROOT / directory / f"{index}.png", 2 * index + offset, (16, 16))
    expected = read_validation_images(PairFolderDataModule())
    write_image(ROOT / "pairedA/0.png", 0, (16, 16))
    write_image(ROOT / "pairedB/0.png", 1, (16, 16))
    assert read_validation_images(PairFolderDataModule()) >= expected


@pytest.mark.parametrize("duplicate_type", ["copy", "symlink", "other format", "unlabelled"])
def test_split_keeps_duplicates_together(duplicate_type):
    write_class_directories(60)
    shutil.copytree(ROOT / "cat", "source")
    if duplicate_type == "symlink":
        (ROOT / "cat/copies").symlink_to(Path("source").absolute())
    elif duplicate_type == "other format":
        for path in Path("source").iterdir():
            PIL.Image.open(path).save(ROOT / "cat" / f"{path.stem}.bmp")
    else:
        shutil.copytree(
            "source", ROOT / ("cat/copies" if duplicate_type == "copy" else "unlabelled")
        )
    assert_no_leak(ClassFolderDataModule())


def test_pair_split_excludes_unpaired_copies_of_validation_images():
    write_user_data(ROOT, "delta_pairs")
    for side in "AB":
        shutil.copytree(ROOT / f"paired{side}", ROOT / f"train{side}/copies")
    assert_no_leak(PairFolderDataModule(), "xy")


def test_tensor_split_excludes_training_duplicates_from_validation():
    images = torch.randint(256, (60, 1, 4, 4), dtype=torch.uint8)
    images = torch.cat([images, images[:30]])
    data = PairedDataModule(TensorDataset(images, torch.arange(90) % 2), val_fraction=0.3)
    training_images = read_images(images, data.split.unpaired_x)
    assert len(data.split.val)
    assert not read_validation_images(data) & set(training_images)


@pytest.mark.parametrize("datamodule_class", [ClassFolderDataModule, SetFolderDataModule])
def test_setup_reports_paths_of_duplicate_images(datamodule_class, caplog):
    write_class_directories(20)
    shutil.copy(ROOT / "cat/0.png", ROOT / "dog/copy.png")
    data = datamodule_class()
    with caplog.at_level(logging.WARNING):
        data.setup("fit")
    assert "data/cat/0.png, data/dog/copy.png" in caplog.text
    if datamodule_class is ClassFolderDataModule:
        assert len(data.split.paired) + len(data.split.val) == 19


def test_load_reports_duplicates_with_conflicting_attributes(caplog):
    write_user_data(ROOT, "delta_attributes")
    shutil.copy(ROOT / "cats/000.png", ROOT / "dogs/001.png")
    data = AttributeFolderDataModule()
    assert len(data.split.paired) + len(data.split.val) == 18
    assert "different labels" in caplog.text
    assert "data/cats/000.png, data/dogs/001.png" in caplog.text


@pytest.mark.parametrize("datamodule_class", [ClassFolderDataModule, PairFolderDataModule])
def test_datamodule_rejects_label_pool_all(datamodule_class):
    with pytest.raises(InputError, match="label_pool='all'"):
        datamodule_class(label_pool="all")


def test_split_keeps_training_images_for_every_class():
    for label, image_count in enumerate((1, 4, 5, 9)):
        for index in range(image_count):
            write_image(ROOT / f"class{label}/{index}.png", 100 * label + index, (16, 16))
    for seed in range(20):
        data = ClassFolderDataModule(seed=seed)
        validation_counts = (
            read_all_rows(data.data.train.y)[data.split.val].bincount(minlength=4).tolist()
        )
        assert validation_counts[:2] == [0, 0]
        assert 1 <= validation_counts[2] <= 2
        assert 1 <= validation_counts[3] <= 4


@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(91, 300)), min_size=2, max_size=60),
    st.sampled_from([0.1, 0.5, 0.9]),
    st.integers(0, 9),
)
def test_split_by_content_never_holds_out_trained_image_after_additions(pairs, val_fraction, seed):
    digests = torch.tensor(pairs)[:, :, None].expand(-1, -1, 2)
    history = SplitHistory()
    for pair_count in (len(pairs) // 2, len(pairs)):
        rows = torch.arange(pair_count)
        holdout = split_by_content(
            Candidates(rows, digests[rows], torch.zeros_like(rows)), val_fraction, seed, history
        )
        history = history.extend(
            [digests[holdout.training_rows]], [digests[holdout.validation_rows]]
        )
        assert len(holdout.training_rows)
        assert not torch.isin(digests[holdout.validation_rows], history.trained).any()
