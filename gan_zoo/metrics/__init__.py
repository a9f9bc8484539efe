"""Metrics for predictions and for the distribution of generated samples."""

from gan_zoo.metrics.distance import EnergyDistance, compute_recall
from gan_zoo.metrics.prediction import build_prediction_metrics
from gan_zoo.metrics.ranking import NDCGAtK, PrecisionAtK

__all__ = [
    "EnergyDistance",
    "NDCGAtK",
    "PrecisionAtK",
    "build_prediction_metrics",
    "compute_recall",
]
