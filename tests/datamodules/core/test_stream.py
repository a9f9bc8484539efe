"""Tests of the row coverage of training and evaluation batches."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from gan_zoo.datamodules.core.loaders import EvaluationBatches, compute_batch_indices


@given(st.integers(1, 40), st.integers(1, 60))
def test_batch_indices_cover_every_row_once_per_epoch(row_count, batch_size):
    batches = [
        compute_batch_indices(row_count, batch_size, batch_index, "key")
        for batch_index in range(row_count)
    ]
    epochs = torch.cat(batches).view(batch_size, row_count)
    assert (epochs.sort().values == torch.arange(row_count)).all()


@given(st.lists(st.integers(1, 50), min_size=1, max_size=3), st.integers(2, 20), st.integers(1, 5))
def test_evaluation_batches_cover_every_row_once_with_equal_batch_counts(
    row_counts, batch_size, world_size
):
    columns = [torch.arange(row_count) for row_count in row_counts]
    batches_by_rank = [
        list(EvaluationBatches(columns, batch_size, rank, world_size)) for rank in range(world_size)
    ]
    assert len({len(batches) for batches in batches_by_rank}) == 1
    for index, column in enumerate(columns):
        rows = torch.cat([batch[index] for batches in batches_by_rank for batch in batches])
        assert torch.equal(rows.sort().values, column)
