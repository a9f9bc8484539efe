"""The training step that all models share, on one device."""

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode

from gan_zoo import DeltaGAN, InputError, Optimizer, Penalty
from gan_zoo.errors import DivergedError
from tests.support import (
    DOMAINS,
    GAMES,
    SGD,
    assert_identical,
    build_paired_data,
    build_tiny_game,
    copy_weights,
    fit,
)

VECTOR_DOMAIN = DOMAINS["vector"]


def flatten_parameters(module):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in module.parameters()])


def build_vector_game(**options):
    """Return a seeded, noise-free Δ-GAN on vectors, and its datamodule. It defaults to SGD."""
    torch.manual_seed(0)
    options = {"generator_optimizer": SGD, "discriminator_optimizer": SGD} | options
    model = DeltaGAN(VECTOR_DOMAIN, VECTOR_DOMAIN, noise_x=0, noise_y=0, **options)
    return model, build_paired_data(VECTOR_DOMAIN, VECTOR_DOMAIN)


def measure_updates(model, data, steps=1, **options):
    """Fit `model`, and return the change in its discriminator and its generator parameters."""
    initial_discriminators = flatten_parameters(model.discriminators)
    initial_generators = flatten_parameters(model.generators)
    fit(model, data, steps, **options)
    return [
        flatten_parameters(model.discriminators) - initial_discriminators,
        flatten_parameters(model.generators) - initial_generators,
    ]


def compute_max_relative_error(actual_updates, expected_updates):
    return max(
        ((actual - expected).norm() / expected.norm()).item()
        for actual, expected in zip(actual_updates, expected_updates, strict=True)
    )


def build_fp16_options(initial_scale=1024.0, **scaler_options):
    """Return Trainer options for fp16 mixed precision with loss scaling on the CPU."""
    scaler = torch.amp.GradScaler("cpu", initial_scale, **scaler_options)
    return {"plugins": [MixedPrecision("16-mixed", "cpu", scaler)]}


@pytest.mark.parametrize("game", GAMES)
def test_optimizer_steps_alternate_with_gradients_for_one_network_group(game):
    groups_per_step = []

    class RecordGradientGroups(Callback):
        def on_before_optimizer_step(self, trainer, model, optimizer):
            group_names = {
                name.partition(".")[0]
                for name, parameter in model.named_parameters()
                if parameter.grad is not None
            }
            groups_per_step.append(group_names)

    model, data = build_tiny_game(game, discriminator_steps=2)
    trainer = fit(model, data, 3, callbacks=[RecordGradientGroups()])
    assert groups_per_step == [{"discriminators"}, {"discriminators"}, {"generators"}] * 3
    assert trainer.global_step == 3


def test_generator_runs_once_per_iteration():
    model, data = build_vector_game(discriminator_steps=3)
    call_steps = []
    model.generators["x"].register_forward_hook(lambda *_: call_steps.append(model.global_step))
    fit(model, data, 3)
    assert call_steps == [0, 1, 2]


