"""Triple GAN and Triple GAN-s, the baselines of the Δ-GAN paper's section 2.5."""

from typing import Any, ClassVar

from torch import Tensor

from gan_zoo.batches import JointFakes, JointReals
from gan_zoo.errors import require
from gan_zoo.models.game import Losses
from gan_zoo.models.joint import JointGame


class TripleGANs(JointGame):
    """Matches p with the mixture (1 − α)·p_x + α·p_y: the first three terms of equation 7.

    Args:
        alpha: α, the weight of (x, ỹ) among the fakes.

    Raises:
        InputError: If `alpha` is not strictly between 0 and 1.
    """

    discriminator_names = ("d",)
    equilibria: ClassVar = {"d": 1 / 2}

    def __init__(self, *args: Any, alpha: float = 0.5, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require(0 < alpha < 1, f"alpha must be in (0, 1), got {alpha}.")
        self.alpha = alpha

    def discriminator_losses(self, batch: JointReals, fakes: JointFakes) -> Losses:
        """Return the scalar loss of the one discriminator."""
        (d_real,), (d_x,), (d_y,) = self.score_for_discriminator(batch, fakes)
        alpha = self.alpha
        fake_loss = (1 - alpha) * d_x.compute_fake_loss() + alpha * d_y.compute_fake_loss()
        return {"d": d_real.compute_real_loss() + fake_loss}

    def adversarial_losses(self, fakes: JointFakes) -> tuple[Tensor, Tensor]:
        """Return the scalar losses of Gx and Gy."""
        (d_x,), (d_y,) = self.score_for_generator(fakes)
        return (1 - self.alpha) * d_x.compute_real_loss(), self.alpha * d_y.compute_real_loss()


class TripleGAN(TripleGANs):
    """All of equation 7: Triple GAN-s, and −log p_y(y | x) on the pairs (Li et al., 2017).

    Args:
        supervised_y: The weight of that term.

    Raises:
        InputError: If `supervised_y` is not positive.
    """

    def __init__(self, *args: Any, supervised_y: float = 1.0, **kwargs: Any) -> None:
        require(
            supervised_y > 0,
            f"TripleGAN needs supervised_y > 0, got {supervised_y}. Without it, use TripleGANs.",
        )
        super().__init__(*args, supervised_y=supervised_y, **kwargs)
