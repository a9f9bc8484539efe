"""Precision and nDCG at k."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from gan_zoo.metrics import NDCGAtK, PrecisionAtK
from gan_zoo.utils.seeding import create_rng


def test_ranking_metrics_accept_negative_logits():
    scores = torch.tensor([[-1.0, -2, -3, -4]])
    target = torch.tensor([[1, 0, 1, 1]])
    assert PrecisionAtK(3)(scores, target) == pytest.approx(2 / 3)
    assert NDCGAtK(3)(scores, target) == pytest.approx(1.5 / (1.5 + 1 / math.log2(3)))


@given(st.integers(0, 10**6), st.sampled_from([3, 5, 10]), st.integers(1, 9), st.floats(0, 1))
def test_ranking_metrics_match_reference_values_for_any_batch_size(seed, k, batch_size, density):
    rng = create_rng(seed)
    scores = 30 * torch.randn(17, 12, generator=rng)
    target = (torch.rand(17, 12, generator=rng) < density).long()
    precision = PrecisionAtK(k)
    ndcg = NDCGAtK(k)
    batches = zip(scores.split(batch_size), target.split(batch_size), strict=True)
    for batch_scores, batch_target in batches:
        precision.update(batch_scores, batch_target)
        ndcg.update(batch_scores, batch_target)
    relevant_count = sum(
        relevance
        for row_scores, row_target in zip(scores, target, strict=True)
        for _, relevance in sorted(zip(row_scores, row_target, strict=True))[-k:]
    )
    assert precision.compute() == pytest.approx(relevant_count / (17 * k))
    assert ndcg.compute() == pytest.approx(ndcg_score(target, scores, k=k), abs=1e-6)
