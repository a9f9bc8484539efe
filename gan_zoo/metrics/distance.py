"""Two-sample statistics: energy distance and k-nearest-neighbour recall."""

import torch
from torch import Tensor

from gan_zoo.metrics.mean import RowMean


class EnergyDistance(RowMean):
    """Energy distance 2·E‖a − b‖ − E‖a − a′‖ − E‖b − b′‖, which is 0 only for equal distributions.

    Each update takes the same number of rows from both distributions. Row i of one may depend on
    row i of the other, because those pairs are excluded. The estimate is unbiased, so it can be
    slightly negative.
    """

    higher_is_better = False
    interval_method = None

    def compute_row_scores(self, predicted: Tensor, target: Tensor) -> Tensor:
        """Return each row's mean term over the other rows, of shape (N,), or (0,) if N < 2."""
        predicted = predicted.flatten(1)
        target = target.flatten(1)
        if len(predicted) < 2:
            return predicted.new_zeros(0)
        pair_terms = (
            2 * torch.cdist(predicted, target)
            - torch.cdist(predicted, predicted)
            - torch.cdist(target, target)
        )
        return pair_terms.fill_diagonal_(0).sum(1) / (len(predicted) - 1)


def compute_recall(real: Tensor, generated: Tensor, neighbour_count: int = 3) -> Tensor:
    """Compute the recall of Kynkäänniemi et al. (2019).

    Args:
        real: Features of real samples, of shape (N, D).
        generated: Features of generated samples, of shape (M, D), with M > `neighbour_count`.
        neighbour_count: The k of the k-nearest-neighbour ball around each generated feature.

    Returns:
        The fraction of `real` inside at least one ball, as a scalar tensor. It is 0 if `generated`
        is one repeated sample.
    """
    radii = torch.cdist(generated, generated).kthvalue(neighbour_count + 1, dim=1).values
    return (torch.cdist(real, generated) < radii).any(1).float().mean()
