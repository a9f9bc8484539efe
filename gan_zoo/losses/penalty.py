"""The gradient penalty on the discriminators."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gan_zoo.errors import check_minimum


@dataclass(frozen=True)
class Penalty:
    """A penalty on the discriminators' gradients at real samples.

    Args:
        weight: γ. Zero turns the penalty off.
        interval: Apply it once in this many steps, this many times as strongly (lazy R1).
        squared: R1's γ/2·E‖∇D‖² if true, and otherwise the γ·E‖∇D‖ of Venn GAN's authors.
    """

    weight: float = 0.0
    interval: int = 8
    squared: bool = True

    def __post_init__(self) -> None:
        check_minimum(0, **{"penalty.weight": self.weight})
        check_minimum(1, **{"penalty.interval": self.interval})

    def is_due(self, step: int) -> bool:
        """Return whether the penalty applies at `step`."""
        return self.weight > 0 and step % self.interval == 0

    def __call__(self, logits: Tensor, inputs: Sequence[Tensor], scale: Tensor | float) -> Tensor:
        """Return (N,) penalties on the gradient of `logits` with respect to `inputs`.

        Args:
            logits: One logit for each of N rows.
            inputs: The (N, ...) tensors that `logits` were computed from.
            scale: The loss scale, which keeps fp16 gradients from underflowing.
        """
        gradients = torch.autograd.grad((logits * scale).sum(), inputs, create_graph=True)
        flat = torch.cat([gradient.flatten(1) for gradient in gradients], 1) / scale
        norms = flat.square().sum(1) / 2 if self.squared else flat.norm(dim=1)
        return self.weight * self.interval * norms
