"""Running a campaign in the background, and looking at its processes."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import (
    BACKTALK,
    wait_until,
)

# For --no-sandbox: a network with only loopback, as the sandbox would have given.
OFFLINE = (
    *("unshare", "--user", "--map-root-user", "--net", sys.executable, "-c"),
    "import os, sys; from backtalk._target.sandbox.namespaces import raise_loopback;"
    " raise_loopback(); os.execv(sys.argv[1], sys.argv[1:])",
)


@contextmanager
def running(tmp_path, *arguments, **streams):
    streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [BACKTALK, "fuzz", "--time", "3m", "-o", "out", *map(str, arguments)]
    if "--no-sandbox" in arguments:
        command[:0] = OFFLINE
    with subprocess.Popen(command, cwd=tmp_path, **streams) as process:
        try:
            wait_until((tmp_path / "out/campaign.sqlite").exists)
            yield process
        finally:
            process.kill()


def only_child(process):
    return int(Path(f"/proc/{process}/task/{process}/children").read_text())


def is_alive(task):
    with suppress(OSError):
        return b") Z" not in Path(f"/proc/{task}/stat").read_bytes()
    return False


def segments_and_mounts():
    tables = (Path("/proc", name).read_text() for name in ("sysvipc/shm", "mounts"))
    return {line for table in tables for line in table.splitlines()}
