"""Train Δ-GAN on waveforms with custom networks, a custom Dataset and a stock Trainer."""

import torch
from lightning import Trainer, seed_everything
from torch import Tensor, nn
from torch.utils.data import Dataset

from gan_zoo import DeltaGAN, Optimizer
from gan_zoo.datamodules import PairedDataModule

WAVEFORM_LENGTH = 32
NOISE_SIZE = 4
CLASS_COUNT = 3


class WaveformDataset(Dataset):
    """Sine waves of random phase, labelled by frequency.

    Args:
        sample_count: The number of waveforms.
    """

    classes = ("slow", "medium", "fast")

    def __init__(self, sample_count: int) -> None:
        self.phases = 2 * torch.pi * torch.rand(sample_count)

    def __len__(self) -> int:
        return len(self.phases)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        label = index % CLASS_COUNT
        angles = torch.linspace(0, 2 * torch.pi, WAVEFORM_LENGTH) * (1 + 2 * label)
        return torch.sin(angles + self.phases[index]), label


class ConcatMLP(nn.Module):
    """MLP with one hidden layer over the concatenation of its inputs.

    Args:
        in_features: The total size of the inputs.
        out_features: The size of the output.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(in_features, 64), nn.GELU(), nn.Linear(64, out_features)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        """Concatenate `inputs` to (N, in_features), and map them to (N, out_features)."""
        return self.layers(torch.cat(inputs, 1))


if __name__ == "__main__":
    seed_everything(0)
    datamodule = PairedDataModule(WaveformDataset(900), paired=30, batch_size=16)
    model = DeltaGAN(
        datamodule.x_domain,
        datamodule.y_domain,
        # G(y, noise), where y is one-hot.
        generator_x=ConcatMLP(CLASS_COUNT + NOISE_SIZE, WAVEFORM_LENGTH),
        # G(x), which returns class logits.
        generator_y=ConcatMLP(WAVEFORM_LENGTH, CLASS_COUNT),
        # D(x, y), which returns one logit for D1 and one for D2.
        discriminator=ConcatMLP(WAVEFORM_LENGTH + CLASS_COUNT, 2),
        noise_x=NOISE_SIZE,
        supervised_y=1.0,
        adversarial_y=0.01,
        generator_optimizer=Optimizer(lr=0.005),
    )
    trainer = Trainer(max_steps=200)
    trainer.fit(model, datamodule)
    print(f"Accuracy: {trainer.callback_metrics['val/accuracy']:.2f}")
