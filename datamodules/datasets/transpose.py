"""The MNIST-transpose datamodule, which pairs each image with its transpose."""

from functools import cached_property
from typing import Any

from torch import Tensor

from gan_zoo.datamodules.core.columns import Column, read_all_rows
from gan_zoo.datamodules.core.paired import BasePairedDataModule, PairedData, ReferenceData, Table
from gan_zoo.datamodules.datasets.standard import DatasetName, load_labelled


def _undo_transpose(side: str, images: Tensor) -> Tensor:
    return images.mT if side == "y" else images


def _pair_with_transpose(images: Column) -> Table:
    return Table(images, read_all_rows(images).mT.contiguous())


class TransposeDataModule(BasePairedDataModule):
    """Images (x) and their transposes (y). The classes are used only to evaluate translations.

    Args:
        dataset: The name of the data set. `fashion_sample` is bundled, and does not use `root`.
        download: Download the data set if it is absent.
        **kwargs: Options of `BasePairedDataModule`.
    """

    def __init__(
        self, dataset: DatasetName = "mnist", download: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.dataset = dataset
        self.download = download

    @cached_property
    def _labelled_data(self) -> PairedData:
        return load_labelled(self.dataset, self.root, self.download)

    def load(self) -> PairedData:
        """Load `dataset` into memory, and pair each image with its transpose."""
        labelled = self._labelled_data
        assert labelled.test is not None
        train = _pair_with_transpose(labelled.train.x)
        test = _pair_with_transpose(labelled.test.x)
        return PairedData(labelled.x_domain, labelled.x_domain, train, test=test)

    def get_reference_data(self) -> ReferenceData:
        """Return the labelled images, with a function that transposes y back for the classifier."""
        return ReferenceData(self._labelled_data, self.split.val, transform_images=_undo_transpose)
