"""Train gan-zoo models from plain DataLoaders and from a custom LightningDataModule."""

import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from gan_zoo import DeltaGAN, VennDiagram, VennGAN
from gan_zoo.domains import Classes, Vector


def build_loader(*tensors: torch.Tensor) -> DataLoader:
    """Return a loader of shuffled batches of 16 rows of `tensors`."""
    return DataLoader(TensorDataset(*tensors), batch_size=16, shuffle=True, drop_last=True)


class TwoClouds(LightningDataModule):
    """Two overlapping sets of 2-D Gaussian points."""

    # The CLI passes these to a Venn GAN. For a joint game, define x_domain and y_domain instead.
    domain = Vector(2)
    diagram = VennDiagram.full(["left", "right"])

    def train_dataloader(self) -> list[DataLoader]:
        """Return one loader for each set, in the order of `diagram`."""
        return [build_loader(torch.randn(400, 2) - 1), build_loader(torch.randn(100, 2) + 1)]


if __name__ == "__main__":
    x = torch.randn(500, 2)
    y = (x[:, 0] > 0).long()
    delta_gan = DeltaGAN(Vector(2), Classes(["west", "east"]), supervised_y=1.0)
    # Pairs, unpaired x and unpaired y. Lightning cycles the shorter loaders.
    loaders = [build_loader(x[:32], y[:32]), build_loader(x), build_loader(y[:32])]
    Trainer(max_steps=60).fit(delta_gan, loaders)
    print(f"Accuracy: {(delta_gan(x).argmax(1) == y).float().mean():.2f}")

    datamodule = TwoClouds()
    venn_gan = VennGAN(datamodule.domain, datamodule.diagram)
    Trainer(max_steps=60).fit(venn_gan, datamodule)
    print(f"Common to both: {venn_gan.sample('left+right', 100).mean(0)}")
