"""Standard datasets written as user-data directories, and scored through the inference commands.

A job directory holds `mine/`, the only data that training reads, the held-out images, and the
ground truth in `answers.json`.
"""

import csv
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from PIL import ImageFilter
from sklearn.metrics import roc_auc_score

from benchmarks import class_skew
from gan_zoo import inference
from gan_zoo.datamodules.datasets.standard import load_labelled
from gan_zoo.utils.files import lock_cache_directory

CLASSES_BY_ATTRIBUTE = {
    "animal": (2, 3, 4, 5, 6, 7),
    "flies": (0, 2),
    "wheels": (1, 9),
    "pet": (3, 5),
}
"""The CIFAR-10 classes for which each attribute is true."""

_TRAIN_IMAGE_COUNT = 10_000
_TEST_IMAGE_COUNT = 2000

Samples = list[tuple[PIL.Image.Image, int]]


def _load_samples(dataset: str, root: Path) -> tuple[list[str], Samples, Samples]:
    """Return the class names, the training samples and the first 2,000 test samples."""
    data = load_labelled(dataset, root, download=False)
    train, test = (
        [
            (PIL.Image.fromarray(x.permute(1, 2, 0).squeeze(2).numpy()), int(y))
            for x, y in zip(split.x, split.y, strict=True)
        ]
        for split in (data.train, data.test)
    )
    return list(data.y_domain.names), train, test[:_TEST_IMAGE_COUNT]


