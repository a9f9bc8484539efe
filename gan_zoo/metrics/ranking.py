"""Ranking metrics for attribute scores and 0/1 targets, both of shape (N, attribute count).

The retrieval metrics of torchmetrics treat scores ≤ 0 as not retrieved, so they cannot take logits.
"""

from typing import Any

import torch
from torch import Tensor

from gan_zoo.errors import check_minimum
from gan_zoo.metrics.mean import RowMean


class _TopKMetric(RowMean):
    """Base class for metrics of the `k` highest-scored attributes of each row."""

    def __init__(self, k: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_minimum(1, k=k)
        self.k = k

    def _compute_relevance(self, scores: Tensor, target: Tensor) -> Tensor:
        """Return the 0/1 targets at the first `k` ranks of a stable sort, of shape (N, k)."""
        scores = scores.masked_fill(target.isnan(), -torch.inf)  # Missing attributes rank last.
        top_indices = scores.argsort(dim=1, descending=True, stable=True)[:, : self.k]
        return target.gather(1, top_indices).float().nan_to_num()


class PrecisionAtK(_TopKMetric):
    """The fraction of the `k` highest-scored attributes that are present.

    Args:
        k: Rank cutoff.
        **kwargs: Arguments of `torchmetrics.Metric`.

    Raises:
        InputError: If `k` is less than 1.
    """

    def compute_row_scores(self, predicted: Tensor, target: Tensor) -> Tensor:
        """Return the precision at `k` of each row."""
        return self._compute_relevance(predicted, target).sum(1) / self.k


class NDCGAtK(_TopKMetric):
    """Normalised discounted cumulative gain, with a discount of 1 / log₂(rank + 1).

    A row with no present attribute scores 0.

    Args:
        k: Rank cutoff.
        **kwargs: Arguments of `torchmetrics.Metric`.

    Raises:
        InputError: If `k` is less than 1.
    """

    def compute_row_scores(self, predicted: Tensor, target: Tensor) -> Tensor:
        """Return each row's discounted gain, divided by that of the ideal ranking."""
        relevance = self._compute_relevance(predicted, target)
        ideal_relevance = self._compute_relevance(target.float(), target)
        discount = 1 / torch.arange(2, relevance.shape[1] + 2, device=relevance.device).log2()
        return (relevance * discount).sum(1) / (ideal_relevance * discount).sum(1).clamp_min(1)
