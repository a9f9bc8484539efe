"""Tests of the MNIST-transpose, edges2shoes and COCO datamodules."""

from pathlib import Path

import PIL.Image
import pytest
import torch

from gan_zoo import InputError
from gan_zoo.datamodules import CocoDataModule, Edges2ShoesDataModule, TransposeDataModule
from gan_zoo.datamodules.core.columns import read_all_rows
from tests.fake_data import write_coco


def test_transpose_pairs_images_with_transposes_and_keeps_unpaired_rows_disjoint():
    data = TransposeDataModule("fashion_sample", paired=100)
    batch = data.training_batch(0)
    assert torch.equal(batch.x.mT, batch.y)
    assert len(data.split.paired) == 100
    assert not torch.isin(data.split.unpaired_x, data.split.unpaired_y).any()


def test_edges2shoes_reads_edges_from_left_half_and_shoes_from_right_half():
    for split in ("train", "val"):
        image = PIL.Image.new("RGB", (64, 32), "white")
        image.paste("red", (32, 0, 64, 32))
        Path("data/edges2shoes", split).mkdir(parents=True)
        image.save(f"data/edges2shoes/{split}/1_AB.png")
    edges, shoes = map(read_all_rows, Edges2ShoesDataModule(16).data.test)
    assert edges.unique().tolist() == [255]
    assert edges.shape == (1, 1, 16, 16)
    assert shoes.flatten(2).unique(dim=2).flatten().tolist() == [255, 0, 0]


def test_coco_selects_most_frequent_content_words_of_training_captions():
    data = CocoDataModule(16, root=write_coco(Path("data"))).data
    assert data.y_domain.names == ("bus", "red", "dog", "dogs", "hot")  # "zebra" is only in val.
    assert data.y_domain.get_present_names(data.test.y[:2]) == [["bus", "red"], ["bus", "dogs"]]
    assert CocoDataModule(16, tags=2).y_domain.names == ("bus", "red")


def test_coco_matches_tags_to_whole_words_within_one_caption():
    tags = ["Hot dog", "dog", "bus zebra"]
    data = CocoDataModule(16, tags=tags, root=write_coco(Path("data"))).data
    assert data.y_domain.get_present_names(data.test.y[:3]) == [[], [], ["Hot dog", "dog"]]


def test_coco_rejects_truncated_captions_file():
    path = write_coco(Path("data")) / "coco/annotations/captions_val2017.json"
    path.write_text(path.read_text()[:100])
    with pytest.raises(InputError, match=r"captions_val2017\.json is not a complete"):
        CocoDataModule().load()


def test_coco_rejects_too_many_tags():
    with pytest.raises(InputError, match="1,000"):
        CocoDataModule(tags=1001)


def test_coco_reports_duplicate_and_wordless_tags():
    data = CocoDataModule(16, tags=["dog", "bus", "Dog", "42"], root=write_coco(Path("data")))
    with pytest.raises(InputError, match="distinct words or phrases, got 'dog', 'Dog', '42'"):
        data.load()
