"""Datamodules for the two-dimensional Gaussian mixtures of the Δ-GAN and Venn GAN papers."""

from typing import Any

import torch
from torch import Tensor

from gan_zoo.datamodules.core.paired import BasePairedDataModule, PairedData, Table
from gan_zoo.datamodules.core.venn import BaseVennDataModule, VennData, build_sets_from_classes
from gan_zoo.domains import Classes, Vector
from gan_zoo.utils.seeding import create_rng

BAR_MEANS = torch.tensor([[0, 1.5], [-1.5, 0], [1.5, 0], [0, -1.5]])
BAR_DEVIATIONS = torch.tensor([[3, 0.025], [0.025, 3], [0.025, 3], [3, 0.025]]).sqrt()
GAUSSIAN_MEANS = torch.tensor([[-1.0, -1], [0, 1], [1, -1], [0, -1], [1, 0], [-1, 0], [0, 0]])
GAUSSIAN_SETS = {"S1": [0, 3, 5, 6], "S2": [1, 4, 5, 6], "S3": [2, 3, 4, 6]}


def _sample_mixture(
    means: Tensor, deviations: Tensor, points_per_component: int, *key: int | str
) -> tuple[Tensor, Tensor]:
    """Sample equally many points from each of K axis-aligned Gaussians.

    Args:
        means: (K, 2) means.
        deviations: (K, 2) standard deviations.
        points_per_component: The number of points from each Gaussian.
        *key: The RNG key.

    Returns:
        (N, 2) shuffled points, and their (N,) component indices.
    """
    rng = create_rng(*key)
    components = torch.randperm(points_per_component * len(means), generator=rng) % len(means)
    noise = torch.randn(len(components), 2, generator=rng)
    return means[components] + deviations[components] * noise, components


class BarsDataModule(BasePairedDataModule):
    """Scalar (x, y) pairs from the "#"-shaped mixture in Figure 2 of the Δ-GAN paper.

    The mixture has four elongated Gaussians, with 5,000 training points each.

    Args:
        **kwargs: Options of `BasePairedDataModule`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _sample_table(self, split: str, points_per_component: int) -> Table:
        points, _ = _sample_mixture(
            BAR_MEANS, BAR_DEVIATIONS, points_per_component, self.seed, split
        )
        x, y = points.chunk(2, dim=1)
        return Table(x, y)

    def load(self) -> PairedData:
        """Sample the training, validation and test splits from the seed."""
        train = self._sample_table("train", points_per_component=5000)
        val = self._sample_table("val", points_per_component=1000)
        test = self._sample_table("test", points_per_component=5000)
        return PairedData(Vector(1), Vector(1), train, val, test)


class GaussiansDataModule(BaseVennDataModule):
    """The Venn GAN paper's toy data: a Gaussian in each of the seven regions of three sets.

    Args:
        **kwargs: Options of `BaseVennDataModule`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _sample_table(self, split: str, points_per_component: int) -> Table:
        deviations = torch.full_like(GAUSSIAN_MEANS, 0.1)
        points, components = _sample_mixture(
            GAUSSIAN_MEANS, deviations, points_per_component, self.seed, split
        )
        return Table(points, components)

    def load(self) -> VennData:
        """Sample the training and test splits from the seed, and build the three sets."""
        train = self._sample_table("train", points_per_component=6000)
        test = self._sample_table("test", points_per_component=1000)
        classes = Classes([f"r{index + 1}" for index in range(len(GAUSSIAN_MEANS))])
        data = PairedData(Vector(2), classes, train, test=test)
        return build_sets_from_classes(
            data, GAUSSIAN_SETS, per_class=2000, overlap="equal", seed=self.seed
        )
