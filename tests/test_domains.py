import pytest
import torch

from gan_zoo import InputError
from gan_zoo.domains import Attributes, Classes, Image

CLASSES = Classes(["a", "b", "c"])
LOSSES = torch.tensor([101.0, 100, 103])  # Far from zero, to expose a missing baseline.
LOGITS = torch.tensor([0.5, -0.3, 0.1])


def estimate_gradient(estimator, sample_count):
    logits = LOGITS.clone().requires_grad_()
    samples, weights = CLASSES.sample_candidates(logits.expand(sample_count, 3), estimator)
    ((samples @ LOSSES).view(weights.shape) * weights).sum(1).mean().backward()
    return logits.grad


@pytest.mark.parametrize(
    ("estimator", "sample_count", "tolerance"), [(None, 1, 1e-4), ("reinforce", 20_000, 0.02)]
)
def test_default_and_reinforce_estimators_are_unbiased(estimator, sample_count, tolerance):
    expected = torch.func.grad(lambda logits: logits.softmax(0) @ LOSSES)(LOGITS)
    torch.testing.assert_close(
        estimate_gradient(estimator, sample_count), expected, atol=tolerance, rtol=0
    )


def test_argmax_estimator_weights_top_class_by_its_probability():
    expected = torch.func.grad(lambda logits: logits.softmax(0)[0] * LOSSES[0])(LOGITS)
    torch.testing.assert_close(estimate_gradient("argmax", 1), expected)


def test_attribute_samples_are_binary_with_sigmoid_gradient():
    logits = LOGITS.clone().requires_grad_()
    samples, _ = Attributes(["a", "b", "c"]).sample_candidates(logits.expand(20_000, 3))
    assert set(samples.unique().tolist()) == {0, 1}
    torch.testing.assert_close(samples.mean(0), LOGITS.sigmoid(), atol=0.015, rtol=0)
    samples.mean(0).sum().backward()
    torch.testing.assert_close(logits.grad, LOGITS.sigmoid() * (-LOGITS).sigmoid())


def test_image_domain_rescales_uint8_and_rejects_out_of_range_floats():
    image = Image(1, 1, 2)
    pixels = torch.tensor([[[[0, 255]]]], dtype=torch.uint8)
    assert image.prepare(pixels, torch.float32).flatten().tolist() == [-1, 1]
    with pytest.raises(InputError, match=r"uint8 pixels or floats.* from 0 to 255"):
        image.check(pixels.float(), "x")
