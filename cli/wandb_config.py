"""The `wandb` config section, and the setup and teardown of a W&B run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from gan_zoo.errors import InputError


@dataclass
class WandbConfig:
    """Weights & Biases options. The team and mode come from W&B settings, such as WANDB_ENTITY.

    Args:
        project: Log to this project as well as to the run directory.
        upload_best: When training ends, upload `best.ckpt` as an artifact.
    """

    project: str | None = None
    upload_best: bool = False


@rank_zero_only
def check_wandb_login(project: str) -> None:
    """Validate the W&B settings without contacting a server, so a run fails before reading data.

    Args:
        project: The value of `wandb.project`.

    Raises:
        InputError: If `project` is not a valid name, or W&B is online and has no API key.
    """
    import wandb

    try:
        wandb.Settings(project=project)
    except wandb.errors.UsageError as error:
        raise InputError(f"wandb.project={project!r} is invalid: {error}") from error
    is_online = wandb.setup().settings.mode in ("online", "shared")
    if is_online and not wandb.login(verify=False, prompt=False):
        raise InputError(
            f"wandb.project is {project!r}, but you are not logged in to W&B. Run `wandb login`, "
            "or set WANDB_API_KEY. Or set WANDB_MODE=offline, and upload later with `wandb sync`."
        )


def build_wandb_logger(project: str, run_directory: str | None, run_id: str | None) -> WandbLogger:
    """Build the W&B logger of a run.

    Args:
        project: The W&B project.
        run_directory: The directory for W&B's files, or None on ranks other than zero. A new W&B
            run is named after it, unless WANDB_NAME is set.
        run_id: The ID of the W&B run to resume, or None to start a new one.

    Returns:
        The logger.
    """
    run_name = None
    if run_directory and not run_id and "WANDB_NAME" not in os.environ:
        run_name = Path(run_directory).name
    return WandbLogger(name=run_name, save_dir=run_directory or ".", id=run_id, project=project)


@contextmanager
def finish_wandb_run(trainer: Trainer) -> Iterator[None]:
    """Finish the W&B run that `trainer` would leave open, with exit code 1 after an exception."""
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        if any(isinstance(logger, WandbLogger) for logger in trainer.loggers):
            import wandb

            wandb.finish(exit_code)
