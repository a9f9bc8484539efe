"""Convolutional networks whose number of stages adapts to the image size."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gan_zoo.domains import Attributes, Classes, Domain, Image
from gan_zoo.errors import InputError, require
from gan_zoo.networks.mlp import concatenate_flattened

MAX_WIDTH_MULTIPLIER = 8
"""Channel counts double at each downsampling stage, up to this multiple of the first stage's."""

_EMBEDDING_SIZE = 64


def require_image(domain: Domain, description: str) -> Image:
    """Return `domain`, narrowed to `Image`.

    Args:
        domain: Domain to check.
        description: Subject of the error message, such as "The unet network's inputs".

    Raises:
        InputError: If `domain` is not an `Image`.
    """
    if not isinstance(domain, Image):
        raise InputError(f"{description} must be images, got the domain {type(domain).__name__}.")
    return domain


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (N, C, H, W) `images` to `size`, a (height, width) pair, by nearest neighbour."""
    return images if images.shape[2:] == tuple(size) else F.interpolate(images, size=size)


def build_activated_layer(
    layer: nn.Conv2d | nn.ConvTranspose2d, batch_norm: bool
) -> list[nn.Module]:
    """Follow a convolution with an optional BatchNorm and a leaky ReLU.

    Args:
        layer: The convolution. Its bias is removed in place if `batch_norm` is true.
        batch_norm: Whether to insert BatchNorm before the activation.

    Returns:
        The modules in execution order, starting with `layer`.
    """
    if not batch_norm:
        return [layer, nn.LeakyReLU(0.2, inplace=True)]
    layer.bias = None
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.LeakyReLU(0.2, inplace=True)]


class FlattenChannelsLast(nn.Module):
    """Flatten in channels-last memory order, which avoids a transpose in both passes."""

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Flatten (N, C, H, W) `feature_maps` to (N, H·W·C)."""
        return feature_maps.permute(0, 2, 3, 1).flatten(1)


