"""The updates of `delta_toy.yaml` and `venn_toy.yaml` as plain PyTorch loops.

Each loop takes a model only for its networks and settings. The additional time of a gan-zoo step
is framework overhead.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.swa_utils import get_ema_multi_avg_fn


class Updater:
    """AdamW optimisers for the discriminators and the generators, with an EMA update.

    Args:
        model: A `Game` that provides `discriminators`, `generators` and `ema`.
    """

    def __init__(self, model: Any) -> None:
        self.discriminator_optimizer = self._build_optimizer(model.discriminators)
        self.generator_optimizer = self._build_optimizer(model.generators)
        networks = {**model.discriminators, **model.generators}
        self.online_parameters = [
            parameter for name in model.ema for parameter in networks[name].parameters()
        ]
        self.ema_parameters = list(model.ema.parameters())

    def update_discriminators(self, loss: Tensor) -> None:
        """Take one discriminator step on `loss`."""
        self._apply_step(self.discriminator_optimizer, loss)

    def update_generators(self, loss: Tensor) -> None:
        """Take one generator step on `loss`, and update the EMA."""
        self._apply_step(self.generator_optimizer, loss)
        get_ema_multi_avg_fn(0.995)(self.ema_parameters, self.online_parameters, 0)

    @staticmethod
    def _build_optimizer(networks: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(networks.parameters(), lr=5e-4, betas=(0.0, 0.99), fused=True)

    @staticmethod
    def _apply_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()


def _sample_rows(rows: Tensor, row_count: int) -> Tensor:
    return rows[torch.randint(len(rows), (row_count,))]


def _compute_real_loss(logits: Tensor) -> Tensor:
    """Return the logistic loss for the target "real". Negate `logits` for "fake"."""
    return F.softplus(-logits).mean()


def train_delta_toy(model: Any, datamodule: Any) -> Iterator[None]:
    """Train the Δ-GAN `model` on the points of `datamodule`, yielding after each step."""
    generator_x, generator_y = model.generators.values()
    (discriminator,) = model.discriminators.values()
    updater = Updater(model)
    batch_size = datamodule.batch_size
    points = torch.cat(datamodule.data.train, 1)
    while True:
        x, y = _sample_rows(points, batch_size).chunk(2, 1)
        unpaired_x = _sample_rows(points[:, :1], batch_size)
        unpaired_y = _sample_rows(points[:, 1:], batch_size)
        fake_x = generator_x(unpaired_y, torch.randn(batch_size, 2))
        fake_y = generator_y(unpaired_x, torch.randn(batch_size, 2))

        d1_real, _ = discriminator(x, y).T
        d1_fake_x, d2_fake_x = discriminator(fake_x, unpaired_y).T
        d1_fake_y, d2_fake_y = discriminator(unpaired_x, fake_y).T
        updater.update_discriminators(
            _compute_real_loss(d1_real)
            + _compute_real_loss(-d1_fake_x)
            + _compute_real_loss(-d1_fake_y)
            + _compute_real_loss(d2_fake_x)
            + _compute_real_loss(-d2_fake_y)
        )

        d1_fake_x, d2_fake_x = discriminator(fake_x, unpaired_y).T
        d1_fake_y, d2_fake_y = discriminator(unpaired_x, fake_y).T
        updater.update_generators(
            _compute_real_loss(d1_fake_x)
            + _compute_real_loss(-d2_fake_x)
            + _compute_real_loss(d1_fake_y)
            + _compute_real_loss(d2_fake_y)
        )
        yield


def train_venn_toy(model: Any, datamodule: Any) -> Iterator[None]:
    """Train the Venn GAN `model` on the three sets of `datamodule`, yielding after each step."""
    generator = model.generators["regions"].network
    discriminator = model.discriminators["critic"]
    updater = Updater(model)
    mixture = model.mixture
    region_batch_size = model.region_batch_size
    sets = [column[torch.arange(len(column))] for column in datamodule.data.train]
    region_indices = torch.arange(7).repeat_interleave(region_batch_size)
    conditions = F.one_hot(region_indices).float()
    set_indices = torch.arange(3).repeat_interleave(datamodule.batch_size)[:, None]

    def compute_fake_loss(logits: Tensor, sign: int) -> Tensor:
        losses = F.softplus(sign * logits[:, :3]).view(7, region_batch_size, 3)
        adversarial_loss = (losses.mean(1).T * mixture).sum()
        return adversarial_loss + 0.1 * F.cross_entropy(logits[:, 3:], region_indices)

    for step in count():
        reals = torch.cat([_sample_rows(rows, datamodule.batch_size) for rows in sets])
        fakes = generator(conditions, torch.randn(len(region_indices), model.noise_size))
        loss = 3 * _compute_real_loss(discriminator(reals).gather(1, set_indices))
        loss = loss + compute_fake_loss(discriminator(fakes), sign=1)
        if step % model.penalty.interval == 0:
            logits = discriminator(reals.requires_grad_()).gather(1, set_indices)
            (gradient,) = torch.autograd.grad(logits.sum(), reals, create_graph=True)
            loss = loss + 0.06 * gradient.square().sum(1).mean()
        updater.update_discriminators(loss)
        updater.update_generators(compute_fake_loss(discriminator(fakes), sign=-1))
        yield
