"""A logger that creates and locks the run directory and writes its `metrics.csv`."""

import csv
import io
import shutil
import time
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from gan_zoo.errors import InputError
from gan_zoo.utils.files import attach_error_path, write_atomically

type MetricsRow = Mapping[str, Any]

_METADATA_FILE_NAMES = frozenset({".lock", ".slurm_job", "config.yaml"})


class RunFolder(Logger):
    """Log metrics to `metrics.csv` in a run directory that is created on first use.

    Args:
        root: Parent directory of the run directories.
        name: Prefix of the run directory's name. A timestamp follows it.
        previous_directory: Directory of the run that this one resumes. Its metrics are copied.
        earlier_step: Step at which training resumes. Rows after it are dropped, because the
            resumed run logs them again.
        in_place: Whether to write to `previous_directory` instead of a new directory.
    """

    def __init__(
        self,
        root: str | Path = "runs",
        name: str = "run",
        previous_directory: Path | None = None,
        resume_step: int = 0,
        in_place: bool = False,
    ) -> None:
        super().__init__()
        self.root = Path(root).expanduser()
        self._name = name
        self.previous_directory = previous_directory
        self.resume_step = resume_step
        self.in_place = in_place
        self._column_names = ["step"]

    @property
    def name(self) -> str:
        """The prefix of the run directory's name."""
        return self._name

    @property
    def version(self) -> None:
        """None, because the timestamp in the directory's name identifies the run."""
        return None

    @property
    def save_dir(self) -> str | None:
        """The run directory on rank zero, else None. `trainer.log_dir` has it on every rank."""
        return str(self.path) if getattr(rank_zero_only, "rank", 0) == 0 else None

    @cached_property
    def path(self) -> Path:
        """The run directory. The first access creates it, locks it and writes `metrics.csv`.

        Raises:
            InputError: If another process holds the directory's lock.
        """
        directory = (
            self.previous_directory
            if self.previous_directory and self.in_place
            else self._create_directory()
        )
        self._lock = FileLock(directory / ".lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Run directory {directory} is locked by another process.") from None
        previous_rows = (
            read_metrics(self.previous_directory / "metrics.csv") if self.previous_directory else []
        )
        retained_rows = [row for row in previous_rows if int(row["step"]) <= self.resume_step]
        self._write_metrics(directory, retained_rows)
        return directory

    def _create_directory(self) -> Path:
        """Create `<name>-<timestamp>` under `root`, with a numeric suffix if the name exists."""
        self.root.mkdir(parents=True, exist_ok=True)
        stem = f"{self._name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in count(1):
            directory = self.root / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                directory.mkdir()
            except FileExistsError:
                continue
            break
        return directory

    def _write_metrics(self, directory: Path, rows: list[MetricsRow]) -> None:
        """Replace `metrics.csv` atomically with `rows`, adding their new columns to the header."""
        row_keys = [key for row in rows for key in row]
        self._column_names = list(dict.fromkeys(self._column_names + row_keys))
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, self._column_names)
        writer.writeheader()
        writer.writerows(rows)
        with write_atomically(directory / "metrics.csv") as file:
            file.write(buffer.getvalue().encode())

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Append a row to `metrics.csv`, rewriting the file if `metrics` adds a column."""
        path = self.path / "metrics.csv"
        row = {"step": step or 0} | {name: f"{value:.6g}" for name, value in metrics.items()}
        if row.keys() <= set(self._column_names):
            with attach_error_path(path), path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._column_names).writerow(row)
        else:
            self._write_metrics(self.path, [*read_metrics(path), row])

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, because `config.yaml` records the hyperparameters."""

    def finalize(self, status: str) -> None:
        """Release the lock, and delete a new directory if the run failed without any output."""
        if lock := vars(self).pop("_lock", None):
            lock.release()
            output_names = {path.name for path in self.path.iterdir()} - _METADATA_FILE_NAMES
            metrics_path = self.path / "metrics.csv"
            is_empty = output_names == {"metrics.csv"} and not read_metrics(metrics_path)
            if status == "failed" and is_empty and not self.in_place:
                shutil.rmtree(self.path)


def read_metrics(path: Path) -> list[MetricsRow]:
    """Read a metrics file, ignoring the incomplete last line that a killed process can leave.

    Args:
        path: Path of a `metrics.csv` file.

    Returns:
        One mapping from column name to string value per row. Empty if the file does not exist.
    """
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    complete_lines = text[: text.rfind("\n") + 1]
    return list(csv.DictReader(io.StringIO(complete_lines)))