class Encoder(nn.Sequential):
    """Feature extractor that maps (N, C, H, W) images to (N, features) vectors.

    Stride-2 convolutions downsample until the shorter side is at most 4 pixels.

    Args:
        image: Input domain.
        width: Number of channels in the first stage.
        depth: Number of extra 3×3 convolutions per stage.
        features: Length of the output vectors.
        batch_norm: Whether BatchNorm follows each convolution.
        dropout: Dropout probability before the linear layer.
        pool: Whether to apply global average pooling before the linear layer.
    """

    def __init__(
        self,
        image: Image,
        width: int,
        depth: int,
        features: int,
        batch_norm: bool,
        dropout: float,
        pool: bool = False,
    ) -> None:
        super().__init__()
        in_channels, rows, columns = image.shape
        multiplier = 1
        while min(rows, columns) > 4:
            # A 3×3 kernel costs half as much, but in the first layer its uneven overlap causes
            # checkerboard artefacts in the gradient with respect to the image.
            kernel_size = 4 if multiplier == 1 else 3
            out_channels = width * min(multiplier, MAX_WIDTH_MULTIPLIER)
            downsample = nn.Conv2d(in_channels, out_channels, kernel_size, stride=2, padding=1)
            self.extend(build_activated_layer(downsample, batch_norm))
            for _ in range(depth):
                layer = nn.Conv2d(out_channels, out_channels, 3, padding=1)
                self.extend(build_activated_layer(layer, batch_norm))
            rows, columns = ((size + 2 - kernel_size) // 2 + 1 for size in (rows, columns))
            in_channels = out_channels
            multiplier *= 2
        if pool:
            self.append(nn.AdaptiveAvgPool2d(1))
            rows = columns = 1
        self.extend([FlattenChannelsLast(), nn.Dropout(dropout)])
        self.extend([nn.Linear(in_channels * rows * columns, features), nn.LeakyReLU(0.2)])


class Predictor(nn.Module):
    """The `encoder` network: maps images to class logits, attribute logits or vectors.

    Args:
        source: Input domain, which must be an `Image`.
        target: Output domain, which must not be an `Image`.
        noise: Length of the noise vector, which is concatenated to the features; 0 for none.
        width: Number of channels in the first stage.
        depth: Number of extra 3×3 convolutions per stage.
        features: Length of the feature vector before the output layer.
        batch_norm: Whether BatchNorm follows each convolution.
        dropout: Dropout probability after the convolutions.
        pool: Whether to apply global average pooling after the convolutions.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        noise: int,
        width: int = 32,
        depth: int = 0,
        features: int = 256,
        batch_norm: bool = True,
        dropout: float = 0.0,
        pool: bool = False,
    ) -> None:
        super().__init__()
        source = require_image(source, "The encoder network's inputs")
        if isinstance(target, Image):
            raise InputError(f"The encoder network cannot output images, got {target}. Use unet.")
        self.encoder = Encoder(source, width, depth, features, batch_norm, dropout, pool)
        self.head = nn.Linear(features + noise, target.size)

    def forward(self, images: Tensor, *noise: Tensor) -> Tensor:
        """Map (N, C, H, W) `images` and optional (N, noise) `noise` to (N, target.size)."""
        return self.head(concatenate_flattened(self.encoder(images), *noise))


class Decoder(nn.Module):
    """The `decoder` network: maps classes, attributes or vectors, and noise, to images.

    Args:
        source: Domain of the condition.
        target: Output domain, which must be an `Image`.
        noise: Length of the noise vector; 0 for none.
        width: Number of channels in the last hidden layer.
        depth: Number of extra 3×3 convolutions per stage.
        batch_norm: Whether BatchNorm follows each hidden convolution.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        noise: int,
        width: int = 32,
        depth: int = 0,
        batch_norm: bool = True,
    ) -> None:
        super().__init__()
        self.target_domain = require_image(target, "The decoder network's outputs")
        image_channels, rows, columns = self.target_domain.shape
        stage_count = max(1, math.ceil(math.log2(min(rows, columns) / 7)))
        widths = [
            width * min(2**stage, MAX_WIDTH_MULTIPLIER) for stage in reversed(range(stage_count))
        ]
        scale = 2**stage_count
        self.stem_shape = (math.ceil(rows / scale), math.ceil(columns / scale), widths[0])
        self.embed = nn.Linear(source.size, _EMBEDDING_SIZE, bias=False)
        # A class embedding starts with the same scale as the noise. Other conditions start at half
        # of that scale; otherwise the generator takes its diversity from the few training
        # conditions and not from the noise.
        std = 1 if isinstance(source, Classes) else 0.5 / source.size**0.5
        nn.init.normal_(self.embed.weight, std=std)
        self.stem = nn.Linear(_EMBEDDING_SIZE + noise, math.prod(self.stem_shape))
        self.layers = nn.Sequential(nn.LeakyReLU(0.2))
        for stage, (in_channels, out_channels) in enumerate(pairwise([*widths, image_channels])):
            for _ in range(depth):
                layer = nn.Conv2d(in_channels, in_channels, 3, padding=1)
                self.layers.extend(build_activated_layer(layer, batch_norm))
            upsample = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
            if stage < stage_count - 1:
                self.layers.extend(build_activated_layer(upsample, batch_norm))
            else:
                self.layers.extend([upsample, nn.Tanh()])

    def forward(self, condition: Tensor, *noise: Tensor) -> Tensor:
        """Map (N, *source.shape) `condition` and optional (N, noise) `noise` to (N, C, H, W)."""
        hidden = self.stem(concatenate_flattened(self.embed(condition.flatten(1)), *noise))
        images = self.layers(hidden.unflatten(1, self.stem_shape).permute(0, 3, 1, 2))
        return images[:, :, : self.target_domain.height, : self.target_domain.width]


