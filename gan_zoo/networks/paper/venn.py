"""The networks that Venn GAN's authors used, for vectors and for 28, 32 and 64-pixel images."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gan_zoo.domains import Domain, Image
from gan_zoo.errors import require
from gan_zoo.networks.mlp import build_perceptron


def _require_supported_size(image: Image) -> int:
    """Return the side length of `image`, which must be square and 28, 32 or 64 pixels wide."""
    require(
        image.height == image.width and image.width in (28, 32, 64),
        "The venn_paper networks require square images of 28, 32 or 64 pixels, got "
        f"{image.height}×{image.width}.",
    )
    return image.width


def _build_activation() -> nn.Module:
    return nn.LeakyReLU(0.2)


def _build_average_pool() -> nn.Module:
    return nn.AvgPool2d(3, stride=2, padding=1, count_include_pad=False)


def _build_conv(in_channels: int, out_channels: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)


def _initialise_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class RegionAffine(nn.Module):
    """Learned scale and shift per region and channel. This is the paper's only conditioning.

    Args:
        region_count: Length of the one-hot condition.
        channels: Number of channels to transform.
    """

    def __init__(self, region_count: int, channels: int) -> None:
        super().__init__()
        # Stored as an offset from 1, so that bf16 does not round small values away.
        self.scale = nn.Parameter(torch.zeros(region_count, channels))
        self.shift = nn.Parameter(torch.zeros(region_count, channels))

    def forward(self, hidden: Tensor, region: Tensor) -> Tensor:
        """Scale and shift (N, channels, ...) `hidden` by one-hot (N, region_count) `region`."""
        broadcast_shape = tuple(hidden.shape[:2]) + (1,) * (hidden.ndim - 2)
        scale = (region @ self.scale).view(broadcast_shape)
        shift = (region @ self.shift).view(broadcast_shape)
        return hidden + torch.addcmul(shift, hidden, scale)


class ResidualBlock(nn.Module):
    """Pre-activation residual block of two 3×3 convolutions.

    Args:
        in_channels: Number of input channels.
        hidden_channels: Number of channels between the convolutions.
        out_channels: Number of output channels. If it differs from `in_channels`, the skip
            connection is a 1×1 convolution.
    """

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _build_activation(),
            _build_conv(in_channels, hidden_channels),
            _build_activation(),
            _build_conv(hidden_channels, out_channels),
        )
        self.skip = (
            nn.Identity()
            if in_channels == out_channels
            else nn.Conv2d(in_channels, out_channels, 1)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        """Map (N, in_channels, H, W) `hidden` to (N, out_channels, H, W)."""
        return self.skip(hidden) + self.branch(hidden)


class Generator(nn.Module):
    """The `venn_paper` generator. For 64×64 images, it is the paper's ResNet for CelebA.

    Args:
        source: Domain of the one-hot region condition.
        target: Output domain. An `Image` must be square, with 28, 32 or 64 pixels per side.
        noise: Length of the noise vector, which must be positive.
        width: Base channel count. Hidden layers have up to 8·`width` channels.
    """

    def __init__(self, source: Domain, target: Domain, noise: int, width: int = 64) -> None:
        super().__init__()
        require(noise > 0, f"The venn_paper generator requires a positive noise size, got {noise}.")
        self.region_count = source.size
        self.has_unit_norm_noise = False
        self.layers = nn.ModuleList()
        if isinstance(target, Image):
            image_size = _require_supported_size(target)
            if image_size == 64:
                self.has_unit_norm_noise = True
                out_channels = self._append_residual_stages(noise, width)
            else:
                out_channels = self._append_conv_stages(noise, width, image_size)
            self.layers.extend([_build_conv(out_channels, target.channels), nn.Tanh()])
        else:
            hidden_size = 4 * width
            for in_features in (noise, hidden_size, hidden_size):
                self._append_conditioned_block(hidden_size, nn.Linear(in_features, hidden_size))
            self.layers.append(nn.Linear(hidden_size, target.size))
        _initialise_weights(self)

    def _append_conditioned_block(self, out_channels: int, *layers: nn.Module) -> None:
        self.layers.extend(layers)
        self.layers.extend([RegionAffine(self.region_count, out_channels), _build_activation()])

    def _append_conv_stages(self, noise_size: int, width: int, image_size: int) -> int:
        """Append the hidden layers for 28 or 32 pixels, and return their output channel count."""
        stem_channels = (4 if image_size == 28 else 8) * width
        self._append_conditioned_block(
            stem_channels,
            nn.Linear(noise_size, stem_channels * 16),
            nn.Unflatten(1, (stem_channels, 4, 4)),
        )
        widths = [stem_channels // divisor for divisor in (1, 2, 4, 8)]
        for stage, (in_channels, out_channels) in enumerate(pairwise(widths)):
            if image_size == 28 and stage == 0:  # From 4×4 to 7×7 pixels.
                self._append_conditioned_block(
                    out_channels, nn.Conv2d(in_channels, out_channels, 4, padding=3, bias=False)
                )
            else:
                self._append_conditioned_block(
                    out_channels,
                    nn.Upsample(scale_factor=2),
                    _build_conv(in_channels, out_channels, bias=False),
                )
        return widths[-1]

    def _append_residual_stages(self, noise_size: int, width: int) -> int:
        """Append the hidden layers for 64 pixels, and return their output channel count."""
        widths = [width * multiplier for multiplier in (8, 8, 8, 4, 2)]
        self.layers.append(nn.Linear(noise_size, widths[0] * 16))
        self.layers.append(nn.Unflatten(1, (widths[0], 4, 4)))
        self.layers.append(RegionAffine(self.region_count, widths[0]))
        for in_channels, out_channels in pairwise(widths):
            self.layers.append(ResidualBlock(in_channels, out_channels, out_channels))
            self.layers.append(nn.Upsample(scale_factor=2))
            self.layers.append(RegionAffine(self.region_count, out_channels))
        self.layers.extend([ResidualBlock(widths[-1], width, width), _build_activation()])
        self.layers.append(RegionAffine(self.region_count, width))
        return width

    def forward(self, region: Tensor, noise: Tensor) -> Tensor:
        """Map one-hot (N, source.size) `region` and (N, noise) `noise` to (N, *target.shape)."""
        hidden = F.normalize(noise) if self.has_unit_norm_noise else noise
        for layer in self.layers:
            hidden = layer(hidden, region) if isinstance(layer, RegionAffine) else layer(hidden)
        return hidden


class Discriminator(nn.Sequential):
    """The `venn_paper` discriminator. With one output per region, it is the region classifier.

    Args:
        domains: Exactly one domain. An `Image` must be square, with 28, 32 or 64 pixels per side.
        outputs: Number of logits per sample.
        width: Base channel count. Hidden layers have up to 8·`width` channels.
    """

    def __init__(self, domains: tuple[Domain, ...], outputs: int, width: int = 64) -> None:
        super().__init__()
        require(
            len(domains) == 1,
            f"The venn_paper discriminator requires exactly 1 domain, got {len(domains)}.",
        )
        (domain,) = domains
        if not isinstance(domain, Image):
            self.extend(build_perceptron(domain.size, outputs, 4 * width, depth=3, slope=0.2))
        elif (image_size := _require_supported_size(domain)) == 28:
            widths = [domain.channels, width, 2 * width, 4 * width]
            for in_channels, out_channels in pairwise(widths):
                self.append(nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1))
                self.append(_build_activation())
            self.extend([nn.Conv2d(4 * width, outputs, 3), nn.Flatten()])
        else:
            if image_size == 32:
                self._append_conv_stages(domain.channels, width)
            else:
                self._append_residual_stages(domain.channels, width)
            self.extend([nn.Conv2d(8 * width, outputs, 4), nn.Flatten()])
        _initialise_weights(self)

    def _append_conv_stages(self, in_channels: int, width: int) -> None:
        for hidden_channels in (width, 2 * width, 4 * width):
            out_channels = 2 * hidden_channels
            self.extend([_build_conv(in_channels, hidden_channels), _build_activation()])
            self.append(_build_conv(hidden_channels, out_channels))
            self.extend([_build_average_pool(), _build_activation()])
            in_channels = out_channels

    def _append_residual_stages(self, image_channels: int, width: int) -> None:
        self.append(_build_conv(image_channels, width))
        for in_channels, out_channels in pairwise([width, width, 2 * width, 4 * width, 8 * width]):
            self.append(ResidualBlock(in_channels, in_channels, out_channels))
            self.append(_build_average_pool())
        self.extend([ResidualBlock(8 * width, 8 * width, 8 * width), _build_activation()])
