"""Saving and loading checkpoints, including corrupt and untrusted files."""

import contextlib
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from torch import nn

from gan_zoo import DeltaGAN, InputError, TripleGANs, VennGAN
from gan_zoo.checkpoint.io import read_checkpoint
from gan_zoo.cli.main import main
from gan_zoo.config.embedded import read_embedded_config
from tests.support import (
    DOMAINS,
    GAMES,
    assert_identical,
    build_paired_data,
    build_tiny_game,
    copy_weights,
    fit,
    get_only_run,
    read_training_state,
    rename_format_1_keys,
)

MODEL_CLASSES = {
    "delta": DeltaGAN,
    "triple_s": TripleGANs,
    "venn": VennGAN,
    "venn_learned": VennGAN,
}
FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"


def compute_outputs(model, data):
    batch = data.training_batch(0)
    noise = torch.linspace(-1, 1, 32).view(8, 4)
    if isinstance(model, VennGAN):
        return [model.sample("S1+S2", noise=noise), model.assign(batch[0])[1], model.mixture]
    return [model.generate_x(batch.y, noise), model.generate_y(batch.x)]


class RecordInitialState(Callback):
    """Copy the step, state dict and optimiser moments before the first training step."""

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        if not hasattr(self, "step"):
            self.step = trainer.global_step
            self.weights = copy_weights(model)
            self.moments = [
                deepcopy(optimizer.state_dict()["state"]) for optimizer in trainer.optimizers
            ]


@pytest.mark.parametrize("game", GAMES)
def test_checkpoint_is_self_contained(game):
    model, data = build_tiny_game(game)
    fit(model, data).save_checkpoint("model.ckpt")
    loaded = MODEL_CLASSES[game].load_from_checkpoint("model.ckpt")
    assert_identical(copy_weights(loaded), copy_weights(model))
    assert_identical(compute_outputs(loaded, data), compute_outputs(model, data))
    assert loaded.arguments == model.arguments


@pytest.mark.parametrize("game", GAMES)
def test_format_1_reproduces_outputs_and_restores_training_state(game):
    """Never re-record these fixtures. A new format adds new fixtures and a migration."""
    path = FIXTURE_DIRECTORY / f"format1-{game}.ckpt"
    model = MODEL_CLASSES[game].load_from_checkpoint(path)
    _, data = build_tiny_game(game)
    expected_outputs = read_checkpoint(path)["expected_outputs"]
    torch.testing.assert_close(compute_outputs(model, data), expected_outputs, rtol=1e-4, atol=1e-5)

    saved_step, saved_weights, saved_moments, _ = read_training_state(path)
    saved_weights = rename_format_1_keys(saved_weights)
    assert all(saved_moments)
    # Overwrite the loaded tensors, so that they match only if `fit` restores them.
    for tensor in model.state_dict().values():
        tensor.fill_(7)
    restored = RecordInitialState()
    assert fit(model, data, 4, path, callbacks=[restored]).global_step == 4
    assert restored.step == saved_step
    assert_identical({key: restored.weights[key] for key in saved_weights}, saved_weights)
    assert_identical(restored.moments, saved_moments)


def test_cli_checkpoint_stores_domain_names_and_shapes(data_root):
    flags = ["--data.image_size=16", "--trainer.max_steps=1", f"--data.root={data_root}"]
    main(["fit", "--config=delta_celeba_cpu", *flags])
    model = DeltaGAN.load_from_checkpoint(get_only_run() / "checkpoints" / "best.ckpt")
    assert model.domains["x"].shape == (3, 16, 16)
    assert model.domains["y"].names[:2] == ("Male", "Smiling")


def test_load_requires_custom_network_as_argument():
    domain = DOMAINS["vector"]
    model = DeltaGAN(domain, domain, generator_y=nn.Linear(3, 3), noise_y=0)
    fit(model, build_paired_data(domain, domain)).save_checkpoint("custom.ckpt")
    with pytest.raises(InputError, match=r"your own Linear.*generator_y=\.\.\."):
        DeltaGAN.load_from_checkpoint("custom.ckpt")
    loaded = DeltaGAN.load_from_checkpoint("custom.ckpt", generator_y=nn.Linear(3, 3))
    assert_identical(copy_weights(loaded), copy_weights(model))


