"""Optimal discriminators and equilibria, on a joint distribution small enough to enumerate."""

import math

import pytest
import torch
from torch import nn

from gan_zoo import DeltaGAN, TripleGANs
from gan_zoo.domains import Classes

JOINT_COUNTS = torch.tensor([[4, 1, 1], [1, 2, 3]])
P_DATA = (JOINT_COUNTS / JOINT_COUNTS.sum()).double()


class TabularGenerator(nn.Module):
    """Returns the logits of the row of `joint` that a one-hot condition selects."""

    def __init__(self, joint):
        super().__init__()
        self.logits = nn.Parameter(joint.log())

    def forward(self, condition):
        return condition @ self.logits


class TabularDiscriminator(nn.Module):
    """Has `output_count` independent logits for each (x, y) pair."""

    def __init__(self, output_count):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(*P_DATA.shape, output_count, dtype=torch.float64))

    def forward(self, x, y):
        return torch.einsum("nx,ny,xyk->nk", x, y, self.logits)


def optimize_discriminator(model_class, p_x, p_y, **options):
    """Optimise the discriminator for generators with the joint distributions `p_x` and `p_y`.

    Return its probabilities, its loss, and the norm of the generators' gradient at that optimum.
    """
    discriminator = TabularDiscriminator(len(model_class.discriminator_names))
    model = model_class(
        Classes("ab"),
        Classes("uvw"),
        generator_x=TabularGenerator(p_x.T),
        generator_y=TabularGenerator(p_y),
        discriminator=discriminator,
        **options,
    ).double()
    cell_indices = torch.arange(P_DATA.numel()).repeat_interleave(JOINT_COUNTS.flatten())
    batch = model.prepare([cell_indices // 3, cell_indices % 3] * 2)
    optimizer = torch.optim.LBFGS(
        discriminator.parameters(),
        max_iter=500,
        tolerance_grad=1e-12,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def compute_loss():
        optimizer.zero_grad()
        loss = sum(model.discriminator_losses(batch, model.make_fakes(batch)).values())
        loss.backward(inputs=[discriminator.logits])
        return loss

    optimizer.step(compute_loss)
    losses = model.generator_losses(batch, model.make_fakes(batch))
    gradients = torch.autograd.grad(sum(losses.values()), list(model.generators.parameters()))
    gradient_norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
    return discriminator.logits.detach().sigmoid(), compute_loss().item(), gradient_norm


def assert_all_close(actual, expected):
    """Compare `actual` with `expected`, which is broadcast to its shape."""
    torch.testing.assert_close(actual, torch.zeros_like(actual) + expected, atol=1e-6, rtol=0)


def test_optimal_discriminators_match_proposition_1():
    p_x = torch.rand_like(P_DATA).softmax(0) * P_DATA.sum(0)
    p_y = torch.rand_like(P_DATA).softmax(1) * P_DATA.sum(1, keepdim=True)
    probabilities, loss, _ = optimize_discriminator(DeltaGAN, p_x, p_y)
    assert_all_close(probabilities[..., 0], P_DATA / (P_DATA + p_x + p_y))
    assert_all_close(probabilities[..., 1], p_x / (p_x + p_y))
    assert -loss > -3 * math.log(3) + 0.01


def test_equilibrium_value_is_minus_3_log_3():
    probabilities, loss, gradient_norm = optimize_discriminator(DeltaGAN, P_DATA, P_DATA)
    assert_all_close(probabilities[..., 0], 1 / 3)
    assert_all_close(probabilities[..., 1], 1 / 2)
    # Equation 2 counts log(1 − D1) once for each fake, as the sum of the two losses does.
    assert -loss == pytest.approx(-3 * math.log(3))
    assert gradient_norm < 1e-6


@pytest.mark.parametrize("alpha", [0.5, 0.3])
def test_matching_mixture_is_equilibrium_of_triple_gan_s_but_not_delta_gan(alpha):
    shift = 0.02 * torch.tensor([[1.0, -1, 0], [-1, 1, 0]]).double()  # Preserves both marginals.
    p_x = P_DATA + shift / (1 - alpha)
    p_y = P_DATA - shift / alpha

    probabilities, loss, gradient_norm = optimize_discriminator(TripleGANs, p_x, p_y, alpha=alpha)
    assert_all_close(probabilities, 1 / 2)
    assert -loss == pytest.approx(-math.log(4))
    assert gradient_norm < 1e-6

    _, loss, gradient_norm = optimize_discriminator(DeltaGAN, p_x, p_y)
    assert -loss > -3 * math.log(3) + 0.01
    assert gradient_norm > 0.01
