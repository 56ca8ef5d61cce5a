"""A real Dask scheduler and workers on test hosts. Each is told its address, or it would look."""

import sys
from collections.abc import Mapping
from pathlib import Path

from testbed.hosts import Command, Host, Process

PORT = 8786
PYTHON: Command = (sys.executable,)


def _start(
    host: Host, role: str, options: Command, python: Command, environment: Mapping[str, str] | None
) -> Process:
    own = ["--host", host.address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [*python, "-m", f"distributed.cli.dask_{role}", *own, *options]
    # Its scratch folder is the host's own, as the locks in it hold process ids.
    scratch = {"DASK_TEMPORARY_DIRECTORY": str(host.folder)}
    return host.start(command, Path("/"), {**scratch, **(environment or {})})


def start_scheduler(
    host: Host,
    *options: str | Path,
    python: Command = PYTHON,
    environment: Mapping[str, str] | None = None,
) -> Process:
    return _start(host, "scheduler", ["--port", str(PORT), *options], python, environment)


def start_worker(
    host: Host,
    scheduler: str,
    *options: str | Path,
    python: Command = PYTHON,
    environment: Mapping[str, str] | None = None,
) -> Process:
    """One process with one thread, unless there are `options`."""
    options = options or ("--nthreads", "1", "--no-nanny")
    return _start(host, "worker", [scheduler, *options], python, environment)
