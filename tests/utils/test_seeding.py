from types import SimpleNamespace

import pytest
import torch

from gan_zoo.utils.seeding import seed_rng


def test_seed_rng_seeds_requested_device_instead_of_current_device(monkeypatch):
    """Two CPU generators mock those of two CUDA devices. Device 0 is the current device."""
    create_generator = torch.Generator
    generators = [create_generator().manual_seed(index) for index in range(2)]
    cuda = SimpleNamespace(
        get_rng_state=lambda device: generators[device.index].get_state(),
        set_rng_state=lambda state, device: generators[device.index].set_state(state),
        manual_seed=generators[0].manual_seed,
    )
    monkeypatch.setattr(torch, "get_device_module", lambda device: cuda)
    monkeypatch.setattr(torch, "Generator", lambda device: create_generator())
    with seed_rng("key", device=torch.device("cuda:1")):
        assert [rng.initial_seed() for rng in generators] == [0, torch.initial_seed()]
    assert [rng.initial_seed() for rng in generators] == [0, 1]


@pytest.mark.gpu
def test_seed_rng_on_cuda_depends_only_on_key_and_restores_state():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    initial_state = torch.cuda.get_rng_state(device)
    samples = []
    for key in ("a", "a", "b"):
        with seed_rng(key, device=device):
            samples.append(torch.rand(4, device=device).tolist())
    assert samples[0] == samples[1] != samples[2]
    assert torch.equal(torch.cuda.get_rng_state(device), initial_state)