@pytest.mark.parametrize("game", GAMES)
def test_unlogged_step_neither_logs_nor_synchronizes(game):
    synchronized_steps = []
    logged_steps = []

    class RecordSynchronization(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation._opname in ("_local_scalar_dense", "nonzero", "is_nonzero", "equal"):
                synchronized_steps.append(model.global_step)
            return operation(*args, **kwargs or {})

    model, data = build_tiny_game(game)
    training_step = model.training_step

    def run_recorded_step(batch, batch_idx):
        with RecordSynchronization():
            training_step(batch, batch_idx)

    model.training_step = run_recorded_step
    model.log = lambda *args, **kwargs: logged_steps.append(model.global_step)
    fit(model, data, 6, log_every_n_steps=3, limit_val_batches=0)
    assert set(logged_steps) == {3, 6}
    assert set(synchronized_steps) - {0} == {3, 6}  # Step 0 validates the batch's values.


def test_ema_tracks_generators_with_decay_warmup():
    model, data = build_vector_game(ema_decay=0.2)
    expected = flatten_parameters(model.generators)
    decays = iter([1 / 10, 2 / 11, 0.2, 0.2])  # The warm-up discounts the random initialisation.

    class UpdateReferenceEMA(Callback):
        def on_train_batch_end(self, trainer, *_):
            expected.lerp_(flatten_parameters(model.generators), 1 - next(decays))

    fit(model, data, 4, callbacks=[UpdateReferenceEMA()])
    torch.testing.assert_close(flatten_parameters(model.ema), expected)
    assert not torch.allclose(expected, flatten_parameters(model.generators))


def test_learning_rate_schedule_applies_per_optimizer_and_network():
    learning_rates = []

    class RecordLearningRates(Callback):
        def on_train_batch_end(self, trainer, *_):
            groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
            learning_rates.append([group["lr"] for group in groups])

    model, data = build_vector_game(
        generator_optimizer=Optimizer(lr=0.1, schedule="linear", networks={"y": {"lr": 0.2}}),
        discriminator_optimizer=Optimizer(lr=0.3, warmup_steps=2),
    )
    fit(model, data, 4, callbacks=[RecordLearningRates()])
    expected = [[0.1, 0.1, 0.2], [0.2, 0.075, 0.15], [0.3, 0.05, 0.1], [0.3, 0.025, 0.05]]
    torch.testing.assert_close(learning_rates, expected)


def test_penalty_runs_once_per_interval():
    model, data = build_vector_game(penalty=Penalty(1.0, interval=3))
    penalty_loss = model.penalty_loss
    penalty_steps = []

    def record_penalty(batch):
        penalty_steps.append(model.global_step)
        return penalty_loss(batch)

    model.penalty_loss = record_penalty
    fit(model, data, 7)
    assert penalty_steps == [0, 3, 6]


@pytest.mark.parametrize("clip_norm", [None, 0.01])
@pytest.mark.parametrize(
    ("build_precision_options", "tolerance"),
    [
        (lambda: {"precision": "bf16-mixed"}, 0.15),
        (build_fp16_options, 0.03),
        # The loss scale changes between the discriminator step and the generator step.
        (lambda: build_fp16_options(64.0, growth_interval=1), 0.03),
    ],
    ids=["bf16", "fp16", "fp16-growing"],
)
def test_mixed_precision_updates_match_fp32(build_precision_options, tolerance, clip_norm):
    def build_game():
        sgd = Optimizer("sgd", lr=0.1, clip_norm=clip_norm)
        return build_vector_game(
            generator_optimizer=sgd, discriminator_optimizer=sgd, penalty=Penalty(20.0, interval=1)
        )

    expected = measure_updates(*build_game(), steps=2)
    actual = measure_updates(*build_game(), steps=2, **build_precision_options())
    assert 0 < compute_max_relative_error(actual, expected) < tolerance


def test_fp16_penalty_overflow_reduces_loss_scale_and_training_continues():
    model, data = build_vector_game(penalty=Penalty(1.0, interval=1))
    options = build_fp16_options(2.0**24)
    discriminator_update, _ = measure_updates(model, data, 20, **options)
    assert options["plugins"][0].scaler.get_scale() < 2**20
    assert 0 < discriminator_update.norm() < 10


def test_fp32_checkpoint_resumes_in_fp16():
    def build_game():
        adam = Optimizer(clip_norm=1.0)
        return build_vector_game(generator_optimizer=adam, discriminator_optimizer=adam)

    fit(*build_game(), steps=2).save_checkpoint("fp32.ckpt")
    expected = measure_updates(*build_game(), steps=4, ckpt_path="fp32.ckpt")
    actual = measure_updates(*build_game(), steps=4, ckpt_path="fp32.ckpt", **build_fp16_options())
    assert 0 < compute_max_relative_error(actual, expected) < 0.1


def test_clip_norm_limits_update_norm():
    sgd = Optimizer("sgd", lr=1.0, clip_norm=0.001)
    discriminator_update, _ = measure_updates(*build_vector_game(discriminator_optimizer=sgd))
    assert discriminator_update.norm() == pytest.approx(0.001, rel=0.01)


def test_generator_step_uses_updated_discriminators_despite_autocast_cache():
    class CachingPrecision(MixedPrecision):
        def autocast_context_manager(self):
            return torch.autocast("cpu", torch.bfloat16, cache_enabled=True)

    plugin = CachingPrecision("bf16-mixed", "cpu")
    actual = measure_updates(*build_vector_game(), steps=2, plugins=[plugin])
    expected = measure_updates(*build_vector_game(), steps=2, precision="bf16-mixed")
    assert compute_max_relative_error(actual, expected) < 0.02


@pytest.mark.parametrize("game", GAMES)
def test_micro_batches_match_full_batch_update(game):
    def train_model(micro_batches):
        options = {} if game.startswith("venn") else {"balance": True, "supervised_steps": 1}
        model, data = build_tiny_game(game, plain=True, micro_batches=micro_batches, **options)
        model.noise = lambda count, size: torch.linspace(-1, 1, size).double().repeat(count, 1)
        fit(model, data, 3, precision="64-true")
        return copy_weights(model)

    torch.testing.assert_close(train_model(2), train_model(1), rtol=0, atol=1e-9)


def test_training_is_independent_of_global_rng_and_validation_interval():
    def train_model(seed, validation_interval):
        model, data = build_tiny_game("delta")
        torch.manual_seed(seed)
        fit(model, data, 3, val_check_interval=validation_interval, check_val_every_n_epoch=None)
        return copy_weights(model)

    expected = train_model(seed=1, validation_interval=1)
    assert_identical(train_model(seed=2, validation_interval=2), expected)


def test_logged_means_are_unchanged_by_saving_and_validation():
    class SaveEveryStep(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.save_checkpoint("step.ckpt")

    expected = fit(*build_vector_game(), steps=6, log_every_n_steps=6).callback_metrics["loss/d1"]
    for options in [
        {"callbacks": [SaveEveryStep()]},
        {"val_check_interval": 4, "check_val_every_n_epoch": None},
    ]:
        trainer = fit(*build_vector_game(), steps=6, log_every_n_steps=6, **options)
        assert trainer.callback_metrics["loss/d1"] == expected


def test_diverged_error_names_loss_and_step():
    model, data = build_vector_game(supervised_x=1.0)
    generator_losses = model.generator_losses

    def inject_infinite_loss(batch, fakes):
        losses = generator_losses(batch, fakes)
        divisor = 0 if model.global_step == 2 else 1
        return losses | {"supervised_x": losses["supervised_x"] / divisor}

    model.generator_losses = inject_infinite_loss
    with pytest.raises(DivergedError, match="supervised_x is inf at step 3"):
        fit(model, data, 20, log_every_n_steps=10)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("separate_networks", [False, True])
def test_step_keeps_all_tensors_on_model_device(game, separate_networks):
    """The meta device substitutes for a GPU, which also accepts only scalar CPU tensors."""

    class AssertMetaDevice(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            leaves = torch.utils._pytree.tree_leaves((args, kwargs, result))
            tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim]
            assert all(tensor.is_meta for tensor in tensors), operation
            return result

    options = {"independent": separate_networks} if game.startswith("venn") else {"cycle_x": 1.0}
    model, data = build_tiny_game(game, shared_trunk=not separate_networks, **options)
    model.to("meta")
    raw_batch = [tensor.to("meta") for tensor in data.training_batch(0)]
    with AssertMetaDevice():
        batch = model.prepare(raw_batch)
        fakes = model.make_fakes(batch)
        losses = model.discriminator_losses(batch, fakes) | model.generator_losses(batch, fakes)
        total_loss = sum(losses.values()) + model.penalty_loss(batch)
        total_loss.backward()
        model.observe(batch)
    assert all(parameter.grad.is_meta for parameter in model.generators.parameters())


def test_fit_rejects_unsupported_strategy_and_precision():
    class Sharded(SingleDeviceStrategy):
        __module__ = "lightning.pytorch.strategies"

    with pytest.raises(InputError, match="Sharded is not supported"):
        fit(*build_vector_game(), strategy=Sharded())
    with pytest.raises(InputError, match="bf16-true is not supported"):
        fit(*build_vector_game(), precision="bf16-true")
