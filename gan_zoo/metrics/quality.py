"""Feature-space metrics of generated images, and their agreement with their label conditions."""

import warnings

import torch
from torch import Tensor, nn
from torchmetrics.functional.classification import binary_auroc
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from gan_zoo.metrics.distance import compute_recall

MIN_SAMPLE_COUNT = 8
_MAX_KID_SUBSET_SIZE = 1000
_KID_SUBSET_COUNT = 20
_MAX_RECALL_SAMPLE_COUNT = 2000


def compute_feature_metrics(real: Tensor, generated: Tensor) -> dict[str, float]:
    """Compare two sets of features, in float64 on the CPU.

    Args:
        real: Features of real images, of shape (N, D).
        generated: Features of generated images, of shape (M, D).

    Returns:
        The values of `fid`, `kid`, `precision` and `recall`. If both sets have more than 1,000
        rows, KID is the mean over 20 random subsets of 1,000. Precision and recall use the first
        2,000 rows.
    """
    real = real.cpu().double()
    generated = generated.cpu().double()
    identity = nn.Identity()
    vars(identity)["num_features"] = real.shape[1]
    row_count = min(len(real), len(generated))
    fid = FrechetInceptionDistance(identity, sync_on_compute=False)
    with warnings.catch_warnings(action="ignore"):  # KID warns that it buffers all features.
        kid = KernelInceptionDistance(
            identity,
            subsets=1 if row_count <= _MAX_KID_SUBSET_SIZE else _KID_SUBSET_COUNT,
            subset_size=min(row_count, _MAX_KID_SUBSET_SIZE),
            sync_on_compute=False,
        )
    for metric in (fid, kid):
        metric.update(real, real=True)
        metric.update(generated, real=False)
    real_subset = real[:_MAX_RECALL_SAMPLE_COUNT]
    generated_subset = generated[:_MAX_RECALL_SAMPLE_COUNT]
    return {
        "fid": fid.compute().item(),
        "kid": kid.compute()[0].item(),
        "precision": compute_recall(generated_subset, real_subset).item(),
        "recall": compute_recall(real_subset, generated_subset).item(),
    }


def compute_condition_score(logits: Tensor, target_labels: Tensor) -> float:
    """Score how well a classifier's `logits` match the labels that the images were conditioned on.

    Args:
        logits: Logits of the reference classifier, of shape (N, label count).
        target_labels: Class indices of shape (N,), or 0/1 attributes of shape (N, label count)
            with NaN for missing values.

    Returns:
        The accuracy for classes. For attributes, the mean area under the ROC curve, which is 0.5
        for images that ignore their condition, whatever the attribute frequencies. Constant
        attributes are skipped, and the result is NaN if all are constant.
    """
    logits = logits.cpu()
    target_labels = target_labels.cpu()
    if target_labels.ndim == 1:
        return (logits.argmax(1) == target_labels).float().mean().item()
    auroc_values = []
    for attribute_logits, targets in zip(logits.T, target_labels.float().T, strict=True):
        is_known = ~targets.isnan()
        if 0 < targets[is_known].sum() < is_known.sum():
            probabilities = attribute_logits[is_known].double().sigmoid()
            auroc_values.append(binary_auroc(probabilities, targets[is_known].long()))
    return torch.stack(auroc_values).mean().item() if auroc_values else float("nan")
