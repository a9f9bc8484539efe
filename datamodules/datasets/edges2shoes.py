"""The edges2shoes datamodule. In pix2pix's files, an edge map and a photograph are side by side."""

from typing import Any

from gan_zoo.datamodules.core.paired import BasePairedDataModule, PairedData, Table
from gan_zoo.datamodules.io.decoding import build_image_domain
from gan_zoo.datamodules.io.file_discovery import find_images
from gan_zoo.datamodules.io.image_store import ImageStore
from gan_zoo.errors import require


class Edges2ShoesDataModule(BasePairedDataModule):
    """Greyscale edge maps (x) and RGB photographs of shoes (y).

    The official `val` directory is the test split.

    Args:
        image_size: The height and width of the images, in pixels.
        **kwargs: Options of `BasePairedDataModule`.
    """

    def __init__(self, image_size: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.edge_domain = build_image_domain(image_size, 1)
        self.shoe_domain = build_image_domain(image_size, 3)

    def _load_table(self, split: str) -> Table:
        dataset_directory = self.root / "edges2shoes"
        image_directory = (dataset_directory if dataset_directory.is_dir() else self.root) / split
        names = find_images(image_directory) if image_directory.is_dir() else []
        require(
            names,
            f"There are no images in {dataset_directory.absolute() / split}. Extract pix2pix's "
            "edges2shoes.tar.gz in the data directory, or pass --data.root.",
        )
        edges = ImageStore(image_directory, names, self.edge_domain, "left")
        shoes = ImageStore(image_directory, names, self.shoe_domain, "right")
        return Table(edges, shoes)

    def load(self) -> PairedData:
        """Load the `train` and `val` directories, and split each image into its two halves."""
        train = self._load_table("train")
        test = self._load_table("val")
        return PairedData(self.edge_domain, self.shoe_domain, train, test=test)
