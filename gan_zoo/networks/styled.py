"""Networks for one-to-many image translation with few paired examples."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gan_zoo.domains import Domain
from gan_zoo.errors import require
from gan_zoo.networks.conv import build_activated_layer, require_image, resize_images

_MAX_WIDTH_MULTIPLIER = 4
_STYLE_HIDDEN_SIZE = 64


class Generator(nn.Module):
    """The `styled` generator: a U-Net whose noise scales and shifts every upsampling stage.

    A U-Net ignores noise that enters only at the bottleneck, because the skip connections bypass
    it. Upsampling is bilinear, which avoids a transposed convolution's checkerboard artefacts.

    Args:
        source: Input domain, which must be an `Image`.
        target: Output domain, which must be an `Image`.
        noise: Length of the noise vector; 0 for none.
        width: Number of channels in the first stage.
    """

    def __init__(self, source: Domain, target: Domain, noise: int, width: int = 16) -> None:
        super().__init__()
        source = require_image(source, "The styled network's inputs")
        self.target_domain = require_image(target, "The styled network's outputs")
        stage_count = max(1, min(self.target_domain.shape[1:]).bit_length() - 3)
        widths = [width * min(2**stage, _MAX_WIDTH_MULTIPLIER) for stage in range(stage_count)]
        self.down = nn.ModuleList()
        for in_channels, out_channels in pairwise([source.channels, *widths]):
            downsample = nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1)
            self.down.append(nn.Sequential(*build_activated_layer(downsample, batch_norm=True)))
        output_widths = [*reversed(widths[:-1]), width]
        input_widths = [widths[-1]] + [2 * channels for channels in output_widths[:-1]]
        self.up = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
            for in_channels, out_channels in zip(input_widths, output_widths, strict=True)
        )
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, output_widths))
        self.first = nn.Conv2d(source.channels, width, 3, padding=1)
        self.last = nn.Conv2d(width, self.target_domain.channels, 3, padding=1)
        self.style_sizes = [2 * channels for channels in output_widths]
        if noise:
            self.styles = nn.Sequential(
                nn.Linear(noise, _STYLE_HIDDEN_SIZE),
                nn.LeakyReLU(0.2),
                nn.Linear(_STYLE_HIDDEN_SIZE, sum(self.style_sizes)),
            )

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map (N, *source.shape) `images` and optional (N, noise) `noise` to (N, *target.shape)."""
        skips = [resize_images(images, self.target_domain.shape[1:])]
        for layer in self.down:
            skips.append(layer(skips[-1]))
        hidden = skips.pop()
        styles = () if noise is None else self.styles(noise).split(self.style_sizes, 1)
        for stage, (layer, norm) in enumerate(zip(self.up, self.norms, strict=True)):
            skip = skips.pop()
            hidden = norm(F.interpolate(layer(hidden), skip.shape[2:], mode="bilinear"))
            if not skips:
                hidden = hidden + self.first(skip)
            if styles:
                scale, shift = styles[stage][:, :, None, None].chunk(2, 1)
                hidden = torch.addcmul(shift, hidden, 1 + scale)
            hidden = F.leaky_relu(hidden, 0.2)
            if skips:
                hidden = torch.cat([hidden, skip], 1)
        return self.last(hidden).tanh()


def _build_patch_network(image_channels: int, width: int, output_count: int) -> nn.Sequential:
    layers = nn.Sequential()
    for in_channels, out_channels in pairwise([image_channels, width, 2 * width, 4 * width]):
        downsample = nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1)
        layers.extend(build_activated_layer(downsample, batch_norm=False))
    return layers.append(nn.Conv2d(4 * width, output_count, 3, padding=1))


class Discriminator(nn.Module):
    """The `unary` discriminator: patch logits for the pair, and as many for each selected image.

    With only the pair as input, D1 can memorise a few real pairs, and D2 can separate the two
    kinds of fake pair by whichever generated image is worse. With y as the only input, D2 must
    distinguish ỹ from every unpaired y. These are the unary terms of Donahue and Simonyan's
    BigBiGAN (2019), and they do not change the equilibrium.

    Args:
        domains: Domain of each input, in argument order. Each must be an `Image`, and the first
            must have at least 8×8 pixels. Unary networks are added only for two domains.
        outputs: Number of logits per patch.
        width: Number of first-stage channels in a network that scores one image.
        pair_width: Number of first-stage channels in the network that scores the pair.
        x_alone: Whether to add a unary network for x.
        y_alone: Whether to add a unary network for y.
    """

    def __init__(
        self,
        domains: tuple[Domain, ...],
        outputs: int,
        width: int = 16,
        pair_width: int = 8,
        x_alone: bool = False,
        y_alone: bool = True,
    ) -> None:
        super().__init__()
        image_domains = [
            require_image(domain, "The unary discriminator's inputs") for domain in domains
        ]
        _, rows, columns = image_domains[0].shape
        require(
            min(rows, columns) >= 8,
            f"The unary discriminator requires at least 8×8 pixels, got {rows}×{columns}.",
        )
        is_pair = len(image_domains) == 2
        image_channels = sum(domain.channels for domain in image_domains)
        self.pair = _build_patch_network(image_channels, pair_width if is_pair else width, outputs)
        self.unary_indices = [
            index for index, is_enabled in enumerate((x_alone, y_alone)) if is_enabled and is_pair
        ]
        self.alone = nn.ModuleList(
            _build_patch_network(image_domains[index].channels, width, outputs)
            for index in self.unary_indices
        )

    def forward(self, *images: Tensor) -> Tensor:
        """Return each network's (N, outputs, H/8, W/8) logits, concatenated along dimension 2."""
        resized = [resize_images(batch, images[0].shape[2:]) for batch in images]
        unary_logits = [
            network(resized[index])
            for index, network in zip(self.unary_indices, self.alone, strict=True)
        ]
        return torch.cat([self.pair(torch.cat(resized, 1)), *unary_logits], 2)
