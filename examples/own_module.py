"""Train a plain LightningModule, which is not a GAN, from a gan-zoo datamodule."""

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn import functional as F

from gan_zoo.batches import PairedBatch
from gan_zoo.datamodules import LabelledDataModule


class LinearClassifier(LightningModule):
    """Multinomial logistic regression on pixels.

    Args:
        in_features: The number of values in an image, C × H × W.
        class_count: The number of classes.
    """

    def __init__(self, in_features: int, class_count: int) -> None:
        super().__init__()
        self.layer = nn.Linear(in_features, class_count)

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, C, H, W) uint8 `images` to (N, class_count) logits."""
        return self.layer(images.flatten(1) / 255)

    def training_step(self, batch: PairedBatch) -> Tensor:
        """Return the cross-entropy on the labelled pairs of `batch`."""
        return F.cross_entropy(self(batch.x), batch.y)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        """Log the accuracy on `batch`."""
        images, labels = batch
        if len(images):  # On several devices, a rank's last batch may be empty.
            self.log("accuracy", (self(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return Adam over all parameters."""
        return torch.optim.Adam(self.parameters(), lr=0.003)


if __name__ == "__main__":
    datamodule = LabelledDataModule("fashion_sample", paired=500)
    trainer = Trainer(max_epochs=2)
    trainer.fit(LinearClassifier(datamodule.x_domain.size, datamodule.y_domain.size), datamodule)
    print(f"Accuracy: {trainer.callback_metrics['accuracy']:.2f}")
