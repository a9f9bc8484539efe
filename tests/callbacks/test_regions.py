"""Region scores of a Venn GAN whose samples are stubbed with known Gaussians."""

from pathlib import Path

import pytest
import torch

from gan_zoo import VennGAN
from gan_zoo.callbacks import RegionJudge
from gan_zoo.datamodules import GaussiansDataModule
from gan_zoo.datamodules.datasets.toys import GAUSSIAN_MEANS
from gan_zoo.metrics import reference_classifier
from tests import processes
from tests.support import build_trainer


def compute_test_scores(std=0.1, mean_indices=range(7), device_count=1):
    """Score a model whose region k is a Gaussian centred on `GAUSSIAN_MEANS[mean_indices[k]]`."""
    torch.manual_seed(0)
    datamodule = GaussiansDataModule()
    model = VennGAN(datamodule.domain, datamodule.diagram)
    region_names = datamodule.diagram.region_names
    means = dict(zip(region_names, GAUSSIAN_MEANS[list(mean_indices)], strict=True))
    model.sample = lambda name, sample_count: means[name] + std * torch.randn(sample_count, 2)
    callbacks = [RegionJudge(samples=500, judge_steps=150)]
    trainer = build_trainer(callbacks=callbacks, devices=device_count)
    (scores,) = trainer.test(model, datamodule, verbose=False)
    return {name.removeprefix("test/"): score for name, score in scores.items()}


def test_region_scores_detect_swapped_regions_and_mode_collapse(monkeypatch):
    correct_scores = compute_test_scores()
    assert min(correct_scores["judge_accuracy"], correct_scores["region_accuracy"]) > 0.995
    assert correct_scores["worst_relative_recall"] > 0.9

    # The remaining calls must load the classifier from the cache.
    monkeypatch.setattr(reference_classifier, "_train_classifier", None)
    swapped_scores = compute_test_scores(mean_indices=[1, 0, 2, 3, 4, 5, 6])
    assert swapped_scores["region_accuracy"] == pytest.approx(5 / 7, abs=0.01)
    assert swapped_scores["worst_coverage"] == 0
    collapsed_scores = compute_test_scores(std=0)
    assert collapsed_scores["region_accuracy"] == 1
    assert collapsed_scores["worst_relative_recall"] == 0


def save_scores_on_two_ranks():
    train_classifier = reference_classifier._train_classifier

    def record_and_train(*args):
        with Path("training_calls").open("a") as file:
            file.write("x")
        train_classifier(*args)

    reference_classifier._train_classifier = record_and_train
    scores = compute_test_scores(std=0.3, device_count=2)
    torch.save(scores, f"{torch.distributed.get_rank()}.pt")


def test_two_ranks_train_classifier_once_and_match_single_process_scores():
    processes.run_processes(save_scores_on_two_ranks, ranks=2)
    assert Path("training_calls").read_text() == "x"
    expected_scores = pytest.approx(compute_test_scores(std=0.3), abs=1e-5)
    assert torch.load("0.pt") == torch.load("1.pt") == expected_scores
