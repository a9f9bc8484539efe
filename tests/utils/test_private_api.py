from pathlib import Path

import pytest
import torch
from lightning.pytorch.cli import LightningCLI

from gan_zoo.batches import PairedBatch
from gan_zoo.utils import private_api
from tests.support import build_tiny_game, fit


def test_lightning_cli_calls_overridden_parse_ckpt_path():
    assert "_parse_ckpt_path" in LightningCLI.__init__.__code__.co_names


def test_count_processed_batches_matches_step_count():
    model, data = build_tiny_game("delta")
    assert private_api.count_processed_batches(fit(model, data, 3)) == 3


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_cpu_has_native_bf16_matches_cpuinfo_flags():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert private_api.cpu_has_native_bf16() == bool(flags & {"avx512_bf16", "amx_tile"})


def test_get_attached_trainer_returns_none_before_fit():
    model, data = build_tiny_game("delta")
    assert private_api.get_attached_trainer(model) is None
    assert fit(model, data) is private_api.get_attached_trainer(model)


def test_get_constructor_arguments_includes_base_and_subclass():
    class Base:
        def __init__(self, size, depth=1):
            super().__init__()
            self.arguments = private_api.get_constructor_arguments(self)

    class Child(Base):
        def __init__(self, name, **kwargs):
            super().__init__(**kwargs)

    assert Child("a", size=2).arguments == {"name": "a", "size": 2, "depth": 1}


def test_map_tensors_recurses_into_named_tuples():
    mapped = private_api.map_tensors(
        torch.neg, PairedBatch(torch.ones(()), None, {"a": torch.ones(())}, 3)
    )
    assert (mapped.x, mapped.y, mapped.unpaired_x, mapped.unpaired_y) == (-1, None, {"a": -1}, 3)
