import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gan_zoo.domains import Classes, Image, Vector
from gan_zoo.networks import build_discriminator, build_generator

IMAGE_DOMAINS = st.builds(Image, st.sampled_from([1, 3]), st.integers(5, 70), st.integers(5, 70))
DOMAINS = IMAGE_DOMAINS | st.just(Vector(3)) | st.just(Classes(["a", "b"]))
# The unary discriminator requires at least 8×8 pixels.
PATCH_DOMAINS = st.builds(Image, st.sampled_from([1, 3]), st.integers(8, 70), st.integers(8, 70))


def run_generator(generator, inputs, noise_size):
    if noise_size:
        return generator(inputs, torch.randn(len(inputs), noise_size))
    return generator(inputs)


@given(DOMAINS, DOMAINS, st.sampled_from([0, 4]))
def test_default_networks_support_all_domains(source, target, noise_size):
    inputs = torch.randn(2, *source.shape)
    generator = build_generator({"width": 2}, source, target, noise_size)
    generated = run_generator(generator, inputs, noise_size)
    assert generated.shape == (2, *target.shape)
    discriminator = build_discriminator({"width": 2}, (source, target), 3)
    assert discriminator(inputs, generated).shape == (2, 3)


def test_spectral_norm_scales_largest_singular_value_to_one():
    network = build_discriminator({"spectral_norm": True, "depth": 0}, (Vector(5),), 4)
    (layer,) = network.layers
    layer.parametrizations.weight.original.data *= 50
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.02)


@given(PATCH_DOMAINS, PATCH_DOMAINS, st.sampled_from([0, 4]))
def test_styled_unary_and_residual_networks_support_all_image_sizes(source, target, noise_size):
    inputs = torch.randn(2, *source.shape)
    generator = build_generator({"name": "styled", "width": 2}, source, target, noise_size)
    generated = run_generator(generator, inputs, noise_size)
    assert generated.shape == (2, *target.shape)

    unary_options = {"name": "unary", "width": 2, "pair_width": 2, "x_alone": True}
    pair_discriminator = build_discriminator(unary_options, (source, target), 3)
    assert pair_discriminator(inputs, generated).shape[:2] == (2, 3)
    assert build_discriminator(unary_options, (target,), 1)(generated).shape[:2] == (2, 1)

    residual_options = {"name": "residual", "width": 2, "strided": bool(noise_size)}
    classifier = build_generator(residual_options, source, Vector(3), noise_size)
    assert run_generator(classifier, inputs, noise_size).shape == (2, 3)


def test_unary_discriminator_computes_half_of_logits_from_y_only():
    network = build_discriminator({"name": "unary"}, (Image(1, 16, 16), Image(3, 16, 16)), 2)
    x, other_x = torch.randn(2, 1, 1, 16, 16)
    y, other_y = torch.randn(2, 1, 3, 16, 16)
    is_unchanged = network(x, y) == network(other_x, y)
    assert is_unchanged[:, :, 2:].all()
    assert not is_unchanged[:, :, :2].any()
    assert not (network(x, y) == network(x, other_y)).any()


@pytest.mark.parametrize("mirror", [False, True])
def test_residual_classifier_is_flip_invariant_only_with_mirror(mirror):
    options = {"name": "residual", "width": 4, "mirror": mirror}
    network = build_generator(options, Image(3, 16, 16), Classes(["a", "b"]), 0).eval()
    images = torch.randn(4, 3, 16, 16)
    assert torch.allclose(network(images), network(images.flip(3))) == mirror
