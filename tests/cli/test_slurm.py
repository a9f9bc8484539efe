"""Requeueing under SLURM, with a fake `scontrol`, and termination by SIGTERM."""

import os
import signal
from pathlib import Path

import pytest
from lightning.pytorch import Callback

from gan_zoo.checkpoint.io import read_checkpoint
from gan_zoo.cli.main import main
from tests import processes
from tests.support import (
    assert_identical,
    build_tiny_game,
    fit,
    get_only_run,
    read_metric,
    read_training_state,
)

FIT_ARGUMENTS = ["fit", "--config=delta_toy", "--trainer.accelerator=cpu", "--trainer.max_steps=6"]
FIT_ARGUMENTS += ["--trainer.limit_val_batches=0", "--trainer.log_every_n_steps=1"]
LAST_CHECKPOINT = "checkpoints/last.ckpt"


class SendSignal(Callback):
    """Send the signal SIGNAL_NAME in the hook SIGNAL_HOOK, both read from the environment."""

    def send_signal(self, hook):
        if os.environ.get("SIGNAL_HOOK") == hook:
            os.kill(os.getpid(), signal.Signals[os.environ["SIGNAL_NAME"]])

    def on_train_start(self, trainer, model):
        self.send_signal("train_start")

    def on_validation_start(self, trainer, model):
        self.send_signal("validation_start")

    def on_before_optimizer_step(self, trainer, model, optimizer):
        if trainer.global_step == 2 and optimizer is trainer.optimizers[1]:
            self.send_signal("between_updates")


CALLBACK_FLAG = "--trainer.callbacks=tests.cli.test_slurm.SendSignal"


@pytest.fixture
def fake_slurm(tmp_path):
    """Simulate SLURM job 71, with an `scontrol` that appends its arguments to `requeued`."""
    scontrol = tmp_path / "bin/scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text('#!/bin/sh\necho "$@" >> requeued\n')
    scontrol.chmod(0o755)
    os.environ["PATH"] = f"{scontrol.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {"SLURM_JOB_ID": "71", "SLURM_JOB_NAME": "train", "SLURM_NTASKS": "1"}
    os.environ |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    os.environ |= {"SIGNAL_HOOK": "between_updates", "SIGNAL_NAME": "SIGUSR1"}


def run_job(*arguments):
    """Run the command in a subprocess, and return its exit code."""
    with processes.start_processes(main, list(arguments)) as job:
        return processes.wait_for_exit_codes(job)[0]


def test_requeue_resumes_only_run_of_same_job(fake_slurm):
    assert run_job(*FIT_ARGUMENTS, CALLBACK_FLAG) == 143
    assert Path("requeued").read_text() == "requeue 71\n"
    run_directory = get_only_run()
    assert read_checkpoint(run_directory / LAST_CHECKPOINT)["global_step"] == 3
    Path("runs/hpc_ckpt_1.ckpt").write_bytes((run_directory / LAST_CHECKPOINT).read_bytes())

    os.environ |= {"SIGNAL_HOOK": "", "SLURM_JOB_ID": "72", "SLURM_RESTART_COUNT": "1"}
    assert run_job(*FIT_ARGUMENTS, CALLBACK_FLAG) == 0
    (other_directory,) = set(Path("runs").glob("*/")) - {run_directory}
    assert list(read_metric(other_directory, "loss/d1")) == [1, 2, 3, 4, 5, 6]

    os.environ["SLURM_JOB_ID"] = "71"
    for _ in range(2):  # The first run resumes, and the second finds the run complete.
        assert run_job(*FIT_ARGUMENTS, CALLBACK_FLAG) == 0
        assert len(list(Path("runs").glob("*/"))) == 2
    assert_identical(
        read_training_state(run_directory / LAST_CHECKPOINT),
        read_training_state(other_directory / LAST_CHECKPOINT),
    )


def fit_stock_trainer():
    fit(*build_tiny_game("delta"), 6, callbacks=[SendSignal()]).save_checkpoint("final.ckpt")


def test_stock_trainer_requeues_at_iteration_boundary(fake_slurm):
    processes.run_processes(fit_stock_trainer)
    expected = read_training_state("final.ckpt")
    assert read_checkpoint("hpc_ckpt_1.ckpt")["global_step"] == 3
    os.environ["SIGNAL_HOOK"] = ""
    processes.run_processes(fit_stock_trainer)
    assert_identical(read_training_state("final.ckpt"), expected)


def test_sigterm_before_first_step_saves_and_exits_non_zero():
    os.environ |= {"SIGNAL_HOOK": "train_start", "SIGNAL_NAME": "SIGTERM"}
    assert run_job(*FIT_ARGUMENTS, CALLBACK_FLAG) == 143
    assert read_checkpoint(get_only_run() / LAST_CHECKPOINT)["global_step"] == 1


def test_sigterm_without_checkpointing_exits_non_zero():
    os.environ |= {"SIGNAL_HOOK": "between_updates", "SIGNAL_NAME": "SIGTERM"}
    assert run_job(*FIT_ARGUMENTS, CALLBACK_FLAG, "--trainer.enable_checkpointing=false") == 143


def test_sigterm_during_validate_exits_non_zero():
    main(FIT_ARGUMENTS)
    os.environ |= {"SIGNAL_HOOK": "validation_start", "SIGNAL_NAME": "SIGTERM"}
    flags = [
        f"--ckpt_path={get_only_run() / LAST_CHECKPOINT}",
        "--trainer.limit_val_batches=2",
        CALLBACK_FLAG,
    ]
    assert run_job("validate", *flags) == 143
