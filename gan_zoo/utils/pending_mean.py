"""Accumulate values from forward passes, for a running statistic that updates once per step."""

import torch
from torch import Tensor, nn


class PendingMean(nn.Module):
    """Mean of the vectors added since the last `pop`.

    A forward pass runs once for each micro-batch and discriminator step. It calls `add`, and
    `observe` calls `pop`, so the statistic does not depend on either setting.

    Args:
        size: Length of each vector.
    """

    total: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(size), persistent=False)
        self.register_buffer("count", torch.zeros(()), persistent=False)

    def add(self, values: Tensor) -> None:
        """Add the (size,) vector `values` to the mean, without its gradient."""
        self.total.add_(values.detach())
        self.count.add_(1)

    def pop(self) -> Tensor:
        """Return the (size,) mean, which is zero if nothing was added, and reset it."""
        mean = self.total / self.count.clamp_min(1)
        self.total.zero_()
        self.count.zero_()
        return mean
