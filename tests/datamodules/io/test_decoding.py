"""Image decoding across formats and modes, size limits, and file discovery."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from PIL import ExifTags

from gan_zoo import InputError
from gan_zoo.datamodules.io import decoding
from gan_zoo.datamodules.io.file_discovery import find_images
from gan_zoo.domains import Image
from tests.fake_data import write_image

DOMAIN = Image(3, 16, 32)
GRADIENT = np.add.outer(np.arange(16) * 4, np.arange(32) * 6).astype(np.uint8)
REFERENCE_IMAGE = PIL.Image.fromarray(GRADIENT)


def write_rotated_image(path):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    REFERENCE_IMAGE.transpose(PIL.Image.Transpose.ROTATE_90).save(path, exif=exif)


def write_transparent_image(path):
    """Write a black image whose alpha channel gives `GRADIENT` when composited on white."""
    black = np.zeros_like(GRADIENT)
    PIL.Image.fromarray(np.dstack([black, black, black, 255 - GRADIENT])).save(path)


IMAGE_WRITERS = {
    "grey.png": REFERENCE_IMAGE.save,
    "palette.gif": REFERENCE_IMAGE.save,
    "cmyk.jpg": lambda path: REFERENCE_IMAGE.convert("CMYK").save(path, quality=100),
    "16_bit.png": PIL.Image.fromarray(GRADIENT.astype(np.uint16) * 257).save,
    "16_bit.tif": PIL.Image.fromarray(GRADIENT.astype(np.uint16) * 257).save,
    "float.tif": PIL.Image.fromarray(GRADIENT.astype(np.float32) / 255).save,
    "large.WEBP": lambda path: REFERENCE_IMAGE.resize((128, 64)).save(path, lossless=True),
    "alpha.png": write_transparent_image,
    **dict.fromkeys(["rotated.jpg", "rotated.png", "rotated.tif"], write_rotated_image),
}


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_decode_images_matches_reference_for_every_format(name):
    IMAGE_WRITERS[name](name)
    (chunk,) = decoding.decode_images([name], DOMAIN, "stretch")
    assert np.abs(chunk.pixels[0].astype(int) - GRADIENT[..., None]).max() <= 4
    assert chunk.sizes == [(128, 64) if "large" in name else (32, 16)]


@pytest.mark.parametrize("size", [(9248, 6936), (16320, 12240)])
def test_decode_images_accepts_high_resolution_jpeg(size):
    PIL.Image.new("L", size, 77).save("photograph.jpg")
    (chunk,) = decoding.decode_images(["photograph.jpg"], DOMAIN, "crop")
    assert (chunk.unreadable, chunk.sizes) == ({}, [size])
    assert np.abs(chunk.pixels.astype(int) - 77).max() <= 1


@pytest.mark.parametrize("side", [12_000, 20_000])
def test_decode_images_rejects_oversized_image_before_decoding(side):
    PIL.Image.new("1", (side, side)).save("huge.png")
    Path("huge.png").write_bytes(Path("huge.png").read_bytes()[:200])
    (chunk,) = decoding.decode_images(["huge.png"], DOMAIN, "crop")
    assert "exceeds the limit of 128,000,000 pixels" in chunk.unreadable["huge.png"]


@pytest.mark.parametrize(("size", "nearest"), [(8, "16"), (512, "256"), ([12, 64], r"\[16, 64\]")])
def test_build_image_domain_rejects_invalid_size_and_suggests_nearest(size, nearest):
    with pytest.raises(InputError, match=f"nearest valid size is {nearest}"):
        decoding.build_image_domain(size, 3)


def test_find_images_follows_symlinks_and_skips_ignored_files():
    expected = ["a b/é.JPG", "linked/target.png", "top.png"]
    ignored = [".thumbs/a.png", "._top.png", "__MACOSX/top.png", "runs/one/samples/a.png"]
    for name in (*expected[::2], *ignored, "../external/target.png", "contact_sheet.png"):
        write_image(Path("root", name), 0)
    for name in ("notes.txt", "Thumbs.db", "runs/one/metrics.csv", "runs/one/config.yaml"):
        Path("root", name).touch()
    Path("root/linked").symlink_to("../external")
    Path("root/a b/loop").symlink_to("..")
    assert find_images(Path("root")) == expected
