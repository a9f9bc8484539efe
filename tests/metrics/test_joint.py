"""The input-independent baseline of a joint game's validation metrics."""

import pytest
import torch
from torch.utils.data import TensorDataset

from gan_zoo import DeltaGAN
from gan_zoo.datamodules import PairedDataModule
from tests.support import fit


def test_blind_baseline_ranks_attributes_by_paired_training_frequency():
    training_labels = torch.tensor([1] * 3 + [0] * 9).repeat(20, 1)
    validation_labels = torch.tensor([0, 1, 1, 0, 0] + [1] * 7).repeat(20, 1)
    training_set = TensorDataset(torch.randn(20, 2), training_labels)
    validation_set = TensorDataset(torch.randn(20, 2), validation_labels)
    datamodule = PairedDataModule(training_set, validation_set)
    scores = fit(DeltaGAN(datamodule.x_domain, datamodule.y_domain), datamodule).callback_metrics
    assert scores["val/blind_p@3"] == pytest.approx(2 / 3)
    for name in (f"{metric}@{k}" for metric in ("p", "ndcg") for k in (3, 5, 10)):
        assert {f"val/{name}", f"val/blind_{name}"} <= scores.keys()
