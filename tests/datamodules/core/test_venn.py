"""Tests of the sets and diagrams that the Venn datamodules build."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Subset, TensorDataset

from gan_zoo import InputError
from gan_zoo.datamodules import CelebAVennDataModule, LabelledVennDataModule, VennDataModule
from gan_zoo.datamodules.core.columns import read_all_rows

ROW_IDS = torch.arange(200.0)
DATASET = TensorDataset(ROW_IDS, ROW_IDS.long() % 5)
CLASS_LISTS = st.lists(st.sets(st.integers(0, 4), min_size=1).map(sorted), min_size=1, max_size=4)


def find_region(label, class_lists):
    return tuple(f"S{index + 1}" for index, classes in enumerate(class_lists) if label in classes)


@given(CLASS_LISTS, st.none() | st.integers(1, 50), st.integers(0, 999))
def test_class_lists_build_disjoint_sets_with_true_mixture_weights(class_lists, per_class, seed):
    data = VennDataModule(DATASET, class_lists, per_class=per_class, seed=seed)
    set_ids = [read_all_rows(column)[:, 0].long() for column in data.data.train]
    assert len(torch.cat(set_ids).unique()) == sum(map(len, set_ids))
    for ids, classes, weights in zip(set_ids, class_lists, data.diagram.mixture, strict=True):
        labels = ids % 5
        assert labels.unique().tolist() == classes
        assert labels.bincount().max() <= (per_class or 40)
        row_regions = [find_region(label, class_lists) for label in labels.tolist()]
        expected = [row_regions.count(region) / len(ids) for region in data.diagram.regions]
        assert weights.tolist() == pytest.approx(expected)


def test_unknown_overlap_diagram_is_independent_of_class_lists():
    diagrams = {
        VennDataModule(DATASET, class_lists, overlap="unknown").diagram
        for class_lists in ([[0], [1]], [[0, 1], [0, 1]], [[0, 1, 2], [2, 3]])
    }
    assert len(diagrams) == 1


def test_named_datasets_of_unequal_sizes_yield_equal_batch_sizes():
    data = VennDataModule(
        {"small": Subset(DATASET, [0, 1]), "large": Subset(DATASET, range(2, 99))}
    )
    small_set_batch, large_set_batch = data.training_batch(3)
    assert data.diagram.region_names == ["small", "large", "small+large"]
    assert len(small_set_batch) == len(large_set_batch) == 64
    assert small_set_batch.max() < 2 <= large_set_batch.min()


def test_datamodule_rejects_sets_with_common_items():
    with pytest.raises(InputError, match="S1 and S2 share items"):
        VennDataModule([Subset(DATASET, [0, 1]), Subset(DATASET, [1, 2])]).setup("fit")


@pytest.mark.parametrize(
    ("case", "expected_classes"),
    [
        ("A", [[0, 1, 2], [7, 8, 9], [3, 4, 5, 6]]),
        ("B", [[0], [1], [2], [3], [4], [5], [6]]),
        ("C", [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]),
    ],
)
def test_paper_cases_assign_classes_to_regions(case, expected_classes, data_root):
    data = LabelledVennDataModule("mnist", download=False, case=case, root=data_root).data
    assert [data.region_classes[name] for name in data.diagram.region_names] == expected_classes


def test_celeba_d3_nests_attribute_set_in_balanced_set(data_root):
    data = CelebAVennDataModule(16, attribute="Smiling", case="d3", root=data_root).data
    assert data.diagram.region_names == ["everyone", "everyone+Smiling"]
    outer_labels, inner_labels = (data.labelled.train.y[column.rows] for column in data.train)
    assert outer_labels.float().mean() == 0.5
    assert inner_labels.float().mean() == 1
