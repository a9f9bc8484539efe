"""Fit the temperature that makes a classifier's mean confidence equal its held-out accuracy."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from gan_zoo.domains import Classes, Domain

_LOG_TEMPERATURES = np.linspace(-3, 6, 73)
_PRIOR_COUNT = 2


class Calibration(NamedTuple):
    """The result of temperature scaling.

    Attributes:
        temperature: Divisor applied to the logits before the softmax or sigmoid.
        sample_count: Number of labelled held-out samples that it was fitted on.
    """

    temperature: float
    sample_count: int


class TemperatureScaling(Metric):
    """Match the mean confidence of class or attribute predictions to their accuracy.

    The accuracy is the posterior mean under a prior of two predictions, whose accuracy is halfway
    between chance and 1. A few correct samples therefore cannot yield a confidence of 1, and
    without labels the prior alone determines the accuracy.

    Args:
        domain: Label domain: classes or attributes.
    """

    full_state_update = False
    confidence_sums: Tensor
    counts: Tensor

    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.is_multiclass = isinstance(domain, Classes)
        self.chance_accuracy = 1 / domain.size if self.is_multiclass else 1 / 2
        self.add_state("confidence_sums", torch.zeros(len(_LOG_TEMPERATURES)), dist_reduce_fx="sum")
        self.add_state("counts", torch.zeros(4, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, logits: Tensor, target: Tensor | None = None) -> None:
        """Accumulate the confidences at each candidate temperature, and the correct predictions.

        Args:
            logits: Tensor of shape (N, label count).
            target: One-hot classes or 0/1 attributes of the same shape, with NaN for a missing
                attribute. None if the samples are unlabelled.
        """
        temperatures = torch.as_tensor(np.exp(_LOG_TEMPERATURES).astype("float32")).to(logits)
        scaled_logits = logits / temperatures[:, None, None]
        if self.is_multiclass:
            confidences = scaled_logits.softmax(2).amax(2)
        else:
            confidences = scaled_logits.abs().sigmoid().flatten(1)
        is_correct = logits.new_zeros(0, dtype=torch.bool)
        if target is not None and self.is_multiclass:
            is_correct = logits.argmax(1) == target.argmax(1)
        elif target is not None:
            is_known = ~target.isnan()
            confidences = confidences[:, is_known.flatten()]
            is_correct = ((logits > 0) == (target > 0.5))[is_known]
        self.confidence_sums += confidences.sum(1)
        sample_count = 0 if target is None else len(target)
        counts = [confidences.shape[1], len(is_correct), int(is_correct.sum()), sample_count]
        self.counts += self.counts.new_tensor(counts)

    def compute(self) -> Tensor:
        """Return `[temperature, labelled sample count]`, or zeros if there was no update."""
        prediction_count, labelled_count, correct_count, sample_count = self.counts.tolist()
        if not prediction_count:
            return torch.zeros(2)
        prior_correct_count = _PRIOR_COUNT * (1 + self.chance_accuracy) / 2
        accuracy = (correct_count + prior_correct_count) / (labelled_count + _PRIOR_COUNT)
        mean_confidences = self.confidence_sums.cpu().numpy() / prediction_count
        # Confidence decreases with temperature, and np.interp requires increasing coordinates.
        log_temperature = np.interp(-accuracy, -mean_confidences, _LOG_TEMPERATURES)
        return torch.tensor([np.exp(log_temperature), sample_count])

    def pop_calibration(self) -> Calibration | None:
        """Return the calibration over all ranks, or None without samples, and reset the state."""
        temperature, sample_count = self.compute().tolist()
        self.reset()
        return Calibration(temperature, int(sample_count)) if temperature else None