class StackedDiscriminator(nn.Module):
    """Discriminator for one image, or for several concatenated along the channel dimension.

    Args:
        encoder: Feature extractor for the concatenated images.
        features: Length of the encoder's output.
        outputs: Number of logits per sample.
    """

    def __init__(self, encoder: Encoder, features: int, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(features, outputs)

    def forward(self, images: Tensor, *other_images: Tensor) -> Tensor:
        """Return (N, outputs) logits. `other_images` are resized to match (N, C, H, W) `images`."""
        if other_images:
            resized = [resize_images(batch, images.shape[2:]) for batch in other_images]
            images = torch.cat([images, *resized], 1)
        return self.head(self.encoder(images))


class ProjectionDiscriminator(nn.Module):
    """Discriminator that scores (image, y) as w·φ(image) + yᵀVφ(image).

    φ(image) does not depend on y, so one encoder pass can be reused for many values of y.

    Args:
        encoder: The feature extractor φ.
        features: Length of the encoder's output.
        outputs: Number of logits per pair.
        y_domain: Domain of y: classes, attributes or vectors.
    """

    def __init__(self, encoder: Encoder, features: int, outputs: int, y_domain: Domain) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(features, outputs * (y_domain.size + 1))
        self.output_count = outputs
        self.has_attributes = isinstance(y_domain, Attributes)

    def encode(self, images: Tensor) -> Tensor:
        """Map (N, C, H, W) `images` to w·φ and Vφ, concatenated as (N, outputs, 1 + y size)."""
        return self.head(self.encoder(images)).unflatten(1, (self.output_count, -1))

    def score(self, encoded: Tensor, y: Tensor) -> Tensor:
        """Return (N, outputs) logits for `encoded`, the result of `encode`, and (N, y size) `y`."""
        if self.has_attributes:
            y = (2 * y - 1) * 2 / y.shape[1] ** 0.5  # Zero-centred, with norm 2.
        return encoded[..., 0] + (encoded[..., 1:] * y[:, None]).sum(2)

    def forward(self, images: Tensor, y: Tensor) -> Tensor:
        """Return (N, outputs) logits for (N, C, H, W) `images` and (N, y size) `y`."""
        return self.score(self.encode(images), y)


class SwappedPairDiscriminator(nn.Module):
    """Adapter that reverses the argument order of a pair discriminator.

    Args:
        inner: Discriminator that is called as `inner(y, x)`.
    """

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the (N, outputs) logits `inner(y, x)`."""
        return self.inner(y, x)


def build_conv_discriminator(
    domains: tuple[Domain, ...],
    outputs: int,
    width: int = 32,
    depth: int = 0,
    features: int = 256,
    dropout: float = 0.0,
) -> nn.Module:
    """Build the `conv` discriminator. It has no BatchNorm, so each row is scored independently.

    Args:
        domains: Domain of each input, in argument order.
        outputs: Number of logits per row.
        width: Number of channels in the first stage.
        depth: Number of extra 3×3 convolutions per stage.
        features: Length of the feature vector before the output layer.
        dropout: Dropout probability after the convolutions.

    Returns:
        A stacked discriminator if every domain is an `Image`, else a projection discriminator.

    Raises:
        InputError: If no domain is an `Image`.
    """
    image_domains = [domain for domain in domains if isinstance(domain, Image)]
    domain_types = ", ".join(type(domain).__name__ for domain in domains)
    require(
        image_domains,
        f"The conv discriminator requires an image input, got the domains {domain_types}. Use mlp.",
    )
    channels = sum(domain.channels for domain in image_domains)
    stacked_domain = Image(channels, image_domains[0].height, image_domains[0].width)
    encoder = Encoder(stacked_domain, width, depth, features, batch_norm=False, dropout=dropout)
    if len(image_domains) == len(domains):
        return StackedDiscriminator(encoder, features, outputs)
    x_domain, y_domain = domains
    if isinstance(x_domain, Image):
        return ProjectionDiscriminator(encoder, features, outputs, y_domain)
    return SwappedPairDiscriminator(ProjectionDiscriminator(encoder, features, outputs, x_domain))
