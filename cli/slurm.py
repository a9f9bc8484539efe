"""Requeue a SLURM job at an iteration boundary, and resume only the run that it started."""

import hashlib
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch import Trainer

from gan_zoo.utils.files import write_atomically
from gan_zoo.utils.private_api import get_requeue_signal

log = logging.getLogger(__name__)

_MARKER_NAME = ".slurm_job"


def compute_job_key(arguments: Sequence[str]) -> str | None:
    """Identify one command of the current SLURM job, across requeues.

    Args:
        arguments: The command's config paths and flags.

    Returns:
        The job ID and a hash of the working directory and `arguments`, or None outside SLURM.
    """
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        return None
    command = repr([str(Path.cwd()), *arguments]).encode()
    return f"{job_id} {hashlib.sha256(command).hexdigest()[:16]}"


def mark_run(run_directory: Path, job_key: str) -> None:
    """Write `job_key` to the marker file in `run_directory`."""
    with write_atomically(run_directory / _MARKER_NAME) as file:
        file.write(job_key.encode())


def find_requeued_checkpoint(root: Path, job_key: str | None) -> Path | None:
    """Find the checkpoint that a command wrote before SLURM requeued its job.

    Args:
        root: The directory that contains the run directories.
        job_key: The command's key, from `compute_job_key`.

    Returns:
        The newest `last.ckpt` of a run marked with `job_key`, or None if there is none or the job
        has not been restarted.
    """
    if not job_key or not int(os.environ.get("SLURM_RESTART_COUNT") or 0):
        return None
    paths = [
        marker.parent / "checkpoints" / "last.ckpt"
        for marker in root.expanduser().glob(f"*/{_MARKER_NAME}")
        if os.access(marker, os.R_OK) and marker.read_text() == job_key
    ]
    return max(filter(Path.is_file, paths), key=lambda path: path.stat().st_mtime, default=None)


@contextmanager
def handle_requeue(trainer: Trainer) -> Iterator[None]:
    """Convert the requeue signal to SIGTERM, which saves a checkpoint, and then requeue the job.

    Args:
        trainer: The trainer that runs inside the context. No handler is installed if it has no
            requeue signal, or outside the main thread.
    """
    signal_number = get_requeue_signal(trainer)
    if not signal_number or threading.current_thread() is not threading.main_thread():
        yield
        return
    is_requeue_requested = False

    def stop_training(*_: object) -> None:
        nonlocal is_requeue_requested
        is_requeue_requested = True
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # The data is still loading.
            raise SystemExit(128 + signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)

    previous_handler = signal.signal(signal_number, stop_training)
    try:
        yield
    except SystemExit:
        if is_requeue_requested and trainer.is_global_zero:
            _requeue_job()
        raise
    finally:
        signal.signal(signal_number, previous_handler)


def _requeue_job() -> None:
    job_id = os.environ["SLURM_JOB_ID"]
    if array_id := os.environ.get("SLURM_ARRAY_JOB_ID"):
        job_id = f"{array_id}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if exit_code := subprocess.call(["scontrol", "requeue", job_id]):
        log.warning(f"`scontrol requeue {job_id}` failed with status {exit_code}.")
