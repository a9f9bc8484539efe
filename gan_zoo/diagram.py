"""The Venn diagram specification: sets, regions, and each region's mixture weight in each set."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import torch
from torch import Tensor

from gan_zoo.errors import check_choice, require

MAX_SETS = 6


def _check_sets(sets: Sequence[str]) -> None:
    require(not isinstance(sets, str), f"sets must be a list of names, got the string {sets!r}.")
    require(1 <= len(sets) <= MAX_SETS, f"sets must name 1 to {MAX_SETS} sets, got {len(sets)}.")
    require(len(set(sets)) == len(sets), f"sets must have distinct names, got {list(sets)}.")
    for name in sets:
        require(
            isinstance(name, str) and name and "+" not in name,
            "A set name must be a non-empty string without '+', the separator in region names; "
            f"got {name!r}.",
        )


class _NonDataclassBase:
    """Lets LightningCLI link a subclass from the data to the model, unlike a pure dataclass."""


@dataclass(frozen=True)
class VennDiagram(_NonDataclassBase):
    """Sets and their regions. Set i is the mixture Σₖ O[i, k]·rₖ of the regions that it contains.

    Args:
        sets: Distinct set names, 1 to `MAX_SETS` of them. A name must not contain "+".
        regions: For each region, the names of the sets that contain it.
        weights: The matrix O, with a row per set and a column per region. By default, the regions
            of a set have equal weights, as in the paper.

    Raises:
        InputError: If a set name is invalid, a set has no region, a region is empty, repeated or
            names an unknown set, or a row of `weights` is not a distribution over its set's
            regions.
    """

    sets: Sequence[str]
    regions: Sequence[Sequence[str]]
    weights: Sequence[Sequence[float]] | None = None

    def __post_init__(self) -> None:
        _check_sets(self.sets)
        for index, region in enumerate(self.regions):
            require(
                not isinstance(region, str),
                f"regions[{index}] must be a list of set names, got the string {region!r}.",
            )
            require(region, f"regions[{index}] must name at least one set, got {region!r}.")
            for name in region:
                check_choice("set", name, self.sets)
        regions = tuple(
            tuple(name for name in self.sets if name in region) for region in self.regions
        )
        object.__setattr__(self, "sets", tuple(self.sets))
        object.__setattr__(self, "regions", regions)
        region_names = self.region_names
        for name in region_names:
            require(region_names.count(name) == 1, f"Region {name} is listed twice in regions.")
        for name in self.sets:
            require(
                any(name in region for region in regions),
                f"Set {name} has no region: regions is {region_names}.",
            )
        if self.weights is not None:
            weights = tuple(tuple(map(float, row)) for row in self.weights)
            object.__setattr__(self, "weights", weights)
            self._check_weights(weights)

    def _check_weights(self, weights: Sequence[Sequence[float]]) -> None:
        row_lengths = [len(row) for row in weights]
        require(
            row_lengths == [len(self.regions)] * len(self.sets),
            f"weights must have a row for each of {len(self.sets)} sets and a column for each of "
            f"{len(self.regions)} regions, got rows of lengths {row_lengths}.",
        )
        for name, row in zip(self.sets, weights, strict=True):
            for region, weight in zip(self.regions, row, strict=True):
                require(
                    weight > 0 if name in region else weight == 0,
                    f"Region {'+'.join(region)} cannot have weight {weight} in set {name}: weights "
                    "must be positive where the set contains the region, and zero elsewhere.",
                )
            require(
                abs(sum(row) - 1) < 1e-3,
                f"The weights of set {name} must sum to 1, but sum to {sum(row):g}.",
            )

    @classmethod
    def full(cls, sets: Sequence[str]) -> Self:
        """Return the diagram with all 2ⁿ − 1 regions of the n `sets`, single-set regions first."""
        _check_sets(sets)
        sizes = range(1, len(sets) + 1)
        return cls(sets, [region for size in sizes for region in combinations(sets, size)])

    @classmethod
    def d1(cls, sets: Sequence[str] = ("S1", "S2")) -> Self:
        """Return the paper's diagram of two overlapping `sets`: r1, r2 and the intersection r3."""
        require(len(sets) == 2, f"Diagram d1 requires 2 sets, got {len(sets)}.")
        return cls.full(sets)

    @classmethod
    def d2(cls, sets: Sequence[str] = ("S1", "S2", "S3")) -> Self:
        """Return the paper's diagram of three overlapping `sets`, with r1 to r7 in its order."""
        require(len(sets) == 3, f"Diagram d2 requires 3 sets, got {len(sets)}.")
        a, b, c = sets
        return cls(sets, [[a], [b], [c], [a, c], [b, c], [a, b], [a, b, c]])

    @classmethod
    def d3(cls, sets: Sequence[str] = ("S1", "S2", "S3")) -> Self:
        """Return the paper's diagram of any number of nested `sets`, from outermost inwards."""
        return cls(sets, [sets[: index + 1] for index in range(len(sets))])

    @property
    def region_names(self) -> list[str]:
        """Name of each region: the names of its sets, joined by "+"."""
        return ["+".join(region) for region in self.regions]

    @property
    def membership(self) -> Tensor:
        """Boolean tensor of shape (sets, regions), true where the set contains the region."""
        return torch.tensor([[name in region for region in self.regions] for name in self.sets])

    @property
    def mixture(self) -> Tensor:
        """The matrix O as a float64 tensor of shape (sets, regions). Each row sums to 1."""
        unnormalised = self.membership if self.weights is None else self.weights
        weights = torch.as_tensor(unnormalised, dtype=torch.float64)
        return weights / weights.sum(1, keepdim=True)
