"""Use a trained generator and classifier as frozen submodules of another LightningModule.

python -m gan_zoo.examples.frozen_teacher runs/delta_demo-*/checkpoints/last.ckpt
"""

import sys

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from gan_zoo import DeltaGAN


class Student(LightningModule):
    """Linear classifier trained only on generated images, with soft labels from the GAN.

    Args:
        checkpoint: The path of a `DeltaGAN` checkpoint whose x is an image and whose y is a class.
    """

    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        gan = DeltaGAN.load_from_checkpoint(checkpoint)
        self.noise_size = gan.noise_sizes["x"]
        self.class_count = gan.domains["y"].size
        # Assign the whole EMA container: it keeps its networks frozen and in evaluation mode.
        self.teacher = gan.ema
        self.layer = nn.Linear(gan.domains["x"].size, self.class_count)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        """Generate an image for each index in `batch`, and return the distillation loss."""
        conditions = F.one_hot(batch[0] % self.class_count, self.class_count).float()
        noise = torch.randn(len(conditions), self.noise_size).to(conditions)
        images = self.teacher["x"](conditions, noise)
        return F.cross_entropy(self.layer(images.flatten(1)), self.teacher["y"](images).softmax(1))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return Adam over the linear layer only."""
        return torch.optim.Adam(self.layer.parameters())


if __name__ == "__main__":
    student = Student(sys.argv[1])
    loader = DataLoader(TensorDataset(torch.arange(1600)), batch_size=32)
    Trainer(max_epochs=1).fit(student, loader)
