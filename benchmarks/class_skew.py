"""Class-imbalanced image directories, and the accuracy and calibration of labels on them."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from gan_zoo import inference
from gan_zoo.datamodules.datasets.standard import load_labelled
from gan_zoo.datamodules.io.decoding import decode_image
from gan_zoo.datamodules.io.file_discovery import find_images, list_subdirectories
from gan_zoo.domains import Image

DATASETS = ("fashion_mnist", "cifar10", "eurosat", "flowers")
SETTINGS = {"balanced": (1, False), "equal": (50, False), "proportional": (50, True)}
"""The largest class size over the smallest, and whether label counts follow the class sizes."""

_FASHION_COUNTS = (2000, 800, 400, 320, 200, 160, 80, 40)
_MAX_IMAGE_COUNT = 4000
_LABELS_PER_CLASS = 10
_MIN_LABELS_PER_CLASS = 2


def load_class_images(dataset: str, root: Path) -> list[Sequence[np.ndarray]]:
    """Return the (H, W, C) uint8 images of each class.

    Args:
        dataset: A standard dataset, or a subdirectory of `root` with one directory per class,
            whose images are decoded at 32×32.
        root: The data directory.
    """
    if (root / dataset).is_dir():
        return [
            [decode_image(directory / name, Image(3, 32, 32)) for name in find_images(directory)]
            for directory in list_subdirectories(root / dataset)
        ]
    data = load_labelled(dataset, root, download=False)
    images = data.train.x.permute(0, 2, 3, 1).numpy()
    labels = data.train.y.numpy()
    return [images[labels == label] for label in range(data.y_domain.size)]


def write_directory(directory: Path, root: Path, dataset: str, setting: str) -> dict[str, str]:
    """Write a training directory with ten labelled images per class on average.

    Args:
        directory: The job directory. The images go in its `mine/` subdirectory.
        root: The data directory.
        dataset: One of `DATASETS`.
        setting: A key of `SETTINGS`.

    Returns:
        The class of each unlabelled image, by its path relative to `mine/`.
    """
    imbalance_ratio, is_proportional = SETTINGS[setting]
    rng = np.random.default_rng(0)
    images_by_class = load_class_images(dataset, root)
    weights = float(imbalance_ratio) ** -np.linspace(0, 1, len(images_by_class))
    max_class_size = min(_MAX_IMAGE_COUNT / weights.sum(), *map(len, images_by_class))
    class_sizes = np.round(max_class_size * weights).astype(int)
    if dataset == "fashion_mnist" and imbalance_ratio > 1:
        class_sizes = np.array(_FASHION_COUNTS)
    true_labels = {}
    for label, class_size in zip(rng.permutation(len(images_by_class)), class_sizes, strict=False):
        images = images_by_class[label]
        label_count = _LABELS_PER_CLASS
        if is_proportional:
            frequency = class_size / class_sizes.sum()
            label_count = round(frequency * _LABELS_PER_CLASS * len(class_sizes))
            label_count = max(_MIN_LABELS_PER_CLASS, label_count)
        for index, row in enumerate(rng.permutation(len(images))[:class_size]):
            is_labelled = index < label_count
            name = f"{label}/{row}.png" if is_labelled else f"unlabelled/{label}-{row}.png"
            path = directory / "mine" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(images[row].squeeze()).save(path)
            if not is_labelled:
                true_labels[name] = str(label)
    return true_labels


def score_labels(
    checkpoint: Path, image_directory: Path, true_labels: dict[str, str]
) -> dict[str, float]:
    """Run `label` on a training directory, and score its predictions for the unlabelled images.

    Args:
        checkpoint: The trained model.
        image_directory: The `mine/` directory that `write_directory` wrote.
        true_labels: The return value of `write_directory`.

    Returns:
        The accuracy and its standard error, the mean confidence, the expected calibration error
        over ten bins, and the fraction of errors that have a confidence above 0.9.
    """
    with (
        tempfile.TemporaryDirectory() as directory,
        inference.label(checkpoint, image_directory, Path(directory, "labels.csv")).open() as file,
    ):
        rows = [row for row in csv.DictReader(file) if row["file"] in true_labels]
    is_correct = np.array([row["label"] == true_labels[row["file"]] for row in rows])
    confidences = np.array([float(row["confidence"]) for row in rows])
    accuracy = is_correct.mean()
    bin_indices = (10 * confidences).astype(int).clip(max=9)
    bin_errors = np.bincount(bin_indices, weights=confidences - is_correct)
    return {
        "accuracy": accuracy,
        "standard_error": (accuracy * (1 - accuracy) / len(rows)) ** 0.5,
        "mean_confidence": confidences.mean(),
        "calibration_error": np.abs(bin_errors).sum() / len(rows),
        "confident_error_share": (confidences[~is_correct] > 0.9).mean(),
    }
