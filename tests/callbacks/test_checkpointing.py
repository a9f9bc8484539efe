"""Checkpoint selection, and saving under signals, SIGKILL, write errors and divergence."""

import contextlib
import os
import random
import resource
import signal
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from gan_zoo import DeltaGAN, InputError
from gan_zoo.callbacks import AtomicCheckpointIO, Checkpoints
from gan_zoo.checkpoint.io import read_checkpoint
from gan_zoo.cli.main import main
from gan_zoo.errors import DivergedError
from tests import processes
from tests.support import assert_identical, build_tiny_game, fit, get_only_run, read_training_state

LAST_PATH = Path("checkpoints/last.ckpt")
BEST_PATH = Path("checkpoints/best.ckpt")
VALIDATE_EVERY_2_STEPS = {"val_check_interval": 2, "check_val_every_n_epoch": None}


def fit_with_checkpoints(
    step_count, ckpt_path=None, every_n_steps=1000, callbacks=(), accuracies=None, **options
):
    """Train a tiny Δ-GAN. `accuracies` maps each validation step to a stubbed accuracy."""
    model, datamodule = build_tiny_game("delta")
    if accuracies:
        model.compute_metrics = lambda: {"accuracy": torch.tensor(accuracies[model.global_step])}
    return fit(
        model,
        datamodule,
        step_count,
        ckpt_path,
        enable_checkpointing=True,
        callbacks=[*callbacks, Checkpoints(every_n_steps)],
        plugins=[AtomicCheckpointIO()],
        **options,
    )


def test_checkpoints_track_last_step_and_best_metric_across_resume():
    accuracies = {2: 0.5, 4: 0.9, 6: 0.7, 7: 0.1, 8: 0.8, 9: 0.2}
    for step_count, ckpt_path in [(7, None), (9, LAST_PATH)]:
        fit_with_checkpoints(step_count, ckpt_path, accuracies=accuracies, **VALIDATE_EVERY_2_STEPS)
        assert read_checkpoint(LAST_PATH)["global_step"] == step_count
        assert read_checkpoint(BEST_PATH)["global_step"] == 4


def fit_with_scores(game_name, scores, checkpoints_callback):
    """Report `scores` at steps 2, 4 and 6, and return the step of `best.ckpt`."""
    model, datamodule = build_tiny_game(game_name)
    model.compute_metrics = lambda: {
        name: torch.tensor(values[model.global_step // 2 - 1]) for name, values in scores.items()
    }
    fit(
        model,
        datamodule,
        6,
        callbacks=[checkpoints_callback],
        enable_checkpointing=True,
        **VALIDATE_EVERY_2_STEPS,
    )
    return read_checkpoint(BEST_PATH)["global_step"]


@pytest.mark.parametrize(
    ("metric_name", "higher_is_better", "expected_step"),
    [
        ("distance", None, 6),
        ("kid_S1_judge", None, 6),
        ("region_accuracy", None, 4),
        ("custom", False, 6),
    ],
)
def test_best_checkpoint_uses_monitor_direction(metric_name, higher_is_better, expected_step):
    options = {} if higher_is_better is None else {"higher_is_better": higher_is_better}
    callback = Checkpoints(monitor=f"val/{metric_name}", **options)
    assert fit_with_scores("venn", {metric_name: [0.5, 0.9, 0.1]}, callback) == expected_step


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monitor": "val/custom"}, "set higher_is_better"),
        ({"monitor": "val/distance", "higher_is_better": True}, "would keep the worst"),
    ],
)
def test_checkpoints_reject_unknown_or_inverted_direction(options, message):
    scores = {"custom": [0.0] * 3, "distance": [0.0] * 3}
    with pytest.raises(InputError, match=message):
        fit_with_scores("venn", scores, Checkpoints(**options))


def test_best_checkpoint_keeps_early_accuracy_only_if_significantly_higher():
    scores = {"accuracy": [0.875, 0.75, 0.5], "accuracy_high": [0.98, 0.93, 0.78]}
    assert fit_with_scores("delta", scores, Checkpoints()) == 4


class SignalBeforeOptimizerStep(Callback):
    """Send `signal_number` to each of `signalled_ranks` during the third iteration."""

    def __init__(self, signal_number, signalled_ranks):
        self.signal_number = signal_number
        self.signalled_ranks = signalled_ranks

    def on_before_optimizer_step(self, trainer, model, optimizer):
        if trainer.global_step == 2 and trainer.global_rank in self.signalled_ranks:
            os.kill(os.getpid(), self.signal_number)


def fit_with_signal(device_count, signal_number=0, signalled_ranks=(), ckpt_path=None):
    callbacks = [SignalBeforeOptimizerStep(signal_number, signalled_ranks)]
    fit_with_checkpoints(6, ckpt_path, callbacks=callbacks, devices=device_count)


