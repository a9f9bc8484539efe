"""Baseline training loops that implement the papers directly, in plain PyTorch and fp32.

The caller supplies the networks. The loops share no other code with gan-zoo's training step.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import PIL.Image
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

VENN_NOISE_SIZE = 128
_REGION_BATCH_SIZE = 16


def _compute_real_loss(logits: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, torch.ones_like(logits))


def _compute_fake_loss(logits: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits))


def _apply_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def cycle_batches(
    dataset: Dataset, batch_size: int, device: torch.device
) -> Iterator[list[Tensor]]:
    """Yield shuffled batches of `batch_size` items of `dataset` on `device`, indefinitely.

    With a GPU, four workers decode. On a CPU, workers would compete with the networks for cores.
    """
    worker_count = 4 if device.type == "cuda" else 0
    loader = DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=worker_count > 0,
    )
    while True:
        for batch in loader:
            yield [tensor.to(device, non_blocking=True) for tensor in batch]


class FaceDataset(Dataset):
    """(3, 64, 64) images in [-1, 1], decoded on each access, with their attributes.

    Args:
        paths: The image files.
        attributes: (images, attributes) binary labels.
    """

    def __init__(self, paths: Sequence[Path], attributes: Tensor) -> None:
        self.paths = paths
        self.attributes = attributes.float()
        self.transform = transforms.Compose(
            [
                transforms.Resize(64),
                transforms.CenterCrop(64),
                transforms.ToTensor(),
                transforms.Normalize(0.5, 0.5),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = PIL.Image.open(self.paths[index]).convert("RGB")
        return self.transform(image), self.attributes[index]


class DigitDataset(Dataset):
    """Greyscale images in [-1, 1], converted through Pillow as in torchvision's MNIST.

    Args:
        pixels: (N, 1, H, W) uint8 images.
    """

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels
        self.transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> tuple[Tensor]:
        return (self.transform(PIL.Image.fromarray(self.pixels[index, 0].numpy())),)


def train_venn_gan(
    generator: nn.Module,
    discriminators: nn.ModuleList,
    classifier: nn.Module,
    set_loaders: Sequence[Iterator[Any]],
    membership: Tensor,
) -> Iterator[tuple[nn.Module, nn.Module]]:
    """Train a Venn GAN with the authors' hyperparameters and 16 fakes per region.

    Args:
        generator: Called as `G(one_hot_region, noise)`.
        discriminators: One discriminator for each set.
        classifier: The region classifier.
        set_loaders: For each set, an iterator of batches that hold one image tensor.
        membership: (sets, regions), nonzero where the set contains the region.

    Yields:
        The generator and its EMA, after each step.
    """
    device = next(generator.parameters()).device
    region_count = membership.shape[1]
    discriminator_optimizer = torch.optim.Adam(
        [*discriminators.parameters(), *classifier.parameters()], lr=2e-4, betas=(0.0, 0.9)
    )
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.0, 0.9))
    ema = AveragedModel(generator, multi_avg_fn=get_ema_multi_avg_fn(0.999))
    regions = torch.arange(region_count, device=device).repeat_interleave(_REGION_BATCH_SIZE)
    indices_by_set = [row.to(device)[regions].nonzero()[:, 0] for row in membership]

    def generate_fakes() -> Tensor:
        noise = torch.randn(_REGION_BATCH_SIZE, VENN_NOISE_SIZE, device=device)
        return generator(F.one_hot(regions).float(), noise.repeat(region_count, 1))

    for batches in zip(*set_loaders, strict=True):
        with torch.no_grad():
            fakes = generate_fakes()
        loss = 0.1 * F.cross_entropy(classifier(fakes), regions)
        for discriminator, (x,), indices in zip(
            discriminators, batches, indices_by_set, strict=True
        ):
            logits = discriminator(x.requires_grad_())
            (gradient,) = torch.autograd.grad(logits.sum(), x, create_graph=True)
            loss = (
                loss
                + _compute_real_loss(logits)
                + _compute_fake_loss(discriminator(fakes[indices]))
                + gradient.flatten(1).norm(dim=1).mean()
            )
        _apply_step(discriminator_optimizer, loss)

        fakes = generate_fakes()
        loss = sum(
            _compute_real_loss(discriminator(fakes[indices]))
            for discriminator, indices in zip(discriminators, indices_by_set, strict=True)
        )
        _apply_step(generator_optimizer, loss + 0.1 * F.cross_entropy(classifier(fakes), regions))
        ema.update_parameters(generator)
        yield generator, ema


def train_delta_gan(
    networks: nn.ModuleDict,
    paired_loader: Iterator[Any],
    unpaired_loader: Iterator[Any],
    noise_size: int,
) -> Iterator[None]:
    """Train a Δ-GAN by the paper's Algorithm 1, with new fakes for each update.

    Args:
        networks: The generators `x` and `y`, and the discriminators `d1` and `d2`.
        paired_loader: An iterator of (images, attributes) batches.
        unpaired_loader: A second such iterator, whose attributes are ignored.
        noise_size: The size of the image generator's noise.

    Yields:
        None, after each step.
    """
    generator_x = networks["x"]
    generator_y = networks["y"]
    d1 = networks["d1"]
    d2 = networks["d2"]
    discriminator_optimizer = torch.optim.Adam(
        [*d1.parameters(), *d2.parameters()], lr=2e-4, betas=(0.5, 0.999)
    )
    generator_optimizer = torch.optim.Adam(
        [*generator_x.parameters(), *generator_y.parameters()], lr=2e-4, betas=(0.5, 0.999)
    )

    def generate_fakes(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn(len(y), noise_size, device=y.device)
        return generator_x(y, noise), generator_y(x).sigmoid()

    for (x, y), (unpaired_x, _) in zip(paired_loader, unpaired_loader, strict=True):
        unpaired_y = y[torch.randperm(len(y))]
        with torch.no_grad():
            fake_x, fake_y = generate_fakes(unpaired_x, unpaired_y)
        _apply_step(
            discriminator_optimizer,
            _compute_real_loss(d1(x, y))
            + _compute_fake_loss(d1(fake_x, unpaired_y))
            + _compute_fake_loss(d1(unpaired_x, fake_y))
            + _compute_real_loss(d2(fake_x, unpaired_y))
            + _compute_fake_loss(d2(unpaired_x, fake_y)),
        )

        fake_x, fake_y = generate_fakes(unpaired_x, unpaired_y)
        _apply_step(
            generator_optimizer,
            _compute_real_loss(d1(fake_x, unpaired_y))
            + _compute_fake_loss(d2(fake_x, unpaired_y))
            + _compute_real_loss(d1(unpaired_x, fake_y))
            + _compute_real_loss(d2(unpaired_x, fake_y)),
        )
        yield
