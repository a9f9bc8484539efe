"""The 64×64 image–attribute networks that Δ-GAN's authors trained on CelebA and COCO."""

import torch
from torch import Tensor, nn

from gan_zoo.domains import Domain, Image
from gan_zoo.errors import require
from gan_zoo.networks.conv import require_image
from gan_zoo.networks.unet import tile_vectors


def _require_supported_image(domain: Domain, network_name: str) -> Image:
    image = require_image(domain, f"The {network_name} network's x samples")
    require(
        image.shape[1:] == (64, 64),
        f"The {network_name} network requires 64×64 images, got {image.height}×{image.width}.",
    )
    return image


def _build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels))


def _initialise_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)


class BottleneckBlock(nn.Module):
    """Residual block of a 1×1 and two 3×3 convolutions, each followed by BatchNorm.

    Args:
        hidden_channels: Number of channels inside the residual branch.
        channels: Number of input and output channels.
        activation: Activation between the convolutions and after the residual sum.
    """

    def __init__(self, hidden_channels: int, channels: int, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation
        self.branch = nn.Sequential(
            _build_conv_norm(channels, hidden_channels, 1),
            activation,
            _build_conv_norm(hidden_channels, hidden_channels, 3),
            activation,
            _build_conv_norm(hidden_channels, channels, 3),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        """Map (N, channels, H, W) `hidden` to a tensor of the same shape."""
        return self.activation(hidden + self.branch(hidden))


class ResidualEncoder(nn.Sequential):
    """The `delta_residual_encoder` network, Gy: maps images to (N, target.size) attribute logits.

    Args:
        source: Input domain, which must be an `Image` of 64×64 pixels.
        target: Attribute domain.
        noise: Must be 0.
        width: Number of channels in the first layer.
    """

    def __init__(self, source: Domain, target: Domain, noise: int, width: int = 64) -> None:
        require(
            noise == 0, f"The delta_residual_encoder network requires noise size 0, got {noise}."
        )
        source = _require_supported_image(source, "delta_residual_encoder")
        activation = nn.LeakyReLU(0.2)
        super().__init__(
            nn.Conv2d(source.channels, width, 4, stride=2, padding=1),
            activation,
            _build_conv_norm(width, 2 * width, 4, stride=2),
            activation,
            _build_conv_norm(2 * width, 4 * width, 4, stride=2),
            activation,
            _build_conv_norm(4 * width, 8 * width, 4, stride=2),
            BottleneckBlock(2 * width, 8 * width, activation),
            nn.Conv2d(8 * width, target.size, 4),
            nn.Flatten(),
        )
        _initialise_weights(self)


class ResidualDecoder(nn.Module):
    """The `delta_residual_decoder` network, Gx: maps attributes and noise to images.

    Args:
        source: Attribute domain.
        target: Output domain, which must be an `Image` of 64×64 pixels.
        noise: Length of the noise vector, which must be positive.
        width: Number of channels in the last hidden layer.
    """

    def __init__(self, source: Domain, target: Domain, noise: int, width: int = 128) -> None:
        super().__init__()
        require(
            noise > 0,
            f"The delta_residual_decoder network requires a positive noise size, got {noise}.",
        )
        target = _require_supported_image(target, "delta_residual_decoder")
        activation = nn.ReLU()
        upsample = nn.Upsample(scale_factor=2)
        stem_size = 8 * width * 16
        self.embed = nn.Sequential(nn.Linear(source.size, source.size), nn.LeakyReLU(0.2))
        self.layers = nn.Sequential(
            nn.Linear(source.size + noise, stem_size),
            nn.BatchNorm1d(stem_size),
            nn.Unflatten(1, (8 * width, 4, 4)),
            BottleneckBlock(2 * width, 8 * width, activation),
            upsample,
            _build_conv_norm(8 * width, 4 * width, 3),
            BottleneckBlock(width, 4 * width, activation),
            upsample,
            _build_conv_norm(4 * width, 2 * width, 3),
            activation,
            upsample,
            _build_conv_norm(2 * width, width, 3),
            activation,
            upsample,
            nn.Conv2d(width, target.channels, 3, padding=1),
            nn.Tanh(),
        )
        _initialise_weights(self)

    def forward(self, y: Tensor, noise: Tensor) -> Tensor:
        """Map (N, source.size) `y` and normal (N, noise) `noise` to (N, C, 64, 64) images."""
        uniform_noise = torch.erf(noise / 2**0.5)  # The authors' z ~ U(−1, 1).
        return self.layers(torch.cat([self.embed(y), uniform_noise], 1))


class Discriminator(nn.Module):
    """The `delta_paper` discriminator, D1 or D2. It tiles y over the image's 8×8 feature maps.

    Args:
        domains: An `Image` domain of 64×64 pixels, then the attribute domain.
        outputs: Number of logits per pair.
        width: Number of channels in the first layer.
    """

    def __init__(self, domains: tuple[Domain, ...], outputs: int, width: int = 64) -> None:
        super().__init__()
        require(
            len(domains) == 2,
            f"The delta_paper discriminator requires 2 domains (x and y), got {len(domains)}.",
        )
        x_domain, y_domain = domains
        image_channels = _require_supported_image(x_domain, "delta_paper").channels
        self.image = nn.Sequential(
            _build_conv_norm(image_channels, width, 5, stride=2),
            nn.ReLU(),
            _build_conv_norm(width, 2 * width, 5, stride=2),
            nn.ReLU(),
            _build_conv_norm(2 * width, 4 * width, 5, stride=2),
            nn.ReLU(),
        )
        self.pair = nn.Sequential(
            nn.Conv2d(4 * width + y_domain.size, 8 * width, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.BatchNorm2d(8 * width),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(8 * width * 16, outputs),
        )
        _initialise_weights(self)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return (N, outputs) logits for (N, C, 64, 64) `x` and (N, attributes) `y`."""
        hidden = self.image(x)
        return self.pair(torch.cat([hidden, tile_vectors(y, hidden)], 1))
