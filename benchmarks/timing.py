"""Timing and memory utilities shared by the gan-zoo and baseline measurements."""

import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from gan_zoo.cli import training
from gan_zoo.config import loader

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
_WARMUP_STEPS = 20 if ON_GPU else 1

Measurements = dict[str, float]
"""The values of one benchmark round, keyed by a label that includes the unit."""


def read_clock() -> float:
    """Return `time.perf_counter()` in seconds, after synchronising any CUDA device."""
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_seconds(function: Callable[[], Any]) -> float:
    """Return the wall time of one call to `function`, in seconds."""
    start_time = read_clock()
    function()
    return read_clock() - start_time


def measure_step_seconds(
    steps: Iterator[Any], step_count: int, warmup_steps: int = _WARMUP_STEPS
) -> float:
    """Return the mean wall time of a step of a training loop, in seconds.

    Args:
        steps: An iterator that runs one training step for each item.
        step_count: The number of timed steps.
        warmup_steps: The number of untimed steps before them.
    """
    list(islice(steps, warmup_steps))
    return measure_seconds(lambda: list(islice(steps, step_count))) / step_count


class StepCallback(Callback):
    """Calls `after_step` after each training step.

    The function is a class attribute, because the CLI instantiates callbacks from their class path.
    """

    after_step: Callable[[Trainer], Any]

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        """Call `after_step` with `trainer`."""
        StepCallback.after_step(trainer)


def run_fit(arguments: str, after_step: Callable[[Trainer], Any] = lambda trainer: None) -> Any:
    """Run `gan-zoo fit` on one device, with its logger and callbacks, in a temporary directory.

    Args:
        arguments: Command-line arguments, separated by whitespace.
        after_step: Called with the trainer after each training step.

    Returns:
        The CLI object, which holds `model`, `datamodule` and `trainer`.
    """
    config_names, flags = loader.extract_option(arguments.split(), "--config")
    config_paths = [loader.find_config(name) for name in config_names]
    StepCallback.after_step = staticmethod(after_step)
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        flags += [
            f"--trainer.default_root_dir={directory}",
            "--trainer.devices=1",
            f"--trainer.callbacks+={__name__}.{StepCallback.__name__}",
        ]
        return training.run_command("fit", config_paths, flags)


def measure_fit_step(arguments: str, step_count: int, warmup_steps: int = _WARMUP_STEPS) -> float:
    """Return the mean wall time of a step of `gan-zoo fit`, in seconds.

    Validation is disabled. The `upkeep` benchmark measures it.

    Args:
        arguments: Command-line arguments, separated by whitespace.
        step_count: The number of timed steps.
        warmup_steps: The number of untimed steps before them. It must be at least 1.
    """
    last_step = warmup_steps + step_count
    timestamps = []

    def record_timestamp(trainer: Trainer) -> None:
        if trainer.global_step in (warmup_steps, last_step):
            timestamps.append(read_clock())

    flags = f"--trainer.max_steps={last_step} --trainer.limit_val_batches=0"
    run_fit(f"{arguments} {flags}", record_timestamp)
    return (timestamps[1] - timestamps[0]) / step_count


def format_compact_json(value: Any) -> str:
    """Serialise `value` as JSON with no spaces after separators, for use as one argument."""
    return json.dumps(value, separators=(",", ":"))


def read_anonymous_megabytes() -> float:
    """Return this process's resident anonymous memory in MiB, on Linux.

    It excludes file-backed pages, such as those of a memory-mapped `ImageStore`.
    """
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1024
