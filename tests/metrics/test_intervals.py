"""Confidence intervals of the prediction metrics."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gan_zoo.metrics.prediction import Accuracy, AttributeAccuracy, SquaredError


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_accuracy_interval_matches_wilson_interval(is_correct):
    metric = Accuracy()
    for batch in torch.tensor(is_correct).split(7):
        metric.update(torch.eye(2)[batch.long()], torch.eye(2)[[1] * len(batch)])
    expected = stats.binomtest(sum(is_correct), len(is_correct)).proportion_ci(method="wilson")
    assert metric.compute_interval() == pytest.approx(tuple(expected), abs=1e-4)
    assert metric.count_rows() == len(is_correct)


def test_squared_error_interval_matches_student_interval():
    errors = torch.randn(9, 1)
    metric = SquaredError(span=1)
    metric.update(errors, torch.zeros(9, 1))
    expected = stats.ttest_1samp(errors[:, 0].double().square(), 0).confidence_interval()
    assert metric.compute_interval() == pytest.approx(tuple(expected), abs=1e-4)


def test_attribute_accuracy_interval_counts_correlated_attributes_as_one_sample():
    logits = torch.tensor([1.0] * 7 + [-1.0])[:, None].expand(-1, 40)
    metric = AttributeAccuracy()
    metric.update(logits, torch.ones(8, 40))
    assert metric.compute_interval() == pytest.approx((0.529, 0.978), abs=1e-3)
