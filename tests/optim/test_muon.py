from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gan_zoo import Optimizer
from gan_zoo.errors import InputError
from gan_zoo.optim.muon import orthogonalise_matrix
from gan_zoo.utils.seeding import create_rng
from tests.support import assert_identical, build_tiny_game, copy_weights, fit


@given(st.integers(2, 12), st.integers(0, 99), st.booleans())
def test_orthogonalise_matrix_normalises_singular_values_and_keeps_vectors(rows, seed, is_tall):
    matrix = 37 * torch.randn(rows, 9 * rows, generator=create_rng(seed), dtype=torch.float64)
    matrix = matrix.T if is_tall else matrix
    left_vectors, _, right_vectors = torch.linalg.svd(matrix, full_matrices=False)
    projected = left_vectors.T @ orthogonalise_matrix(matrix) @ right_vectors.T
    singular_values = projected.diagonal()
    torch.testing.assert_close(projected, singular_values.diag())
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25


def test_muon_replaces_adam_only_for_hidden_convolutions():
    muon_network = nn.Sequential(
        nn.Conv2d(3, 12, 3), nn.Conv2d(12, 12, 3), nn.Flatten(), nn.Linear(12, 2)
    )
    adam_network = deepcopy(muon_network)
    initial_weights = copy_weights(muon_network)
    images = torch.randn(16, 3, 5, 5)
    for network in (muon_network, adam_network):
        network(images).square().sum().backward()
    gradient = muon_network[1].weight.grad.flatten(1)
    Optimizer(lr=0.01, weight_decay=0.1, muon=2.0).build({"y": muon_network}, fused=True).step()
    torch.optim.AdamW(adam_network.parameters(), 0.01, (0.0, 0.99), weight_decay=0.1).step()
    update = 0.2 * 108**0.5 * orthogonalise_matrix(gradient).view(12, 12, 3, 3)
    expected_weights = copy_weights(adam_network)
    expected_weights["1.weight"] = initial_weights["1.weight"] * (1 - 0.02 * 0.1) - 0.02 * update
    torch.testing.assert_close(copy_weights(muon_network), expected_weights)


def train_game(muon, steps, checkpoint_path=None):
    """Train a Δ-GAN whose Gy uses `muon`, and return the trainer."""
    model, data = build_tiny_game(
        "delta",
        generator_y={"name": "residual", "width": 12},
        generator_optimizer=Optimizer(beta1=0.9, clip_norm=1.0, networks={"y": {"muon": muon}}),
        discriminator_optimizer=Optimizer(),
    )
    return fit(model, data, steps, checkpoint_path)


def test_muon_run_resumes_exactly_and_can_switch_to_adam():
    train_game(muon=1.0, steps=3).save_checkpoint("3.ckpt")
    uninterrupted = train_game(muon=1.0, steps=5)
    resumed = train_game(muon=1.0, steps=5, checkpoint_path="3.ckpt")
    resumed_with_adam = train_game(muon=0.0, steps=5, checkpoint_path="3.ckpt")
    expected_weights = copy_weights(uninterrupted.lightning_module)
    assert_identical(copy_weights(resumed.lightning_module), expected_weights)
    adam_weights = copy_weights(resumed_with_adam.lightning_module)
    name = "generators.y.layers.4.0.weight"
    assert not torch.equal(adam_weights[name], expected_weights[name])


def test_optimizer_rejects_muon_with_sgd():
    message = r"muon=1\.0 requires the optimizer name 'adam', got 'sgd'"
    with pytest.raises(InputError, match=message):
        Optimizer("sgd", networks={"y": {"muon": 1.0}})
