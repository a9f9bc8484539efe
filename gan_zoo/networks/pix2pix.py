"""The U-Net and patch discriminator of Isola et al. (2017), which Δ-GAN used for edges2shoes."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from gan_zoo.domains import Domain
from gan_zoo.errors import require
from gan_zoo.networks.conv import (
    MAX_WIDTH_MULTIPLIER,
    build_activated_layer,
    require_image,
    resize_images,
)
from gan_zoo.networks.unet import tile_vectors


def _initialise_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02)


class Generator(nn.Module):
    """The `pix2pix` generator: a U-Net that downsamples the shorter side to one pixel.

    Args:
        source: Input domain, which must be an `Image`.
        target: Output domain, which must be an `Image`.
        noise: Length of the noise vector, which is concatenated at the bottleneck; 0 for none.
        width: Number of channels in the first stage.
        dropout: Dropout probability in the first three upsampling stages.

    Raises:
        InputError: If a side of `target` is not a multiple of the total downsampling factor.
    """

    def __init__(
        self, source: Domain, target: Domain, noise: int, width: int = 64, dropout: float = 0.5
    ) -> None:
        super().__init__()
        source = require_image(source, "The pix2pix network's inputs")
        self.target_domain = require_image(target, "The pix2pix network's outputs")
        size = self.target_domain.shape[1:]
        stage_count = max(2, min(size).bit_length() - 1)
        stride = 2**stage_count
        nearest_size = [max(1, round(length / stride)) * stride for length in size]
        require(
            list(size) == nearest_size,
            f"The pix2pix network requires image sides that are multiples of {stride}, got "
            f"{size[0]}×{size[1]} pixels. The nearest size that works is "
            f"{nearest_size[0]}×{nearest_size[1]}; the unet network accepts any size.",
        )
        widths = [width * min(2**stage, MAX_WIDTH_MULTIPLIER) for stage in range(stage_count)]
        self.down = nn.ModuleList()
        for stage, (in_channels, out_channels) in enumerate(pairwise([source.channels, *widths])):
            downsample = nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1)
            batch_norm = 0 < stage < stage_count - 1
            self.down.append(nn.Sequential(*build_activated_layer(downsample, batch_norm)))
        self.up = nn.ModuleList()
        in_channels = widths[-1] + noise
        for stage, out_channels in enumerate(reversed(widths[:-1])):
            self.up.append(
                nn.Sequential(
                    nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False),
                    nn.BatchNorm2d(out_channels),
                    nn.Dropout(dropout if stage < 3 else 0.0),
                )
            )
            in_channels = 2 * out_channels
        self.last = nn.ConvTranspose2d(in_channels, self.target_domain.channels, 4, 2, 1)
        _initialise_weights(self)

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map (N, *source.shape) `images` and optional (N, noise) `noise` to (N, *target.shape)."""
        hidden = resize_images(images, self.target_domain.shape[1:])
        skips = []
        for layer in self.down:
            hidden = layer(hidden)
            skips.append(hidden)
        hidden = hidden.relu()
        if noise is not None:
            hidden = torch.cat([hidden, tile_vectors(noise, hidden)], 1)
        for layer, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            hidden = torch.cat([layer(hidden), skip], 1).relu()
        return self.last(hidden).tanh()


class Discriminator(nn.Module):
    """The `patch` discriminator: scores each patch of its channel-concatenated input images.

    Args:
        domains: Domain of each input, in argument order. Each must be an `Image`.
        outputs: Number of logits per patch.
        width: Number of channels in the first stage.
        depth: Number of stride-2 stages. With 3, the receptive field is 70×70 pixels.
        batch_norm: Whether BatchNorm follows each hidden convolution except the first.

    Raises:
        InputError: If a side of the first domain is shorter than 3·2^depth pixels.
    """

    def __init__(
        self,
        domains: tuple[Domain, ...],
        outputs: int,
        width: int = 64,
        depth: int = 3,
        batch_norm: bool = True,
    ) -> None:
        super().__init__()
        image_domains = [
            require_image(domain, "The patch discriminator's inputs") for domain in domains
        ]
        _, rows, columns = image_domains[0].shape
        min_size = 3 * 2**depth
        require(
            min(rows, columns) >= min_size,
            f"The patch discriminator with depth={depth} requires at least {min_size}×{min_size} "
            f"pixels, got {rows}×{columns}.",
        )
        image_channels = sum(domain.channels for domain in image_domains)
        widths = [width * min(2**stage, MAX_WIDTH_MULTIPLIER) for stage in range(depth + 1)]
        self.layers = nn.Sequential()
        for stage, (in_channels, out_channels) in enumerate(pairwise([image_channels, *widths])):
            stride = 2 if stage < depth else 1
            layer = nn.Conv2d(in_channels, out_channels, 4, stride=stride, padding=1)
            self.layers.extend(build_activated_layer(layer, batch_norm and stage > 0))
        self.layers.append(nn.Conv2d(widths[-1], outputs, 4, padding=1))
        _initialise_weights(self)

    def forward(self, images: Tensor, *other_images: Tensor) -> Tensor:
        """Return (N, outputs, H', W') logits. `other_images` are resized to match `images`."""
        resized = [resize_images(batch, images.shape[2:]) for batch in other_images]
        return self.layers(torch.cat([images, *resized], 1))
