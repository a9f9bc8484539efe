"""CelebA datamodules: faces paired with their attributes, or two sets of faces."""

from pathlib import Path
from typing import Any, Literal

import torch

from gan_zoo.datamodules.core.columns import read_all_rows
from gan_zoo.datamodules.core.paired import BasePairedDataModule, PairedData, Table
from gan_zoo.datamodules.core.venn import BaseVennDataModule, VennData, build_sets_from_classes
from gan_zoo.datamodules.datasets.celeba_files import read_celeba
from gan_zoo.datamodules.io.decoding import build_image_domain
from gan_zoo.datamodules.io.image_store import ImageStore
from gan_zoo.domains import Attributes, Classes, Image
from gan_zoo.errors import check_choice, require


def load_celeba(root: Path, image_domain: Image, attribute: str | None = None) -> PairedData:
    """Load CelebA, split by the official partition.

    Args:
        root: The data directory.
        image_domain: The shape that the images are decoded to.
        attribute: An attribute to return as two classes, or None to return every attribute.

    Returns:
        Images (x) and labels (y). `val` or `test` is None if none of its images is present.

    Raises:
        InputError: If a file is missing or invalid, `attribute` is unknown, or no training image
            is present.
    """
    files = read_celeba(root)
    labels = torch.from_numpy(files.attributes)
    y_domain: Attributes | Classes = Attributes(files.attribute_names)
    if attribute is not None:
        check_choice("attribute", attribute, y_domain.names)
        labels = labels[:, y_domain.names.index(attribute)].long()
        y_domain = Classes([f"not_{attribute}", attribute])
    train_rows, val_rows, test_rows = (
        torch.from_numpy(files.partition == split_index).nonzero()[:, 0] for split_index in range(3)
    )
    require(
        len(train_rows), f"{files.image_directory} contains no image of the training partition."
    )
    table = Table(ImageStore(files.image_directory, files.names, image_domain), labels)
    val = table.select_rows(val_rows) if len(val_rows) else None
    test = table.select_rows(test_rows) if len(test_rows) else None
    return PairedData(image_domain, y_domain, table.select_rows(train_rows), val, test)


class CelebADataModule(BasePairedDataModule):
    """CelebA faces (x), centre-cropped to a square, and their 40 attributes (y).

    Args:
        image_size: The height and width of the images, in pixels.
        **kwargs: Options of `BasePairedDataModule`.
    """

    def __init__(self, image_size: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.image_domain = build_image_domain(image_size, 3)

    def load(self) -> PairedData:
        """Load the faces and every attribute from `root`."""
        return load_celeba(self.root, self.image_domain)


class CelebAVennDataModule(BaseVennDataModule):
    """Two sets of CelebA faces, defined by an attribute.

    Args:
        image_size: The height and width of the images, in pixels.
        attribute: The name of one of the 40 attributes.
        case: `d1` is disjoint sets: faces with the attribute and faces without it. `d3` is nested
            sets: `everyone`, half of which has the attribute, and other faces that have it.
        **kwargs: Options of `BaseVennDataModule`.
    """

    def __init__(
        self,
        image_size: int = 64,
        attribute: str = "Male",
        case: Literal["d1", "d3"] = "d1",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("case", case, ["d1", "d3"])
        self.image_domain = build_image_domain(image_size, 3)
        self.attribute = attribute
        self.case = case

    def load(self) -> VennData:
        """Load the faces from `root`, and build the two sets of `case`."""
        data = load_celeba(self.root, self.image_domain, self.attribute)
        if self.case == "d1":
            classes = {self.attribute: [1], f"not_{self.attribute}": [0]}
            return build_sets_from_classes(
                data, classes, per_class=None, overlap="unknown", seed=self.seed
            )
        negative_count, positive_count = read_all_rows(data.train.y).bincount(minlength=2).tolist()
        classes = {"everyone": [0, 1], self.attribute: [1]}
        per_class = max(1, min(negative_count, positive_count // 2))
        return build_sets_from_classes(data, classes, per_class, overlap="equal", seed=self.seed)
