"""Adversarial losses on logits."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

LossName = Literal["non_saturating", "hinge"]
Loss = Callable[[Tensor], Tensor]


class AdversarialLoss(NamedTuple):
    """Each player's elementwise loss for the target "real". Negate the logits for "fake"."""

    discriminator: Loss
    generator: Loss


def _compute_negative_log_sigmoid(logits: Tensor) -> Tensor:
    return F.softplus(-logits)


ADVERSARIAL_LOSSES = {
    "non_saturating": AdversarialLoss(_compute_negative_log_sigmoid, _compute_negative_log_sigmoid),
    "hinge": AdversarialLoss(lambda logits: F.relu(1 - logits), torch.neg),
}


class DiscriminatorOutput(NamedTuple):
    """One discriminator's output on N pairs.

    Attributes:
        logits: (N, K) logits, for K patches or K label candidates.
        weights: (N, K) weights of the candidates, or None for equal weights.
        loss: The elementwise loss of the player that is being updated.
    """

    logits: Tensor
    weights: Tensor | None
    loss: Loss

    def compute_real_loss(self) -> Tensor:
        """Return the scalar loss for the target 1. If it is non-saturating, −E log D."""
        return self.compute_expectation(self.loss(self.logits))

    def compute_fake_loss(self) -> Tensor:
        """Return the scalar loss for the target 0. If it is non-saturating, −E log(1 − D)."""
        return self.compute_expectation(self.loss(-self.logits))

    def compute_expectation(self, values: Tensor) -> Tensor:
        """Return the mean over rows of the (N, K) `values`, weighted within each row."""
        return values.mean() if self.weights is None else (values * self.weights).sum(1).mean()

    def mix_with(self, other: "DiscriminatorOutput", share: float) -> "DiscriminatorOutput":
        """Concatenate two unweighted outputs, with `share` of the total weight on `other`."""
        logits = torch.cat([self.logits, other.logits])
        patch_weight = 1 / logits.shape[1]
        weights = [
            torch.full_like(part, patch_weight * mass * len(logits) / len(part))
            for part, mass in ((self.logits, 1 - share), (other.logits, share))
        ]
        return DiscriminatorOutput(logits, torch.cat(weights), self.loss)
