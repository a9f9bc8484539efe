"""Baseline models, ablation controls, and the losses that extend the Δ-GAN paper's objective."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from gan_zoo import (
    Augment,
    DeltaGAN,
    DiscoGAN,
    InputError,
    Optimizer,
    Penalty,
    TripleGAN,
    TripleGANs,
)
from gan_zoo.config import loader
from gan_zoo.datamodules import PairedDataModule
from gan_zoo.domains import Image
from gan_zoo.losses.alignment import DistributionAlignment
from gan_zoo.utils.seeding import create_rng
from tests.support import (
    DOMAINS,
    X_DOMAIN,
    Y_DOMAIN,
    assert_identical,
    build_paired_data,
    build_tiny_game,
    compute_losses,
    copy_weights,
    fit,
    generate_stored,
)

NO_ADVERSARIAL_LOSS = {"adversarial_x": 0.0, "adversarial_y": 0.0}


def train_with_replaced_fields(field_names, **options):
    """Return the generator weights after training with `field_names` taken from other batches."""
    model, data = build_tiny_game("delta", **options)
    get_original_batch = data.training_batch

    def get_modified_batch(batch_index):
        other_batch = get_original_batch(batch_index + 50)
        replacements = {name: getattr(other_batch, name) for name in field_names}
        return get_original_batch(batch_index)._replace(**replacements)

    data.training_batch = get_modified_batch
    fit(model, data, 3)
    return copy_weights(model.generators)


def assert_independent_of_fields(field_names, **options):
    expected = train_with_replaced_fields((), **options)
    assert_identical(train_with_replaced_fields(field_names, **options), expected)


def assert_dependent_on_fields(field_names, **options):
    original = train_with_replaced_fields((), **options)
    modified = train_with_replaced_fields(field_names, **options)
    assert any(not torch.equal(original[name], modified[name]) for name in original)


def test_pairs_only_control_ignores_unpaired_data_even_in_batch_norm():
    field_names = ("unpaired_x", "unpaired_y")
    assert_independent_of_fields(
        field_names, **NO_ADVERSARIAL_LOSS, consistency=0.0, supervised_x=1.0
    )
    assert_dependent_on_fields(field_names, **NO_ADVERSARIAL_LOSS)


def test_disco_gan_ignores_paired_data():
    options = {
        "model_class": DiscoGAN,
        "supervised_y": 0.0,
        "consistency": 0.0,
        "pseudo_pairs": 0.0,
        "discriminator": {"width": 4},
    }
    assert_independent_of_fields(("x", "y"), **options)
    assert_dependent_on_fields(("unpaired_y",), **options)


def test_disco_gan_losses_match_paper():
    model = DiscoGAN(X_DOMAIN, Y_DOMAIN, noise_x=0, noise_y=0)
    data = build_paired_data(X_DOMAIN, Y_DOMAIN)
    _, _, x, y = data.training_batch(0)
    gx, gy = model.generators.values()
    dx, dy = model.discriminators.values()
    expected = {
        "d_x": -(dx(x).sigmoid().log() + (1 - dx(gx(y)).sigmoid()).log()).mean(),
        "d_y": -(dy(y).sigmoid().log() + (1 - dy(gy(x)).sigmoid()).log()).mean(),
        "adversarial_x": -dx(gx(y)).sigmoid().log().mean(),
        "adversarial_y": -dy(gy(x)).sigmoid().log().mean(),
        "cycle_x": (gx(gy(x)) - x).square().mean(),
        "cycle_y": (gy(gx(y)) - y).square().mean(),
    }
    torch.testing.assert_close(compute_losses(model, data), expected)


def test_triple_gan_adds_supervised_loss_to_triple_gan_s():
    class_domain = DOMAINS["classes"]
    triple_gan = TripleGAN(X_DOMAIN, class_domain)
    triple_gan_s = TripleGANs(X_DOMAIN, class_domain)
    data = build_paired_data(X_DOMAIN, class_domain)
    triple_gan_s.load_state_dict(triple_gan.state_dict())
    x, y, *_ = data.training_batch(0)
    compute_supervised_loss = nn.functional.cross_entropy(triple_gan.generators["y"](x), y)
    expected = compute_losses(triple_gan_s, data) | {"supervised_y": compute_supervised_loss}
    torch.testing.assert_close(compute_losses(triple_gan, data), expected)


@pytest.mark.parametrize("model_class", [TripleGAN, DiscoGAN])
def test_baseline_checkpoint_restores_loss_weights_and_state(model_class):
    model = model_class(X_DOMAIN, Y_DOMAIN, cycle_x=3.0, supervised_y=2.0, penalty=Penalty(1.0))
    fit(model, build_paired_data(X_DOMAIN, Y_DOMAIN)).save_checkpoint("model.ckpt")
    loaded = model_class.load_from_checkpoint("model.ckpt")
    assert loaded.auxiliary_losses.weights == model.auxiliary_losses.weights
    assert_identical(copy_weights(loaded), copy_weights(model))


def test_discriminators_do_not_run_without_adversarial_loss():
    model, data = build_tiny_game("delta", **NO_ADVERSARIAL_LOSS)
    for module in model.discriminators.modules():
        module.register_forward_pre_hook(lambda *_: pytest.fail("A discriminator was called."))
    assert fit(model, data, 3).global_step == 3
    with pytest.raises(InputError, match="Every loss"):
        DeltaGAN(X_DOMAIN, Y_DOMAIN, **NO_ADVERSARIAL_LOSS)


def test_synthetic_loss_starts_at_synthetic_from_and_trains_only_generator_y():
    model = DeltaGAN(X_DOMAIN, Y_DOMAIN, synthetic=1.0, synthetic_from=5)
    data = build_paired_data(X_DOMAIN, Y_DOMAIN)
    assert compute_losses(model, data)["synthetic"] == 0
    model.clock.fill_(5)
    compute_losses(model, data)["synthetic"].backward()
    assert all(parameter.grad is None for parameter in model.generators["x"].parameters())
    assert all(parameter.grad.any() for parameter in model.generators["y"].parameters())


def test_distribution_alignment_recovers_underpredicted_class():
    alignment = DistributionAlignment(3)
    labels = torch.eye(3)
    logits = 3 * torch.randn(3000, 3) - torch.tensor([0, 0, 6.0])
    assert (logits.argmax(1) == 2).float().mean() < 0.04
    for _ in range(1500):
        class_frequencies = alignment(logits, labels).argmax(1).bincount() / 3000
        alignment.update_offsets(torch.zeros(()))
    assert 0.14 < class_frequencies[2] < 1 / 3


def test_pair_augment_applies_same_transform_to_x_and_y():
    domain = DOMAINS["image"]
    model = DeltaGAN(domain, domain, pair_augment=Augment(flip=True, shift=0.3))
    x = generate_stored(domain, 8)
    batch = model.prepare((x, x, x, x))
    assert torch.equal(batch.x, batch.y)
    assert not torch.equal(batch.x, model.as_samples(domain, x))


def test_patch_discriminator_loss_is_computed_per_patch():
    domain = Image(1, 16, 16)
    discriminator = {"name": "patch", "width": 4, "depth": 2}
    model = DeltaGAN(domain, domain, discriminator=discriminator, penalty=Penalty(1.0), noise_y=3)
    data = build_paired_data(domain, domain)
    batch = model.prepare(data.training_batch(0))
    (real_output, _), *_ = model.score_for_discriminator(batch, model.make_fakes(batch))
    logits = model.discriminators["d1_d2"](batch.x, batch.y)[:, 0]
    assert logits[0].numel() > 1
    torch.testing.assert_close(real_output.compute_real_loss(), -logits.sigmoid().log().mean())
    assert fit(model, data).callback_metrics["val/mse"].isfinite()


def insert_missing_values(y):
    """Return `y` with every third element replaced by NaN."""
    return y.float().masked_fill(torch.arange(y.numel()).view(y.shape) % 3 == 0, torch.nan)


def test_missing_attributes_are_masked_in_loss_and_imputed_for_networks():
    domain = DOMAINS["attributes"]
    model = DeltaGAN(X_DOMAIN, domain, supervised_y=1.0)
    data = build_paired_data(X_DOMAIN, domain)
    x, y, unpaired_x, unpaired_y = data.training_batch(0)
    batch = (x, insert_missing_values(y), unpaired_x, insert_missing_values(unpaired_y))
    data.training_batch = lambda _: batch
    y_inputs = []
    discriminator = model.discriminators["d1_d2"]
    discriminator.register_forward_pre_hook(lambda _, inputs: y_inputs.append(inputs[1]))
    model.generators["x"].register_forward_pre_hook(lambda _, inputs: y_inputs.append(inputs[0]))
    is_known = ~insert_missing_values(y).isnan()
    losses = compute_losses(model, data)
    logits = model.generators["y"](x)
    expected = nn.functional.binary_cross_entropy_with_logits(logits[is_known], y[is_known].float())
    torch.testing.assert_close(losses["supervised_y"], expected)
    assert set(torch.cat(y_inputs).flatten().tolist()) == {0, 1}
    assert torch.equal(y_inputs[1][is_known], y[is_known].float())
    assert y_inputs[1][~is_known].unique().tolist() == [0, 1]  # Sampled, not filled with 0.


def test_validation_ignores_missing_attributes():
    model = DeltaGAN(X_DOMAIN, DOMAINS["attributes"])
    x = generate_stored(X_DOMAIN, 12)
    model.evaluate((x, insert_missing_values(model.generate_y(x) > 0)))
    assert model.compute_metrics()["accuracy"] == 1
    assert all(value.isfinite() for value in model.compute_metrics().values())


def measure_imbalanced_accuracy(*overlay_names):
    """Return the accuracy of `delta_labels.yaml`'s losses on points with a 50:1 class imbalance.

    Every class has the same number of labelled points.
    """
    paths = [loader.find_config(name) for name in ("delta_labels", *overlay_names)]
    arguments = loader.load_overlays({}, paths)["model"]["init_args"]
    option_names = {"supervised_y", "consistency", "balance", "supervised_steps", "ramp_steps"}
    options = {name: arguments[name] for name in option_names & arguments.keys()}
    labels = torch.arange(3).repeat_interleave(torch.tensor([2500, 400, 50]))
    noise = torch.randn(len(labels), 3, generator=create_rng("skew"))
    points = 3.5 * torch.eye(3)[labels] + noise
    data = PairedDataModule(TensorDataset(points, labels), paired=30, val_fraction=0, seed=0)
    torch.manual_seed(0)
    model = DeltaGAN(
        data.x_domain,
        data.y_domain,
        generator_y={"width": 16, "depth": 1},
        generator_optimizer=Optimizer(lr=0.003, beta1=0.9),
        adversarial_x=0,
        adversarial_y=0,
        ema_decay=0.99,
        **options,
    )
    fit(model, data, 1200)
    return (model(points).argmax(1) == labels).float().mean().item()


def test_default_teacher_is_no_worse_than_pairs_only_on_imbalanced_classes():
    standard_error = 0.003
    control_accuracy = measure_imbalanced_accuracy("baselines/pairs_only")
    assert measure_imbalanced_accuracy() >= control_accuracy - standard_error > 0.9
