"""Tests of the paired, unpaired and validation splits of `PairedDataModule`."""

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import TensorDataset

from gan_zoo import InputError
from gan_zoo.datamodules import PairedDataModule
from gan_zoo.datamodules.core.columns import DeviceColumn, read_all_rows
from gan_zoo.domains import Classes, Image
from tests.support import DOMAINS, assert_identical, build_tiny_game, generate_stored

ROW_IDS = torch.arange(120.0)


def read_batches(data, batch_count=30):
    return [data.training_batch(batch_index) for batch_index in range(batch_count)]


@pytest.mark.parametrize("domain_name", ["classes", "attributes"])
@given(seed=st.integers(0, 999))
def test_training_batch_is_independent_of_hidden_labels(domain_name, seed):
    y_domain = DOMAINS[domain_name]

    def build_datamodule(labels):
        dataset = TensorDataset(ROW_IDS, labels)
        return PairedDataModule(dataset, y_domain=y_domain, paired=9, batch_size=8, seed=seed)

    labels = generate_stored(y_domain, len(ROW_IDS))
    original = build_datamodule(labels)
    # Class balancing depends on the shuffled labels only up to the last paired row.
    shuffled_rows = original.split.unpaired_x
    last_paired_index = int(torch.isin(shuffled_rows, original.split.paired).nonzero().max())
    visible_rows = shuffled_rows[: last_paired_index + 1]
    changed_labels = generate_stored(y_domain, len(ROW_IDS), seed=1)
    changed_labels[visible_rows] = labels[visible_rows]
    assert not torch.equal(changed_labels, labels)
    assert_identical(read_batches(build_datamodule(changed_labels)), read_batches(original))


@given(st.integers(0, 999), st.integers(3, 30))
def test_split_balances_pairs_by_class_and_excludes_validation_rows(seed, pair_count):
    labels = torch.tensor([0] * 80 + [1] * 20 + [2] * 20)
    dataset = TensorDataset(ROW_IDS, labels)
    data = PairedDataModule(dataset, paired=pair_count, batch_size=8, seed=seed)
    paired_ids = {int(x) for batch in read_batches(data) for x in batch.x}
    class_counts = labels[list(paired_ids)].bincount()
    assert class_counts.sum() == pair_count
    assert class_counts.max() - class_counts.min() <= 1
    training_ids = paired_ids | {int(x) for batch in read_batches(data) for x in batch.unpaired_x}
    validation_ids = {int(x) for x in read_all_rows(data.get_evaluation_columns("val").x)}
    assert training_ids == set(range(120)) - validation_ids
    assert len(validation_ids) == 12


def test_split_pairs_seeded_fraction_of_training_rows():
    def select_paired_rows(seed):
        data = PairedDataModule(TensorDataset(ROW_IDS, ROW_IDS), paired=0.25, seed=seed)
        return data.split.paired.tolist()

    paired_rows = select_paired_rows(seed=1)
    assert paired_rows == select_paired_rows(seed=1)
    assert paired_rows != select_paired_rows(seed=2)
    assert len(paired_rows) == 27


def test_unpaired_image_streams_are_disjoint():
    images = ROW_IDS.to(torch.uint8).view(-1, 1, 1, 1)
    batches = read_batches(PairedDataModule(TensorDataset(images, images), paired=4))
    x_ids = {int(x) for batch in batches for x in batch.unpaired_x}
    y_ids = {int(y) for batch in batches for y in batch.unpaired_y}
    assert len(x_ids) == len(y_ids) == 54
    assert not x_ids & y_ids
    assert all(torch.equal(batch.x, batch.y) for batch in batches)


@pytest.mark.parametrize(("label_pool", "expected_count"), [("labelled", 5), ("all", 108)])
def test_unpaired_labels_are_sampled_from_label_pool_independently_of_x(label_pool, expected_count):
    bits = (ROW_IDS.long()[:, None] >> torch.arange(7)) & 1
    data = PairedDataModule(TensorDataset(ROW_IDS, bits), paired=5, label_pool=label_pool)
    batches = read_batches(data)
    x_ids = torch.cat([batch.unpaired_x[:, 0] for batch in batches])
    y_ids = (torch.cat([batch.unpaired_y for batch in batches]) << torch.arange(7)).sum(1)
    assert len(y_ids.unique()) == expected_count
    assert (x_ids == y_ids).float().mean() < 0.03


def test_datamodule_accepts_pillow_images_and_integers():
    items = [
        (PIL.Image.fromarray(np.full((6, 5, 3), index, np.uint8)), index % 2) for index in range(20)
    ]
    data = PairedDataModule(items, paired=4, batch_size=4)
    assert data.x_domain == Image(3, 6, 5)
    assert data.y_domain == Classes(["0", "1"])
    batch = data.training_batch(0)
    assert torch.equal(batch.x[:, 0, 0, 0] % 2, batch.y)


@pytest.mark.parametrize(
    ("paired", "message"),
    [(500, "500 pairs out of 108"), (2, "cannot cover 3 classes"), (1.5, "fraction up to 1.0")],
)
def test_datamodule_rejects_invalid_pair_count(paired, message):
    with pytest.raises(InputError, match=message):
        PairedDataModule(TensorDataset(ROW_IDS, ROW_IDS.long() % 3), paired=paired).setup("fit")


def test_on_device_yields_identical_batches():
    _, host_data = build_tiny_game("delta", data={"on_device": False})
    _, device_data = build_tiny_game("delta", data={"on_device": True})
    host_batch = next(iter(host_data.train_dataloader()))
    device_batch = next(iter(device_data.train_dataloader()))
    assert isinstance(device_data.columns[0], DeviceColumn)
    assert_identical(host_batch, device_batch)
