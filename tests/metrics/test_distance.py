"""Energy distance and k-nearest-neighbour recall."""

import pytest
import torch
from scipy.stats import energy_distance

from gan_zoo.metrics import EnergyDistance, compute_recall


@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_energy_distance_equals_squared_scipy_value(shift):
    predicted = torch.randn(2000, 1)
    target = torch.randn(2000, 1) + shift
    expected = energy_distance(predicted[:, 0], target[:, 0]) ** 2
    assert EnergyDistance()(predicted, target) == pytest.approx(expected, abs=0.003)


def test_recall_decreases_with_fraction_of_missing_modes():
    def sample_mixture(mode_count):
        return torch.randn(600, 2) + 50 * (torch.arange(600) % mode_count)[:, None]

    assert compute_recall(sample_mixture(2), sample_mixture(2)) > 0.93
    assert compute_recall(sample_mixture(2), sample_mixture(1)) == pytest.approx(0.48, abs=0.03)
    assert compute_recall(sample_mixture(2), torch.zeros(600, 2)) == 0