def set_unsupported_format(path):
    checkpoint = torch.load(path)
    checkpoint["gan_zoo"]["format"] = 99
    torch.save(checkpoint, path)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("<html>"), "not a gan-zoo checkpoint"),
        (lambda path: torch.save({"state_dict": {}}, path), "not a gan-zoo checkpoint"),
        (lambda path: torch.save(torch.ones(2), path), "not a gan-zoo checkpoint"),
        (Path.unlink, "no checkpoint at"),
        (set_unsupported_format, "has format 99"),
    ],
)
def test_load_reports_unreadable_file_in_one_line(corrupt_file, message, capsys):
    path = Path("model.ckpt")
    path.write_bytes((FIXTURE_DIRECTORY / "format1-delta.ckpt").read_bytes())
    corrupt_file(path)
    with pytest.raises(InputError, match=message):
        DeltaGAN.load_from_checkpoint(path)
    with pytest.raises(SystemExit):
        main(["fit", "--ckpt_path", str(path)])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_load_rejects_checkpoint_of_another_model_class():
    with pytest.raises(InputError, match="holds a VennGAN, not a DeltaGAN"):
        DeltaGAN.load_from_checkpoint(FIXTURE_DIRECTORY / "format1-venn.ckpt")


@pytest.mark.parametrize(
    ("extractor", "is_accepted"),
    [("resnet18.a1_in1k", True), ("hf-hub:someone/model", False), ("local-dir:weights", False)],
)
def test_embedded_config_accepts_only_registered_extractors(extractor, is_accepted):
    checkpoint = read_checkpoint(FIXTURE_DIRECTORY / "format1/classes_balance_muon.ckpt")
    callback = {
        "class_path": "gan_zoo.callbacks.ImageQuality",
        "init_args": {"extractor": extractor},
    }
    checkpoint["gan_zoo_config"]["trainer"]["callbacks"] = [callback]
    assert bool(read_embedded_config(checkpoint)) == is_accepted


class PicklePayload:
    """Creates the file `imported` when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("imported"),)


MARKER_CONFIG = {"class_path": "marker.Thing", "init_args": {}}
INJECTIONS = [
    ("anything", PicklePayload()),
    ("hyper_parameters", {"_class_path": "marker.Thing", "_instantiator": "marker.Thing"}),
    ("datamodule_hyper_parameters", {"_class_path": "marker.Thing"}),
    ("gan_zoo/model", "marker.Thing"),
    ("gan_zoo/arguments/generator_x", MARKER_CONFIG),
    ("gan_zoo/arguments/generator_x", {"name": "marker.Thing"}),
    ("gan_zoo/arguments/x_domain", {"__type__": "marker.Thing"}),
    ("gan_zoo_config/model/init_args/x_domain", "marker.Thing"),
    ("gan_zoo_config/model/init_args/generator_x.class_path", "marker.Thing"),
    ("gan_zoo_config/trainer/callbacks+", "marker.Thing"),
]


def generate_injections(section, key_path):
    """Yield (key path, value) for each nested key of `section` and each class reference syntax."""
    references = (MARKER_CONFIG, [MARKER_CONFIG], "marker.Thing", "{class_path: marker.Thing}")
    for key, value in section.items():
        for reference in references:
            yield f"{key_path}/{key}", reference
        if isinstance(value, dict):
            yield from generate_injections(value, f"{key_path}/{key}")


def test_load_never_imports_or_calls_code_named_in_checkpoint(monkeypatch, tmp_path):
    Path("marker.py").write_text("open('imported', 'w').close()\nclass Thing: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    flags = [f"--model.{name}.width=2" for name in ("generator_x", "generator_y", "discriminator")]
    main(["fit", "--config=delta_toy", "--trainer.max_steps=1", *flags])
    original_path = get_only_run() / "checkpoints" / "last.ckpt"

    def load_with_cli():
        main(["fit", "--ckpt_path=modified.ckpt", "--trainer.max_steps=2"])

    def load_with_api():
        DeltaGAN.load_from_checkpoint("modified.ckpt", weights_only=False)

    config = torch.load(original_path)["gan_zoo_config"]
    for key_path, value in [*INJECTIONS, *generate_injections(config, "gan_zoo_config")]:
        checkpoint = torch.load(original_path)
        *parent_keys, key = key_path.split("/")
        section = checkpoint
        for parent_key in parent_keys:
            section = section[parent_key]
        section[key] = value
        torch.save(checkpoint, "modified.ckpt")
        load_functions = [load_with_cli]
        if not key_path.startswith("gan_zoo_config"):
            load_functions.append(load_with_api)
        for load_checkpoint in load_functions:
            with contextlib.suppress(InputError, SystemExit):
                load_checkpoint()
            assert not Path("imported").exists(), key_path

    __import__("marker")  # Positive control: importing the module creates the file.
    del sys.modules["marker"]
    assert Path("imported").exists()
