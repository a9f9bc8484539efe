"""Atomic file writes, file name limits and cache directory locking."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from platformdirs import user_cache_path

MAX_NAME_BYTES = 255


def shorten_name(name: str) -> str:
    """Return `name`, truncated and suffixed with a hash if it exceeds `MAX_NAME_BYTES`."""
    encoded = name.encode(errors="surrogateescape")
    if len(encoded) <= MAX_NAME_BYTES:
        return name
    suffix = f"~{hashlib.sha256(encoded).hexdigest()[:8]}"
    return encoded[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


@contextmanager
def attach_error_path(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` with `path` as its file name, which a failed `write` omits."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def write_atomically(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` if the block succeeds.

    Only one process at a time may write a path. The temporary file's name is fixed, so the next
    write overwrites a temporary file that a killed process left.

    Args:
        path: Destination file. Missing parent directories are created.
        sync: Whether to `fsync` the data before replacing `path`.

    Yields:
        The temporary file, open for binary writing.

    Raises:
        OSError: If writing fails. Its file name is `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(shorten_name(f".{path.name}.partial"))
    try:
        with attach_error_path(path):
            with temporary_path.open("wb") as file:
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


@contextmanager
def lock_cache_directory(name: str) -> Iterator[Path]:
    """Create a cache subdirectory and lock it exclusively. Other processes wait with no timeout.

    The cache root is `$GAN_ZOO_CACHE`, or else the user's cache directory. It is independent of
    the data directory.

    Args:
        name: Path of the subdirectory, relative to the cache root.

    Yields:
        The locked directory.
    """
    directory = Path(os.environ.get("GAN_ZOO_CACHE") or user_cache_path("gan-zoo")) / name
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"):
        yield directory
