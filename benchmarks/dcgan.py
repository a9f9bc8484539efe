"""DCGAN-style networks for 64×64 RGB images, used in the speed comparisons."""

from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTHS = (64, 128, 256, 512)
_FEATURE_COUNT = 4 * 4 * WIDTHS[-1]


def build_encoder(batch_norm: bool) -> nn.Sequential:
    """Build a convolutional encoder from (N, 3, 64, 64) images to (N, 8192) features.

    Args:
        batch_norm: Whether to add batch normalisation after each convolution except the first.
    """
    layers = nn.Sequential()
    for in_channels, out_channels in pairwise((3, *WIDTHS)):
        is_normalised = batch_norm and in_channels > 3
        layers.append(nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=not is_normalised))
        if is_normalised:
            layers.append(nn.BatchNorm2d(out_channels))
        layers.append(nn.LeakyReLU(0.2, inplace=True))
    return layers.append(nn.Flatten())


class Predictor(nn.Sequential):
    """Attribute classifier from (N, 3, 64, 64) images to (N, outputs) logits.

    Args:
        outputs: The number of attributes.
    """

    def __init__(self, outputs: int = 40) -> None:
        super().__init__(build_encoder(batch_norm=True), nn.Linear(_FEATURE_COUNT, outputs))


class Generator(nn.Module):
    """Image generator built from transposed convolutions.

    Args:
        inputs: The number of attributes plus the noise size.
    """

    def __init__(self, inputs: int = 40 + 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, _FEATURE_COUNT))
        self.layers.append(nn.Unflatten(1, (WIDTHS[-1], 4, 4)))
        for in_channels, out_channels in pairwise((*reversed(WIDTHS), 3)):
            self.layers.extend([nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True)])
            self.layers.append(
                nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=out_channels == 3)
            )

    def forward(self, *inputs: Tensor) -> Tensor:
        """Map the concatenation of (N, ·) `inputs` to (N, 3, 64, 64) images in [-1, 1]."""
        return self.layers(torch.cat(inputs, 1)).tanh()


class Discriminator(nn.Module):
    """Pair discriminator with one hidden layer over concatenated image features and attributes.

    Args:
        attributes: The number of attributes.
        outputs: The number of logits.
    """

    def __init__(self, attributes: int = 40, outputs: int = 2) -> None:
        super().__init__()
        self.encoder = build_encoder(batch_norm=False)
        self.head = nn.Sequential(nn.Linear(_FEATURE_COUNT + attributes, 128), nn.LeakyReLU(0.2))
        self.head.append(nn.Linear(128, outputs))

    def encode(self, x: Tensor) -> Tensor:
        """Map (N, 3, 64, 64) images `x` to (N, 8192) features."""
        return self.encoder(x)

    def score(self, features: Tensor, y: Tensor) -> Tensor:
        """Map (N, 8192) `features` and (N, attributes) `y` to (N, outputs) logits."""
        return self.head(torch.cat([features, y.to(features.dtype)], 1))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Map (N, 3, 64, 64) images `x` and (N, attributes) `y` to (N, outputs) logits."""
        return self.score(self.encode(x), y)
