"""A custom `Game` in one file: a conditional GAN with Jolicoeur-Martineau's relativistic loss."""

from typing import Any

from torch import Tensor

from gan_zoo import Game
from gan_zoo.domains import Domain
from gan_zoo.metrics import EnergyDistance
from gan_zoo.networks import Network, build_discriminator, build_generator

Pair = tuple[Tensor, Tensor]
NOISE_SIZE = 8


class RelativisticGAN(Game[Pair, Tensor]):
    """Conditional GAN whose discriminator ranks a real pair above the fake pair with the same y.

    Args:
        x_domain: The domain of the generated samples.
        y_domain: The domain of the conditions.
        generator: Called as `G(y, noise)`.
        discriminator: Called as `D(x, y)`. It returns one logit per pair.
        **kwargs: Passed to `Game`.
    """

    def __init__(
        self,
        x_domain: Domain,
        y_domain: Domain,
        generator: Network = None,
        discriminator: Network = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.x_domain = x_domain
        self.y_domain = y_domain
        self.set_networks(
            {"x": build_generator(generator, y_domain, x_domain, NOISE_SIZE)},
            {"pair": build_discriminator(discriminator, (x_domain, y_domain), 1)},
        )
        self.metrics["distance"] = EnergyDistance()

    def prepare(self, batch: Any) -> Pair:
        """Convert the stored (x, y) of `batch` to network inputs."""
        return self.as_samples(self.x_domain, batch[0]), self.as_samples(self.y_domain, batch[1])

    def make_fakes(self, batch: Pair) -> Tensor:
        """Generate one x for each y in `batch`."""
        _, y = batch
        return self.generators["x"](y, self.noise(len(y), NOISE_SIZE))

    def _compute_relative_logits(self, batch: Pair, fakes: Tensor) -> Tensor:
        """Return D(x, y) − D(fakes, y)."""
        x, y = batch
        discriminator = self.discriminators["pair"]
        return discriminator(x, y) - discriminator(fakes, y)

    def discriminator_losses(self, batch: Pair, fakes: Tensor) -> dict[str, Tensor]:
        """Return the loss that raises real logits relative to fake logits."""
        return {"d": self.loss.discriminator(self._compute_relative_logits(batch, fakes)).mean()}

    def generator_losses(self, batch: Pair, fakes: Tensor) -> dict[str, Tensor]:
        """Return the loss that raises fake logits relative to real logits."""
        return {"g": self.loss.generator(-self._compute_relative_logits(batch, fakes)).mean()}

    def evaluate(self, batch: Any) -> None:
        """Update the energy distance between the EMA generator's samples and the real x."""
        x, y = self.prepare(batch)
        self.metrics["distance"](self.ema["x"](y, self.noise(len(y), NOISE_SIZE)), x)
