"""Adversarial losses and the gradient penalty."""

import pytest
import torch

from gan_zoo import Penalty
from gan_zoo.losses.adversarial import ADVERSARIAL_LOSSES, DiscriminatorOutput


def test_hinge_loss_matches_definition():
    logits = torch.tensor([[2.0], [-0.5]])
    hinge = ADVERSARIAL_LOSSES["hinge"]
    discriminator_output = DiscriminatorOutput(logits, None, hinge.discriminator)
    assert discriminator_output.compute_real_loss() == (0 + 1.5) / 2
    assert discriminator_output.compute_fake_loss() == (3 + 0.5) / 2
    assert DiscriminatorOutput(logits, None, hinge.generator).compute_real_loss() == -0.75


def test_mix_with_keeps_weights_for_unequal_batch_sizes():
    ones = DiscriminatorOutput(torch.full((3, 1), 1.0), None, abs)
    fives = DiscriminatorOutput(torch.full((7, 1), 5.0), None, abs)
    assert ones.mix_with(fives, 0.25).compute_real_loss() == pytest.approx(0.75 * 1 + 0.25 * 5)


@pytest.mark.parametrize(("squared", "unweighted_penalty"), [(True, 25 / 2), (False, 5)])
def test_penalty_matches_closed_form_for_linear_discriminator(squared, unweighted_penalty):
    x = torch.randn(2, 2, requires_grad=True)
    penalty = Penalty(0.5, interval=4, squared=squared)(x @ torch.tensor([3.0, 4]), [x], 1024.0)
    assert penalty.tolist() == pytest.approx([0.5 * 4 * unweighted_penalty] * 2)


def test_penalty_loss_scale_prevents_fp16_underflow():
    x = torch.ones(1, 1, requires_grad=True)
    weight = torch.full((1, 1), 1e-4).half()

    def compute_penalty(loss_scale):
        logits = (x.half() @ weight @ weight).float()
        return Penalty(1.0, interval=1, squared=False)(logits, [x], loss_scale).item()

    assert compute_penalty(1.0) == 0
    assert compute_penalty(16384.0) == pytest.approx(1e-8, rel=0.01)
