"""Adapt torch's CPU thread count to the number of cores that other processes leave idle."""

import math
import os
import time
from typing import Any, NamedTuple

import psutil
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info

_WINDOW_SECONDS = 1.0
_LOAD_TOLERANCE = 0.4
"""Fraction of a core that other processes may use before the core counts as occupied."""


class CpuUsage(NamedTuple):
    """Cumulative usage of the CPUs in this process's affinity mask.

    Attributes:
        cpu_count: Number of those CPUs.
        wall_seconds: Monotonic clock time of the measurement.
        other_process_seconds: CPU time that other processes have used on those CPUs.
    """

    cpu_count: int
    wall_seconds: float
    other_process_seconds: float


def read_cpu_usage() -> CpuUsage:
    """Return the current `CpuUsage`, over all CPUs if the platform has no affinity mask."""
    cpu_times = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        affinity = os.sched_getaffinity(0)
        allowed_times = [times for index, times in enumerate(cpu_times) if index in affinity]
        cpu_times = allowed_times or cpu_times
    busy_seconds = sum(times.user + times.system + getattr(times, "nice", 0) for times in cpu_times)
    return CpuUsage(
        cpu_count=len(cpu_times),
        wall_seconds=time.monotonic(),
        other_process_seconds=busy_seconds - time.process_time(),
    )


class AdaptiveThreads(Callback):
    """Reduce the thread count of CPU training while other processes occupy cores.

    Every operation waits for all of its threads, so one thread on a contended core slows a step far
    more than using one core fewer. The thread count affects rounding, so the callback does nothing
    if `OMP_NUM_THREADS` is set or the trainer is deterministic.
    """

    def __init__(self) -> None:
        self._max_thread_count = 0
        self._has_reported = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Record the initial thread count and CPU usage, if the thread count may be adapted."""
        is_deterministic = (
            "OMP_NUM_THREADS" in os.environ or torch.are_deterministic_algorithms_enabled()
        )
        if pl_module.device.type == "cpu" and not is_deterministic:
            self._max_thread_count = torch.get_num_threads()
            self._usage = read_cpu_usage()

    def on_train_batch_end(self, *args: Any) -> None:
        """Set the thread count from the load of other processes, at most once per second."""
        if self._max_thread_count < 2:
            return
        if time.monotonic() - self._usage.wall_seconds < _WINDOW_SECONDS:
            return
        previous_usage = self._usage
        self._usage = read_cpu_usage()
        other_seconds = self._usage.other_process_seconds - previous_usage.other_process_seconds
        load = other_seconds / (self._usage.wall_seconds - previous_usage.wall_seconds)
        idle_core_count = self._usage.cpu_count - math.ceil(load - _LOAD_TOLERANCE)
        thread_count = max(1, min(self._max_thread_count, idle_core_count))
        if thread_count < self._max_thread_count and not self._has_reported:
            self._has_reported = True
            rank_zero_info(
                "\nOther processes are using CPU cores, so training temporarily uses "
                f"{thread_count} of {self._max_thread_count} threads. For bit-identical runs, set "
                "OMP_NUM_THREADS."
            )
        torch.set_num_threads(thread_count)

    def on_train_end(self, *args: Any) -> None:
        """Restore the initial thread count."""
        if self._max_thread_count:
            torch.set_num_threads(self._max_thread_count)
            self._max_thread_count = 0

    def on_exception(self, *args: Any) -> None:
        """Restore the initial thread count."""
        self.on_train_end()