def _save_images(directory: Path, images: list[PIL.Image.Image]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        image.save(directory / f"{index:05}.png")


def _write_label_table(directory: Path, rows: list[list[object]]) -> None:
    with (directory / "mine/labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _write_class_job(directory: Path, root: Path, dataset: str, label_count: int) -> list[str]:
    """Write 10,000 images, of which `label_count` have a class, and return the test classes."""
    class_names, train, test = _load_samples(dataset, root)
    _save_images(directory / "mine/images", [image for image, _ in train[:_TRAIN_IMAGE_COUNT]])
    rows = [[index, class_names[label]] for index, (_, label) in enumerate(train[:label_count])]
    _write_label_table(directory, [["file", "label"], *rows])
    _save_images(directory / "test", [image for image, _ in test])
    return [class_names[label] for _, label in test]


def _get_attributes(label: int) -> list[bool]:
    return [label in classes for classes in CLASSES_BY_ATTRIBUTE.values()]


def _write_attribute_job(directory: Path, root: Path, label_count: int) -> list[list[bool]]:
    """Write 10,000 CIFAR-10 images, and return the attributes of the test images.

    The first `label_count` images have attributes, each of which is blank with probability 1/3.
    """
    _, train, test = _load_samples("cifar10", root)
    _save_images(directory / "mine/images", [image for image, _ in train[:_TRAIN_IMAGE_COUNT]])
    blank_mask = np.random.default_rng(0).random((label_count, len(CLASSES_BY_ATTRIBUTE))) < 1 / 3
    rows: list[list[object]] = [["file", *CLASSES_BY_ATTRIBUTE]]
    for index, (_, label) in enumerate(train[:label_count]):
        cells = zip(_get_attributes(label), blank_mask[index], strict=True)
        rows.append([index, *("" if is_blank else int(value) for value, is_blank in cells)])
    _write_label_table(directory, rows)
    _save_images(directory / "test", [image for image, _ in test])
    return [_get_attributes(label) for _, label in test]


def _write_pair_job(directory: Path, root: Path, task: str) -> None:
    """Write 50 pairs of CIFAR-10 images and 4,000 unpaired images for each side.

    `task` is "colour" for greyscale to RGB, or "edges" for RGB to contours.
    """
    _, train, test = _load_samples("cifar10", root)

    def render_sides(samples: Samples) -> dict[str, list[PIL.Image.Image]]:
        rgb_images = [image for image, _ in samples]
        grey_images = [image.convert("L") for image in rgb_images]
        if task == "colour":
            return {"A": grey_images, "B": rgb_images}
        return {"A": rgb_images, "B": [image.filter(ImageFilter.CONTOUR) for image in grey_images]}

    for side, unpaired in (("A", train[50:4050]), ("B", train[4050:8050])):
        _save_images(directory / f"mine/paired{side}", render_sides(train[:50])[side])
        _save_images(directory / f"mine/train{side}", render_sides(unpaired)[side])
        _save_images(directory / f"test{side}", render_sides(test)[side])


def _write_set_job(
    directory: Path, root: Path, dataset: str, class_counts: dict[str, dict[int, int]]
) -> dict[str, float]:
    """Write `class_counts[set][label]` images of each class to each set, with no duplicates.

    Returns:
        For each set, the fraction of its images whose class occurs in every set.
    """
    _, train, _ = _load_samples(dataset, root)
    pools = {label: iter([image for image, y in train if y == label]) for label in range(10)}
    for name, counts in class_counts.items():
        images = [next(pools[label]) for label, count in counts.items() for _ in range(count)]
        shuffled = [images[index] for index in torch.randperm(len(images))]
        _save_images(directory / "mine" / name, shuffled)
    common_labels = set.intersection(*map(set, class_counts.values()))
    return {
        name: sum(counts[label] for label in common_labels) / sum(counts.values())
        for name, counts in class_counts.items()
    }


def _write_omniglot_job(directory: Path, root: Path) -> dict[str, float]:
    """Write two sets of Latin letters, a to l and i to x, and return each set's common fraction.

    The drawings of i to l alternate between the sets.
    """
    letter_directories = sorted((root / "omniglot-py/images_background/Latin").glob("character*"))
    paths_by_letter = [sorted(letter.glob("*.png")) for letter in letter_directories]
    unique_letters = {"first": paths_by_letter[:8], "second": paths_by_letter[12:24]}
    for offset, (name, letters) in enumerate(unique_letters.items()):
        common_letters = [paths[offset::2] for paths in paths_by_letter[8:12]]
        images = [PIL.Image.open(path) for paths in letters + common_letters for path in paths]
        _save_images(directory / "mine" / name, images)
    return {"first": 40 / 200, "second": 40 / 280}


JOBS: dict[str, Callable[[Path, Path], Any]] = {
    "labels_fashion": partial(_write_class_job, dataset="fashion_mnist", label_count=200),
    "labels_cifar10": partial(_write_class_job, dataset="cifar10", label_count=1000),
    "attributes_cifar10": partial(_write_attribute_job, label_count=500),
    "attributes_few": partial(_write_attribute_job, label_count=40),
    "pairs_colour": partial(_write_pair_job, task="colour"),
    "pairs_edges": partial(_write_pair_job, task="edges"),
    "sets_fashion": partial(
        _write_set_job,
        dataset="fashion_mnist",
        class_counts={"first": {2: 900, 5: 900, 1: 1200}, "second": {8: 2400, 1: 600}},
    ),
    "sets_cifar10": partial(
        _write_set_job,
        dataset="cifar10",
        class_counts={"first": {1: 1500, 6: 1000}, "second": {0: 2000, 6: 700}},
    ),
    "sets_cifar10_six": partial(
        _write_set_job,
        dataset="cifar10",
        class_counts={
            "first": dict.fromkeys(range(6), 600),
            "second": dict.fromkeys(range(4, 10), 600),
        },
    ),
    "sets_omniglot": _write_omniglot_job,
    **{
        f"skew_{dataset}_{setting}": partial(
            class_skew.write_directory, dataset=dataset, setting=setting
        )
        for dataset in class_skew.DATASETS
        for setting in class_skew.SETTINGS
    },
}
"""Each function takes the job directory and the data root, and returns the ground truth."""


def prepare_job(job: str, root: Path) -> Path:
    """Return the cache directory of `job`, writing it from the datasets in `root` on first use."""
    with lock_cache_directory(f"benchmarks/{job}") as directory:
        if not (directory / "answers.json").is_file():
            torch.manual_seed(0)
            ground_truth = JOBS[job](directory, root)
            (directory / "answers.json").write_text(json.dumps(ground_truth))
    return directory


def _read_pixels(directory: Path) -> np.ndarray:
    """Return the PNGs of `directory` in name order, as (N, H, W, 3) values in [0, 1]."""
    paths = sorted(directory.glob("*.png"))
    return np.stack([PIL.Image.open(path).convert("RGB") for path in paths]) / 255


def _score_translation(model: Any, directory: Path) -> dict[str, float]:
    """Return the mean squared error of `translate` on the test images, in both directions."""
    errors = {}
    with tempfile.TemporaryDirectory() as output_root:
        for source, target in ("AB", "BA"):
            output_directory = inference.translate(
                model, directory / f"test{source}", Path(output_root, target), reverse=source == "B"
            )
            difference = _read_pixels(output_directory) - _read_pixels(directory / f"test{target}")
            errors[f"mse_{target}"] = np.square(difference).mean()
    return errors


def score_job(job: str, directory: Path, checkpoint: Path) -> dict[str, float]:
    """Score a trained model against a job's ground truth.

    Args:
        job: A key of `JOBS`. Its prefix selects the metrics.
        directory: The directory that `prepare_job` returned.
        checkpoint: The trained model.

    Returns:
        The metrics by name.
    """
    ground_truth = json.loads((directory / "answers.json").read_text())
    if job.startswith("skew"):
        return class_skew.score_labels(checkpoint, directory / "mine", ground_truth)
    model = inference.load(checkpoint)
    if job.startswith("sets"):
        result = {f"learned_{name}": model.shares[name]["first+second"] for name in ground_truth}
        result["held_out_auc"] = model.evidence[0].auc
        return result | {f"true_{name}": share for name, share in ground_truth.items()}
    if job.startswith("pairs"):
        return _score_translation(model, directory)
    with (
        tempfile.TemporaryDirectory() as output_root,
        inference.label(model, directory / "test", Path(output_root, "out.csv")).open() as file,
    ):
        _, *rows = csv.reader(file)
    if job.startswith("labels"):
        is_correct = [row[1] == label for row, label in zip(rows, ground_truth, strict=True)]
        return {"accuracy": np.mean(is_correct)}
    return {"auroc": roc_auc_score(ground_truth, np.array([row[1:] for row in rows], float))}
