"""Resuming with a stock Trainer is bit-identical to uninterrupted training."""

import pytest
from torch import nn

from gan_zoo import DeltaGAN, InputError, Optimizer
from gan_zoo.domains import Classes
from tests.support import (
    DOMAINS,
    GAMES,
    VALIDATION_OPTIONS,
    SaveEveryStep,
    assert_identical,
    build_paired_data,
    build_tiny_game,
    fit,
    read_training_state,
)

MAX_STEPS = 9


def train_to_completion(game, data_options=None, ckpt_path=None, **trainer_options):
    """Train `game` until `MAX_STEPS`, and return its final training state."""
    model, data = build_tiny_game(game, data=data_options)
    trainer = fit(model, data, MAX_STEPS, ckpt_path, **VALIDATION_OPTIONS | trainer_options)
    trainer.save_checkpoint("final.ckpt")
    return read_training_state("final.ckpt")


@pytest.mark.parametrize("game", GAMES)
def test_resume_is_exact_from_every_step(game):
    expected = train_to_completion(game, callbacks=[SaveEveryStep()])
    for name in [*range(1, MAX_STEPS), "validated-3"]:
        assert_identical(train_to_completion(game, ckpt_path=f"{name}.ckpt"), expected)


@pytest.mark.parametrize("game", ["delta", "venn"])
def test_resume_is_exact_with_dataloader_workers(game):
    expected = train_to_completion(game, callbacks=[SaveEveryStep()])
    assert_identical(train_to_completion(game, {"num_workers": 2}, "5.ckpt"), expected)


def test_resume_is_exact_with_max_epochs():
    epoch_options = {"max_epochs": 5, "val_check_interval": 1.0, "check_val_every_n_epoch": 1}
    expected = train_to_completion("venn", callbacks=[SaveEveryStep()], **epoch_options)
    assert_identical(train_to_completion("venn"), expected)
    for name in (3, 5, "validated-5", 7):  # An epoch is five steps.
        actual = train_to_completion("venn", ckpt_path=f"{name}.ckpt", **epoch_options)
        assert_identical(actual, expected)


def test_resume_extends_finished_run():
    def build_game():
        return build_tiny_game(
            "delta", generator_optimizer=Optimizer(), discriminator_optimizer=Optimizer()
        )

    fit(*build_game(), 7).save_checkpoint("uninterrupted.ckpt")
    fit(*build_game(), 4).save_checkpoint("short.ckpt")
    fit(*build_game(), 7, "short.ckpt").save_checkpoint("resumed.ckpt")
    assert_identical(read_training_state("resumed.ckpt"), read_training_state("uninterrupted.ckpt"))


def test_resume_uses_new_learning_rate():
    fit(*build_tiny_game("delta")).save_checkpoint("model.ckpt")
    model, data = build_tiny_game("delta", generator_optimizer=Optimizer(lr=0.123))
    trainer = fit(model, data, 3, "model.ckpt")
    assert [group["lr"] for group in trainer.optimizers[1].param_groups] == [0.123, 0.123]


@pytest.mark.parametrize(
    ("changed_options", "message"),
    [
        ({"noise_x": 9}, r"x\.stem\.weight has shape \(64, 68\).*\(64, 73\).*: noise_x\.$"),
        ({"data": {"seed": 5}}, "seed 0, not 5"),
        ({"data": {"paired": 15}}, "paired is 15, but the checkpoint has 12"),
        ({"data": {"label_pool": "all"}}, "label_pool is 'all'"),
        ({"generator_optimizer": Optimizer("sgd")}, "name is 'sgd', but the checkpoint has 'adam'"),
    ],
)
def test_resume_rejects_incompatible_option(changed_options, message):
    fit(*build_tiny_game("delta")).save_checkpoint("model.ckpt")
    with pytest.raises(InputError, match=message):
        fit(*build_tiny_game("delta", **changed_options), 3, "model.ckpt")


def test_resume_error_names_resized_tensor_and_omits_compatible_option():
    def build_game(width, **options):
        network = nn.Sequential(nn.Linear(3, width), nn.Linear(width, 3))
        domain = DOMAINS["vector"]
        model = DeltaGAN(domain, domain, generator_y=network, noise_y=0, **options)
        return model, build_paired_data(domain, domain)

    fit(*build_game(4)).save_checkpoint("model.ckpt")
    with pytest.raises(InputError, match=r"y\.0\.weight has shape \(4, 3\).*\(5, 3\)") as error:
        fit(*build_game(5, ema_decay=0.5), 3, "model.ckpt")
    assert "ema_decay" not in str(error.value)


def test_load_error_names_changed_domain():
    fit(*build_tiny_game("delta")).save_checkpoint("model.ckpt")
    with pytest.raises(
        InputError, match=r"y_domain\.names is \['a', 'b', 'c'\].*\['c', 'b', 'a'\]"
    ):
        DeltaGAN.load_from_checkpoint("model.ckpt", y_domain=Classes("cba"))


def test_resume_rejects_changed_data_and_warns_of_changed_order():
    fit(*build_tiny_game("venn")).save_checkpoint("model.ckpt")
    with pytest.raises(InputError, match="not that of the checkpoint"):
        fit(*build_tiny_game("venn", data={"sizes": (40, 24)}), 3, "model.ckpt")
    with pytest.warns(UserWarning, match="batch_size is 4, but the checkpoint has 8"):
        fit(*build_tiny_game("venn", data={"batch_size": 4}), 3, "model.ckpt")
