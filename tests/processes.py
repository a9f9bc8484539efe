"""Run test functions in subprocesses, optionally as distributed ranks on the loopback interface.

The subprocesses come from a fork server that has already imported torch.
"""

import multiprocessing
import os
import socket
import time
from contextlib import contextmanager
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["gan_zoo.cli.training"])
TIMEOUT_SECONDS = 90


def find_free_port():
    """Return an unused TCP port on the loopback interface."""
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def _call_with_environment(environment, function, arguments):
    os.environ.clear()  # The fork server inherits the environment of the first test.
    os.environ.update(environment)
    function(*arguments)


@contextmanager
def start_processes(function, *arguments, ranks=1):
    """Yield `ranks` processes that run `function`, and kill any that are alive on exit."""
    environments = [dict(os.environ)]
    if ranks > 1:
        job_environment = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(find_free_port()),
            "NODE_RANK": "0",
        }
        environments = [job_environment | {"LOCAL_RANK": str(rank)} for rank in range(ranks)]
    processes = [
        CONTEXT.Process(target=_call_with_environment, args=(environment, function, arguments))
        for environment in environments
    ]
    try:
        for process in processes:
            process.start()
        yield processes
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def wait_for_exit_codes(processes):
    """Return each process's exit code, or None if it is still running after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
    return [process.exitcode for process in processes]


def run_processes(function, *arguments, ranks=1):
    """Run `function` in `ranks` processes, and assert that each exits with status 0."""
    with start_processes(function, *arguments, ranks=ranks) as processes:
        assert wait_for_exit_codes(processes) == [0] * ranks


def wait_for_file(pattern, directory="."):
    """Poll a directory until a path matches the glob `pattern`, and return that path."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (matches := list(Path(directory).glob(pattern))):
        assert time.monotonic() < deadline, f"No file matched {pattern!r} in {TIMEOUT_SECONDS} s"
        time.sleep(0.005)
    return matches[0]
