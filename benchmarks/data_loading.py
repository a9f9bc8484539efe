"""Data loading and start-up benchmarks. Each public `measure_*` function runs one round."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import PIL.Image
import torch
from lightning.pytorch import Trainer
from PIL import ImageOps

from benchmarks.synthetic_faces import write_faces
from benchmarks.timing import (
    Measurements,
    StepCallback,
    measure_seconds,
    read_anonymous_megabytes,
    read_clock,
    run_fit,
)
from gan_zoo.datamodules import CelebADataModule
from gan_zoo.datamodules.datasets.celeba_files import read_celeba
from gan_zoo.datamodules.io.image_store import ImageStore
from gan_zoo.domains import Image

_BATCH_SIZE = 64

_COCO_SCRIPT = """
import json, pathlib, sys, time
from gan_zoo.datamodules.datasets import coco
def read_megabytes(key):
    return int(pathlib.Path("/proc/self/status").read_text().split(key)[1].split()[0]) / 1024
start_time = time.perf_counter()
initial_megabytes = read_megabytes("VmRSS:")
captions = coco.read_captions(pathlib.Path(sys.argv[1]))
coco.compute_tag_matrix(list(captions.values()), coco.find_frequent_words(captions, 1000))
seconds = time.perf_counter() - start_time
print(json.dumps({"seconds": seconds, "peak MB": read_megabytes("VmHWM:") - initial_megabytes}))
"""

_WARM_START_SCRIPT = """
import sys, time, torch, lightning.pytorch
start_time = time.perf_counter()
from benchmarks.data_loading import profile_warm_start
profile_warm_start(start_time, root=sys.argv[1], image_size=int(sys.argv[2]))
"""


@contextmanager
def _use_empty_cache() -> Iterator[Path]:
    """Point `GAN_ZOO_CACHE` at a temporary directory, and yield that directory."""
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, GAN_ZOO_CACHE=directory),
    ):
        yield Path(directory)


def _run_python(*arguments: str) -> bytes:
    """Run the interpreter with `arguments` in a subprocess, and return its standard output."""
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def measure_image_store(root: Path) -> Measurements:
    """Time building a 64×64 `ImageStore` against a Pillow loop, and reading batches from it.

    Args:
        root: A CelebA directory. Up to 5,000 of its images are used.
    """
    celeba = read_celeba(root)
    names = celeba.names[:5000]
    batch_count = 2000

    def decode_with_pillow() -> np.ndarray:
        images = (PIL.Image.open(celeba.image_directory / name).convert("RGB") for name in names)
        return np.stack([np.asarray(ImageOps.fit(image, (64, 64))) for image in images])

    pillow_seconds = measure_seconds(decode_with_pillow)
    with _use_empty_cache():
        start_time = read_clock()
        store = ImageStore(celeba.image_directory, names, Image(3, 64, 64))
        build_seconds = read_clock() - start_time
        batch_shape = (batch_count, _BATCH_SIZE)
        read_seconds = measure_seconds(
            lambda: [len(store[indices]) for indices in torch.randint(len(names), batch_shape)]
        )
    return {
        "Pillow loop, images a second": len(names) / pillow_seconds,
        "building, images a second": len(names) / build_seconds,
        "building, times as fast": pillow_seconds / build_seconds,
        f"batches of {_BATCH_SIZE}, images a second": batch_count * _BATCH_SIZE / read_seconds,
    }


def measure_coco_tagging(root: Path) -> Measurements:
    """Time parsing and tagging a synthetic captions file of train2017's size, in a subprocess."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (27_000, 4))
    vocabulary = np.array(["".join(row) for row in letters])
    captions = vocabulary[rng.zipf(1.2, (591_753, 11)) % len(vocabulary)]
    url = "http://images.example.org/train2017/000000000000.jpg"
    metadata = {
        "license": 1,
        "height": 480,
        "width": 640,
        "date_captured": "2013-11-14 11:18:45",
        "coco_url": url,
        "flickr_url": url,
    }
    images = [
        {"id": index, "file_name": f"{index:012}.jpg", **metadata} for index in range(118_287)
    ]
    annotations = [
        {"image_id": index % len(images), "id": index, "caption": " ".join(words)}
        for index, words in enumerate(captions)
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"images": images, "annotations": annotations}, file)
        file.flush()
        output = _run_python("-c", _COCO_SCRIPT, file.name)
        file_megabytes = Path(file.name).stat().st_size / 2**20
    return {"the file, MB": file_megabytes} | json.loads(output)


def measure_command_startup(root: Path) -> Measurements:
    """Time `gan-zoo --help` and `gan-zoo configs`, each in a subprocess."""
    return {
        f"gan-zoo {argument}, seconds": measure_seconds(
            partial(_run_python, "-m", "gan_zoo", argument)
        )
        for argument in ("--help", "configs")
    }


def _measure_startup(root: Path, image_count: int, image_size: int) -> Measurements:
    """Time a start with an empty cache, and then `profile_warm_start` in a subprocess."""
    with _use_empty_cache() as directory:
        data_root = write_faces(directory / "data", image_count, root)
        cold_seconds = measure_seconds(lambda: CelebADataModule(image_size, root=data_root).data)
        output = _run_python("-c", _WARM_START_SCRIPT, str(data_root), str(image_size))
    return {"first start, seconds": cold_seconds} | json.loads(output.splitlines()[-1])


def measure_dataset_scaling(root: Path, image_size: int = 64) -> Measurements:
    """Measure cold and warm start, read throughput and memory for 20,000 and 200,000 images.

    Args:
        root: A CelebA directory to copy images from.
        image_size: The side of the decoded images, in pixels.
    """
    return {
        f"{image_count:,} at {image_size}: {label}": value
        for image_count in (20_000, 200_000)
        for label, value in _measure_startup(root, image_count, image_size).items()
    }


def measure_dataset_scaling_256(root: Path) -> Measurements:
    """Run `scale` at 256 pixels, which needs 40 GB in the temporary directory."""
    return measure_dataset_scaling(root, image_size=256)


def profile_warm_start(start_time: float, root: str, image_size: int) -> None:
    """Train one step from a built image store, and print the measurements as a line of JSON.

    This is the entry point of a subprocess.

    Args:
        start_time: `time.perf_counter()` after the import of torch and Lightning.
        root: A CelebA directory whose image store is in the cache.
        image_size: The side of the stored images, in pixels.
    """
    measurements: Measurements = {}
    batch_count = 300

    def record_start_time(*args: object) -> None:
        measurements.setdefault("second start, seconds", read_clock() - start_time)

    def measure_reading(trainer: Trainer) -> None:
        datamodule = trainer.datamodule
        datamodule.batch_size = _BATCH_SIZE
        image_count = batch_count * 2 * _BATCH_SIZE  # A batch has paired and unpaired images.
        for ordinal in ("first", "second"):  # The first pass may miss the page cache.
            seconds = measure_seconds(
                lambda: [len(datamodule.training_batch(index)) for index in range(batch_count)]
            )
            measurements[f"{ordinal} reading, images a second"] = image_count / seconds
        measurements["unreclaimable MB"] = read_anonymous_megabytes()

    StepCallback.on_train_batch_start = record_start_time
    run_fit(
        f"--config delta_celeba --data.root={root} --data.image_size={image_size} "
        "--data.batch_size=2 --trainer.max_steps=1 --trainer.limit_val_batches=0",
        measure_reading,
    )
    print(json.dumps(measurements))
