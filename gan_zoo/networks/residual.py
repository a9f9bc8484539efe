"""A fast-converging residual classifier, based on Page's ResNet-9 and Jordan's airbench."""

from torch import Tensor, nn

from gan_zoo.domains import Domain, Image
from gan_zoo.errors import InputError, require
from gan_zoo.networks.conv import MAX_WIDTH_MULTIPLIER, require_image
from gan_zoo.networks.mlp import concatenate_flattened

_MAX_POOL_SCALE = 0.2  # Scales max-pooled features to about the magnitude of average-pooled ones.


def _build_norm_and_activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


class _ResidualBlock(nn.Sequential):
    def forward(self, feature_maps: Tensor) -> Tensor:
        """Add the layers' output to the (N, C, H, W) input `feature_maps`."""
        return feature_maps + super().forward(feature_maps)


class Classifier(nn.Module):
    """The `residual` network: max-pools to about 4 pixels, with a residual block per stage.

    Args:
        source: Input domain, which must be an `Image` of at least 2×2 pixels.
        target: Output domain, which must not be an `Image`.
        noise: Length of the noise vector, which is concatenated to the features; 0 for none.
        width: Number of channels in the first stage.
        depth: Number of convolutions in each residual block; 0 for no blocks.
        dropout: Dropout probability before the output layer.
        strided: Whether the first stage downsamples with a stride instead of max pooling, which is
            cheaper but loses fine detail.
        peaks: Whether to use global max pooling instead of global average pooling.
        mirror: Whether evaluation mode averages the outputs for an image and its horizontal flip.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        noise: int,
        width: int = 48,
        depth: int = 1,
        dropout: float = 0.0,
        strided: bool = False,
        peaks: bool = False,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        in_channels, rows, columns = require_image(source, "The residual network's inputs").shape
        if isinstance(target, Image):
            raise InputError(f"The residual network cannot output images, got {target}. Use unet.")
        require(
            min(rows, columns) > 1,
            f"The residual network requires at least 2×2 pixels, got {rows}×{columns}.",
        )
        self.peaks = peaks
        self.mirror = mirror
        self.layers = nn.Sequential()
        stage_count = max(1, (min(rows, columns) // 5).bit_length())
        for stage in range(stage_count):
            out_channels = width * min(2**stage, MAX_WIDTH_MULTIPLIER)
            if stage == 0 and strided:
                self.layers.append(nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False))
            else:
                self.layers.append(nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False))
                self.layers.append(nn.MaxPool2d(2))
            self.layers.extend(_build_norm_and_activation(out_channels))
            if depth:
                block = _ResidualBlock()
                for _ in range(depth):
                    block.append(nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False))
                    block.extend(_build_norm_and_activation(out_channels))
                self.layers.append(block)
            in_channels = out_channels
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(in_channels + noise, target.size)

    def forward(self, images: Tensor, *noise: Tensor) -> Tensor:
        """Map (N, C, H, W) `images` and optional (N, noise) `noise` to (N, target.size)."""
        features = self._extract_features(images)
        if self.mirror and not self.training:
            features = (features + self._extract_features(images.flip(3))) / 2
        return self.head(concatenate_flattened(self.dropout(features), *noise))

    def _extract_features(self, images: Tensor) -> Tensor:
        feature_maps = self.layers(images)
        if self.peaks:
            return _MAX_POOL_SCALE * feature_maps.amax((2, 3))
        return feature_maps.mean((2, 3))