@pytest.mark.parametrize(
    ("signal_number", "rank_count", "signalled_ranks"),
    [
        (signal.SIGTERM, 1, [0]),
        (signal.SIGINT, 1, [0]),
        (signal.SIGTERM, 2, [0, 1]),
        (signal.SIGTERM, 2, [1]),
        (signal.SIGINT, 2, [0, 1]),
    ],
)
def test_signal_finishes_iteration_saves_and_exits_nonzero(
    signal_number, rank_count, signalled_ranks
):
    with processes.start_processes(
        fit_with_signal, rank_count, signal_number, signalled_ranks, ranks=rank_count
    ) as job:
        assert processes.wait_for_exit_codes(job) == [128 + signal_number] * rank_count
    assert read_checkpoint(LAST_PATH)["global_step"] == 3
    processes.run_processes(fit_with_signal, rank_count, 0, (), LAST_PATH, ranks=rank_count)
    resumed_state = read_training_state(LAST_PATH)
    processes.run_processes(fit_with_signal, rank_count, ranks=rank_count)
    assert_identical(resumed_state, read_training_state(LAST_PATH))


def fit_in_new_process_group(flags):
    os.setpgrp()
    main(["fit", "--config=delta_toy", "--trainer.log_every_n_steps=1", *flags])


def test_sigint_to_process_group_with_loader_workers_saves_checkpoint():
    flags = ["--data.num_workers=2", "--trainer.val_check_interval=3"]
    with processes.start_processes(fit_in_new_process_group, flags) as job:
        processes.wait_for_file("runs/*/checkpoints/last.ckpt")
        os.killpg(job[0].pid, signal.SIGINT)
        assert processes.wait_for_exit_codes(job) == [130]
    rows = (get_only_run() / "metrics.csv").read_text().splitlines()
    last_logged_step = int(rows[-1].split(",")[0])
    assert read_checkpoint(get_only_run() / LAST_PATH)["global_step"] == last_logged_step


def get_signal_handlers():
    return [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]


def test_checkpoints_restore_previous_signal_handlers():
    previous_handlers = get_signal_handlers()
    fit_with_checkpoints(1)
    assert get_signal_handlers() == previous_handlers


def save_until_killed():
    checkpoint = read_checkpoint(LAST_PATH)
    for save_index in count():
        checkpoint["padding"] = torch.full([1_000_000], save_index)
        AtomicCheckpointIO().save_checkpoint(checkpoint, LAST_PATH)
        Path("saving").touch()


def test_checkpoint_stays_complete_after_twenty_kills_at_random_times():
    fit_with_checkpoints(1)
    rng = random.Random(0)
    interrupted_write_count = 0
    for _ in range(20):
        with processes.start_processes(save_until_killed):
            processes.wait_for_file("saving").unlink()
            time.sleep(rng.uniform(0, 0.05))
        Path("saving").unlink(missing_ok=True)
        interrupted_write_count += LAST_PATH.with_name(".last.ckpt.partial").exists()
        assert len(read_checkpoint(LAST_PATH)["padding"].unique()) == 1
    assert interrupted_write_count, "no SIGKILL interrupted a write"
    assert fit_with_checkpoints(2, LAST_PATH).global_step == 2
    assert sorted(LAST_PATH.parent.iterdir()) == [BEST_PATH, LAST_PATH]


def resume_with_file_size_limit(ckpt_path):
    """Simulate a full disk with a file size limit of 100 kB."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    with Path("errors").open("w") as error_file, contextlib.redirect_stderr(error_file):
        main(["fit", f"--ckpt_path={ckpt_path}", "--trainer.max_steps=4"])


def test_full_disk_error_names_file_and_keeps_previous_checkpoint():
    main(["fit", "--config=delta_toy", "--trainer.max_steps=2", "--trainer.limit_val_batches=0"])
    ckpt_path = get_only_run() / LAST_PATH
    original_bytes = ckpt_path.read_bytes()
    with processes.start_processes(resume_with_file_size_limit, ckpt_path) as job:
        assert processes.wait_for_exit_codes(job) == [1]
    assert "last.ckpt" in Path("errors").read_text().splitlines()[-1]
    assert ckpt_path.read_bytes() == original_bytes
    assert list(ckpt_path.parent.iterdir()) == [ckpt_path]


def test_unwritable_directory_raises_and_keeps_previous_checkpoint(monkeypatch):
    fit_with_checkpoints(2)
    original_bytes = LAST_PATH.read_bytes()
    original_open = Path.open

    # File permissions do not restrict the superuser, so `Path.open` is patched instead.
    def open_read_only(path, mode="r", *args, **kwargs):
        if "w" in mode:
            raise PermissionError(13, "Permission denied")
        return original_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", open_read_only)
    with pytest.raises(PermissionError, match=r"\.ckpt"):
        fit_with_checkpoints(4, LAST_PATH)
    assert LAST_PATH.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("corrupted_value", "message"),
    [("loss", "supervised_y is nan at step 5"), ("weight", "not finite at step 6")],
)
def test_diverged_run_keeps_last_finite_checkpoint(corrupted_value, message):
    class InjectNonFiniteValue(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            if batch_idx == 4 and corrupted_value == "loss":
                model.auxiliary_losses.weights["supervised_y"] = float("nan")

        def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
            if batch_idx == 5 and corrupted_value == "weight":
                next(model.generators.parameters()).data.fill_(float("inf"))

    with pytest.raises(DivergedError, match=message):
        fit_with_checkpoints(20, every_n_steps=3, callbacks=[InjectNonFiniteValue()])
    assert read_checkpoint(LAST_PATH)["global_step"] == 3
    restored_model = DeltaGAN.load_from_checkpoint(LAST_PATH)
    assert all(parameter.isfinite().all() for parameter in restored_model.parameters())
