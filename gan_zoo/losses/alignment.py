"""Offsets to a teacher's logits that keep its class frequencies near a target.

Without them, an under-predicted class gets ever fewer pseudo-labels, and disappears.
"""

import torch
from torch import Tensor, nn

from gan_zoo.utils.pending_mean import PendingMean

_OFFSET_RATE = 0.01
_OFFSET_DECAY = 0.998  # With the rate, a shortfall of 1% among ten classes gives an offset of 0.5.
_FREQUENCY_RATE = 0.01


class DistributionAlignment(nn.Module):
    """Aligns the teacher with the class frequencies of the labelled pairs.

    Args:
        class_count: The number of classes.
    """

    offsets: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.zeros(class_count))
        self.shortfall = PendingMean(class_count)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the teacher's (N, classes) `logits` with the offsets. `labels` are one-hot."""
        aligned = logits + self.offsets.clone()
        self.shortfall.add(self.compute_target(labels) - aligned.detach().softmax(1).mean(0))
        return aligned

    def compute_target(self, labels: Tensor) -> Tensor:
        """Return the (classes,) frequencies that the aligned teacher should have."""
        return labels.mean(0)

    def update_offsets(self, step: Tensor) -> None:
        """Apply the shortfall of `step`."""
        shortfall = self.shortfall.pop()
        self.offsets.mul_(_OFFSET_DECAY).add_(shortfall, alpha=_OFFSET_RATE * len(shortfall))


class EstimatedAlignment(DistributionAlignment):
    """Aligns the teacher with an estimate of the unlabelled class frequencies.

    The estimate is what the teacher predicts after training on the labels alone. Its errors pull
    that towards the labelled frequencies, so the truth lies further from them. Self-training may
    therefore as much as double each class's difference from its labelled frequency, and may not
    reduce it. Inside that range the offsets do nothing.

    Args:
        class_count: The number of classes.
        supervised_steps: The step at which the estimate is fixed and the offsets start.
    """

    predicted_frequencies: Tensor
    labelled_frequencies: Tensor
    estimate: Tensor

    def __init__(self, class_count: int, supervised_steps: int) -> None:
        super().__init__(class_count)
        self.supervised_steps = supervised_steps
        for name in ("predicted_frequencies", "labelled_frequencies", "estimate"):
            self.register_buffer(name, torch.full((class_count,), 1 / class_count))
        self.batch_frequencies = PendingMean(2 * class_count)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Record the batch's frequencies, and return the (N, classes) `logits` with the offsets."""
        self.batch_frequencies.add(torch.cat([logits.detach().softmax(1).mean(0), labels.mean(0)]))
        return super().forward(logits, labels)

    def compute_target(self, labels: Tensor) -> Tensor:
        """Return the teacher's running (classes,) frequencies, clamped to the allowed range."""
        estimate = self.estimate
        limit = (2 * estimate - self.labelled_frequencies).clamp_min(0)
        target = self.predicted_frequencies.clamp(estimate.minimum(limit), estimate.maximum(limit))
        return target / target.sum()

    def update_offsets(self, step: Tensor) -> None:
        """Apply the shortfall of `step`, and update the running frequencies."""
        super().update_offsets(step)
        is_estimating = step < self.supervised_steps
        self.offsets.mul_(~is_estimating)
        predicted, labelled = self.batch_frequencies.pop().chunk(2)
        self.predicted_frequencies.lerp_(predicted, _FREQUENCY_RATE)
        self.labelled_frequencies.lerp_(labelled, _FREQUENCY_RATE)
        self.estimate.copy_(torch.where(is_estimating, self.predicted_frequencies, self.estimate))
