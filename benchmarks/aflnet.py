"""Running AFLNet inside backtalk's sandbox."""

import io
import os
import shlex
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from backtalk._campaign.job import Link
from backtalk._model.errors import SetupError
from backtalk._target.local import LocalServer
from backtalk._workers.process import run_job
from testbed.servers import Subject

# As AFLNet's README gives them, with no memory cap.
DOCUMENTED = ("-d", "-D", "10000", "-q", "3", "-s", "3", "-E", "-K", "-R", "-m", "none")
# It need not wait for the server to start, as it tries to connect until then. It waits a tenth as
# long for more of a reply, which takes a patch: SO_RCVTIMEO rounds up to the kernel's ticks.
TUNED = ("-d", "-D", "1000", "-w", "100", *DOCUMENTED[3:])
_ENVIRONMENT = {
    "AFL_NO_UI": "1",
    "AFL_NO_AFFINITY": "1",
    "AFL_SKIP_CPUFREQ": "1",
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES": "1",
}
_TIME_TO_STOP_S = 30


@dataclass(frozen=True)
class Aflnet:
    program: Path
    flags: tuple[str, ...]
    subject: Subject
    seconds: float

    def fuzz_into(self, folder: Path) -> None:
        archive = run_job(self.subject.target, self, lambda event: None)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")

    def run(self, server: LocalServer, link: Link) -> bytes:
        """In the sandbox, which cannot write to the host's files."""
        # A worker's own policy would delay a fuzzer that wakes from timers.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as files:
            files.add(self._fuzz(), ".")
        return archive.getvalue()

    def _fuzz(self) -> Path:
        subject, output = self.subject, Path("/dev/shm/aflnet")
        command = [
            *(str(self.program), *self.flags, "-i", "seeds", "-o", str(output)),
            # Padded, as AFLNet does not end its copy of this, and would read on into its stack.
            *("-N", f"tcp://127.0.0.1/{subject.port}".ljust(79), "-P", subject.protocol.upper()),
            *_cleanup_flags(subject.folder / subject.written),
            *("--", *subject.command, *subject.one_process_flags),
        ]
        log = Path("/dev/shm/aflnet.log")
        with log.open("wb") as file:
            fuzzer = subprocess.Popen(
                command, cwd=subject.folder, env=os.environ | _ENVIRONMENT, stdout=file, stderr=file
            )
        if _ends_within(fuzzer, self.seconds):
            raise SetupError("AFLNet stopped early.", "See its output.", log.read_bytes())
        fuzzer.terminate()  # not SIGINT, which it ignores while it runs the clean-up script
        if not _ends_within(fuzzer, _TIME_TO_STOP_S):
            raise SetupError("AFLNet stalled on this server.", "See its output.", log.read_bytes())
        return output


def _ends_within(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    """Orphans are reaped meanwhile, as init would: AFLNet spins until its server's id is gone."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        ended, _ = os.waitpid(-1, os.WNOHANG)
        if ended == process.pid:
            return True
        if not ended:
            time.sleep(0.05)
    return False


def _cleanup_flags(root: Path) -> tuple[str, ...]:
    """AFLNet resets a server's files with a script of the user's."""
    if not root.exists():
        return ()
    script, pristine, quoted = Path("/dev/shm/reset"), "/dev/shm/root", shlex.quote(str(root))
    subprocess.run(["cp", "-a", root, pristine], check=True)
    script.write_text(f"#!/bin/sh\nrm -rf {quoted}\nexec cp -a {pristine} {quoted}\n")
    script.chmod(0o755)
    return "-c", str(script)
