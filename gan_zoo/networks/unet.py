"""The default image-to-image generator."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from gan_zoo.domains import Domain
from gan_zoo.networks.conv import (
    MAX_WIDTH_MULTIPLIER,
    build_activated_layer,
    require_image,
    resize_images,
)


class UNet(nn.Module):
    """The `unet` generator: downsamples to about 4 pixels, then upsamples with skip connections.

    Args:
        source: Input domain, which must be an `Image`. Inputs are resized to the size of `target`.
        target: Output domain, which must be an `Image`.
        noise: Length of the noise vector, which is concatenated at the bottleneck; 0 for none.
        width: Number of channels in the first stage.
        batch_norm: Whether BatchNorm follows each hidden convolution.
    """

    def __init__(
        self, source: Domain, target: Domain, noise: int, width: int = 32, batch_norm: bool = True
    ) -> None:
        super().__init__()
        source = require_image(source, "The unet network's inputs")
        self.target_domain = require_image(target, "The unet network's outputs")
        stage_count = max(1, min(self.target_domain.shape[1:]).bit_length() - 3)
        widths = [width * min(2**stage, MAX_WIDTH_MULTIPLIER) for stage in range(stage_count)]
        self.down = nn.ModuleList()
        for in_channels, out_channels in pairwise([source.channels, *widths]):
            downsample = nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1)
            self.down.append(nn.Sequential(*build_activated_layer(downsample, batch_norm)))
        self.up = nn.ModuleList()
        in_channels = widths[-1] + noise
        for out_channels in reversed(widths[:-1]):
            upsample = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
            self.up.append(nn.Sequential(*build_activated_layer(upsample, batch_norm)))
            in_channels = 2 * out_channels
        self.last = nn.ConvTranspose2d(in_channels, self.target_domain.channels, 4, 2, 1)

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map (N, *source.shape) `images` and optional (N, noise) `noise` to (N, *target.shape)."""
        output_size = self.target_domain.shape[1:]
        hidden = resize_images(images, output_size)
        skips = []
        for layer in self.down:
            hidden = layer(hidden)
            skips.append(hidden)
        if noise is not None:
            hidden = torch.cat([hidden, tile_vectors(noise, hidden)], 1)
        for layer, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            hidden = torch.cat([resize_images(layer(hidden), skip.shape[2:]), skip], 1)
        return resize_images(self.last(hidden), output_size).tanh()


def tile_vectors(vectors: Tensor, feature_maps: Tensor) -> Tensor:
    """Broadcast (N, D) `vectors` to (N, D, H, W), with the size and dtype of `feature_maps`."""
    return vectors[:, :, None, None].expand(-1, -1, *feature_maps.shape[2:]).to(feature_maps.dtype)
