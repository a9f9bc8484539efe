"""Tests of downloading and verifying the torchvision data sets, and of the bundled sample."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from torchvision.datasets import MNIST

from gan_zoo import InputError
from gan_zoo.datamodules import LabelledDataModule
from tests.fake_data import generate_mnist_files


@pytest.fixture
def mirror_directory(monkeypatch):
    """Replace MNIST's mirrors with a loopback HTTP server, and yield the directory it serves."""
    directory = Path("mirror")
    directory.mkdir()
    resources = []
    for name, content in generate_mnist_files().items():
        compressed = gzip.compress(content)
        (directory / f"{name}.gz").write_bytes(compressed)
        resources.append((f"{name}.gz", hashlib.md5(compressed).hexdigest()))
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(MNIST, "resources", resources)
        threading.Thread(target=server.serve_forever).start()
        yield directory
        server.shutdown()


def test_load_downloads_absent_dataset(mirror_directory):
    data = LabelledDataModule("mnist").data
    assert len(data.train.x) == 300
    assert len(data.test.x) == 100


def test_load_rejects_download_with_wrong_checksum(mirror_directory):
    (mirror_directory / "train-images-idx3-ubyte.gz").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"Cannot load mnist.*corrupted"):
        LabelledDataModule("mnist").setup("fit")


def test_load_rejects_cifar_pickles_with_wrong_checksum(data_root):
    with pytest.raises(InputError, match=r"Cannot load cifar10.*corrupted"):
        LabelledDataModule("cifar10", download=False, root=data_root).setup("fit")


def test_bundled_sample_loads_without_root_and_has_disjoint_splits():
    data = LabelledDataModule("fashion_sample").data
    assert data.train.y.bincount().tolist() == [320] * 10
    train_images = {bytes(image.numpy()) for image in data.train.x}
    test_images = {bytes(image.numpy()) for image in data.test.x}
    assert len(test_images) == 800
    assert not train_images & test_images
