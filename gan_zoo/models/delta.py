"""Δ-GAN: Gan et al., "Triangle Generative Adversarial Networks" (2017)."""

from typing import ClassVar

from torch import Tensor

from gan_zoo.batches import JointFakes, JointReals
from gan_zoo.models.game import Losses
from gan_zoo.models.joint import JointGame


class DeltaGAN(JointGame):
    """Matches p(x, y), p_x(x̃, y) and p_y(x, ỹ), by the paper's Algorithm 1.

    D1 separates real pairs from both kinds of fake. D2 separates (x̃, y) from (x, ỹ). At the
    equilibrium the three distributions are equal, D1 = 1/3 and D2 = 1/2.

    The algorithm's four losses are here. `JointGame.make_fakes` samples its fake pairs, and
    `gan_zoo.training.step.TrainingStep` makes its updates. The arguments are those of `JointGame`.
    """

    discriminator_names = ("d1", "d2")
    equilibria: ClassVar = {"d1": 1 / 3, "d2": 1 / 2}

    def discriminator_losses(self, batch: JointReals, fakes: JointFakes) -> Losses:
        """Return the scalar losses of D1 and D2."""
        (d1_real, _), (d1_x, d2_x), (d1_y, d2_y) = self.score_for_discriminator(batch, fakes)
        return {
            # −log D1(x, y) − log(1 − D1(x̃, y)) − log(1 − D1(x, ỹ))
            "d1": d1_real.compute_real_loss() + d1_x.compute_fake_loss() + d1_y.compute_fake_loss(),
            # −log D2(x̃, y) − log(1 − D2(x, ỹ))
            "d2": d2_x.compute_real_loss() + d2_y.compute_fake_loss(),
        }

    def adversarial_losses(self, fakes: JointFakes) -> tuple[Tensor, Tensor]:
        """Return the scalar losses of Gx and Gy."""
        (d1_x, d2_x), (d1_y, d2_y) = self.score_for_generator(fakes)
        return (
            # −log D1(x̃, y) − log(1 − D2(x̃, y))
            d1_x.compute_real_loss() + d2_x.compute_fake_loss(),
            # −log D1(x, ỹ) − log D2(x, ỹ)
            d1_y.compute_real_loss() + d2_y.compute_real_loss(),
        )
