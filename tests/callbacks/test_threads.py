"""Thread counts under simulated CPU load. A benchmark measures the speed under contention."""

import os

import pytest
import torch

from gan_zoo import DeltaGAN
from gan_zoo.callbacks import threads
from gan_zoo.cli.main import main


@pytest.mark.parametrize(
    ("flags", "is_omp_num_threads_set", "expected_counts"),
    [
        ([], False, [2, 2, 1, 1, 2]),
        ([], True, [2] * 5),
        (["--trainer.deterministic=true"], False, [2] * 5),
    ],
)
def test_thread_count_tracks_idle_cores(
    flags, is_omp_num_threads_set, expected_counts, monkeypatch
):
    usages = (
        threads.CpuUsage(cpu_count=2, wall_seconds=index, other_process_seconds=seconds)
        for index, seconds in enumerate([0, 0.1, 1.1, 3.0, 3.0, 4.0])
    )
    monkeypatch.setattr(threads, "read_cpu_usage", lambda: next(usages))
    thread_counts = []
    monkeypatch.setattr(
        DeltaGAN, "observe", lambda *_: thread_counts.append(torch.get_num_threads())
    )
    if not is_omp_num_threads_set:
        del os.environ["OMP_NUM_THREADS"]
    torch.set_num_threads(2)
    try:
        trainer_flags = ["--trainer.max_steps=5", "--trainer.limit_val_batches=0", *flags]
        main(["fit", "--config=delta_toy", "--trainer.accelerator=cpu", *trainer_flags])
        assert thread_counts == expected_counts
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
