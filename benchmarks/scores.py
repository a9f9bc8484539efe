"""Test metrics of a run, including those that need ground truth withheld from training."""

import math
from pathlib import Path
from typing import Any

import torch
from torchmetrics.functional.classification import binary_f1_score
from torchvision.datasets import CIFAR10

from gan_zoo import VennGAN
from gan_zoo.checkpoint.io import read_checkpoint
from gan_zoo.datamodules import BarsDataModule, Edges2ShoesDataModule, GaussiansDataModule
from gan_zoo.datamodules.core.columns import read_all_rows
from gan_zoo.datamodules.core.venn import build_sets_from_classes
from gan_zoo.datamodules.datasets import standard
from gan_zoo.datamodules.datasets.toys import BAR_DEVIATIONS, BAR_MEANS, GAUSSIAN_MEANS
from gan_zoo.models.overlap import compute_log_ratios
from gan_zoo.utils.seeding import seed_rng

_EDGE_THRESHOLD = 0.8


class CIFAR10Subset(CIFAR10):
    """CIFAR-10 without checksums or downloads. It unpickles the files, so they must be trusted."""

    train_list = tuple((name, None) for name, _ in CIFAR10.train_list)
    test_list = tuple((name, None) for name, _ in CIFAR10.test_list)
    meta = CIFAR10.meta | {"md5": None}

    def download(self) -> None:
        """Skip the download, which would overwrite the subset."""


def accept_cifar_subset() -> None:
    """Register `CIFAR10Subset` as the `cifar10` dataset in this process."""
    standard.DATASETS["cifar10"] = CIFAR10Subset


def score_run(cli: Any, checkpoint: Path) -> dict[str, float]:
    """Return a run's logged test metrics, its dataset-specific metrics and its step count.

    Args:
        cli: The CLI object after `gan-zoo test`.
        checkpoint: The checkpoint that was tested.
    """
    logged_metrics = cli.trainer.callback_metrics
    result = {name.removeprefix("test/"): float(value) for name, value in logged_metrics.items()}
    model = cli.model.cpu()
    datamodule = cli.datamodule
    with seed_rng("benchmark"), torch.no_grad():
        if isinstance(datamodule, BarsDataModule):
            result |= score_bars(model, datamodule)
        if isinstance(datamodule, GaussiansDataModule):
            result |= score_gaussians(model)
        if isinstance(datamodule, Edges2ShoesDataModule):
            result |= score_edges(model, datamodule)
        if isinstance(model, VennGAN) and model.learn_weights and datamodule.data.region_classes:
            result |= score_learned_shares(model, datamodule)
    return result | {"steps": read_checkpoint(checkpoint)["global_step"]}


def score_bars(model: Any, datamodule: BarsDataModule) -> dict[str, float]:
    """Score the mode coverage of `model` on the four bars of `datamodule`.

    Returns:
        For the real pairs and each generator: the minimum and maximum fraction of samples per bar,
        and the fraction within Mahalanobis distance 3 of a bar.
    """
    x, y = datamodule.data.test
    pairs = {"real": (x, y), "x": (model.generate_x(y), y), "y": (x, model(x))}
    result = {}
    for name, pair in pairs.items():
        distances = ((torch.cat(pair, 1)[:, None] - BAR_MEANS) / BAR_DEVIATIONS).norm(dim=2)
        min_distances, bar_indices = distances.min(1)
        fractions = bar_indices.bincount(minlength=4) / len(bar_indices)
        result[f"least_bar_share_{name}"] = fractions.min().item()
        result[f"most_bar_share_{name}"] = fractions.max().item()
        result[f"on_a_bar_{name}"] = (min_distances <= 3).float().mean().item()
    return result


def score_edges(model: Any, datamodule: Edges2ShoesDataModule) -> dict[str, float]:
    """Return the F1 score of edge pixels on `datamodule`, for `model` and for the mean image.

    An edge pixel has an intensity below 0.8 on a scale from 0 to 1.
    """
    edges, shoes = (read_all_rows(column) for column in datamodule.data.test)
    is_edge = edges < _EDGE_THRESHOLD * 255
    predictions = {
        "edge_f": model.generate_x(shoes),
        "blind_edge_f": model.scores.means["x"].value.expand_as(is_edge),
    }
    return {
        name: binary_f1_score((images / 2 + 0.5 < _EDGE_THRESHOLD).int(), is_edge.int()).item()
        for name, images in predictions.items()
    }


def score_gaussians(model: VennGAN) -> dict[str, float]:
    """Score 10,000 samples of each region of `model` against the toy's seven Gaussians.

    Returns:
        The lowest fraction of a region's samples that are nearest to that region's mean, and the
        minimum and maximum standard deviation over regions and axes.
    """
    samples_by_region = [model.sample(name, 10_000) for name in model.diagram.region_names]
    accuracies = [
        (torch.cdist(samples, GAUSSIAN_MEANS).argmin(1) == index).float().mean().item()
        for index, samples in enumerate(samples_by_region)
    ]
    deviations = torch.stack([samples.std(0) for samples in samples_by_region])
    return {
        "worst_nearest_own": min(accuracies),
        "least_deviation": deviations.min().item(),
        "most_deviation": deviations.max().item(),
    }


def score_learned_shares(model: VennGAN, datamodule: Any) -> dict[str, float]:
    """Score the learned mixture O of `model` against the class lists of `datamodule`.

    Returns:
        The maximum absolute error in O, and the region accuracy of a control: the set classifier
        thresholded at `common_ratio`, without the GAN.
    """
    region_names = model.diagram.region_names
    labelled = datamodule.data.labelled
    classes_by_set = {name: [] for name in model.diagram.sets}
    region_by_class = torch.full((labelled.y_domain.size,), -1)
    for region, classes in datamodule.data.region_classes.items():
        region_by_class[list(classes)] = region_names.index(region)
        for set_name in region.split("+"):
            classes_by_set[set_name] += classes

    per_class = getattr(datamodule, "per_class", None)
    true_diagram = build_sets_from_classes(
        labelled, classes_by_set, per_class, "shares", datamodule.seed
    ).diagram
    true_mixture = torch.zeros_like(model.mixture)
    region_indices = [region_names.index(name) for name in true_diagram.region_names]
    true_mixture[:, region_indices] = true_diagram.mixture.float()

    x, y = (read_all_rows(column) for column in labelled.test)
    has_region = region_by_class[y] >= 0
    true_regions = region_by_class[y][has_region]
    samples = model.as_samples(model.domain, x[has_region])
    set_classifier: Any = model.discriminators["set_classifier"]
    log_ratios = torch.cat(
        [
            compute_log_ratios(set_classifier.compute_log_densities(batch))
            for batch in samples.split(500)
        ]
    )
    margins = log_ratios.clamp_max(0) - math.log(model.arguments["common_ratio"])
    predicted_regions = (margins @ model.diagram.membership.float()).argmax(1)
    return {
        "worst_share_error": (model.mixture - true_mixture).abs().max().item(),
        "control_accuracy": (predicted_regions == true_regions).float().mean().item(),
    }
