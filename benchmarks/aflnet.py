"""AFLNet, as a peer."""

import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from backtalk._model.errors import SetupError
from testbed.servers import Subject

# As AFLNet's README gives them, with no memory cap.
DOCUMENTED = ("-d", "-D", "10000", "-q", "3", "-s", "3", "-E", "-K", "-R", "-m", "none")
# It need not wait for the server to start, as it tries to connect until then.
TUNED = ("-d", "-D", "1000", *DOCUMENTED[3:])
# A tenth of its wait for more of a reply. SO_RCVTIMEO rounds either up to the kernel's ticks.
HASTY = (*TUNED, "-w", "100")
_ENVIRONMENT = {
    "AFL_NO_UI": "1",
    "AFL_NO_AFFINITY": "1",
    "AFL_SKIP_CPUFREQ": "1",
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES": "1",
}
_TIME_TO_STOP_S = 30
_MAP_BYTES = 1 << 16


@dataclass(frozen=True)
class Aflnet:
    program: Path
    flags: tuple[str, ...] = DOCUMENTED

    def run(self, subject: Subject, seconds: float) -> Path:
        output = Path("/dev/shm/aflnet")
        # Its FTP reads any lines that are answered with three digits.
        protocol = "FTP" if subject.protocol == "lines" else subject.protocol.upper()
        command = [
            *(str(self.program), *self.flags, "-i", "seeds", "-o", str(output)),
            # Padded, as AFLNet does not end its copy of this, and would read on into its stack.
            *("-N", f"tcp://127.0.0.1/{subject.port}".ljust(79), "-P", protocol),
            *_cleanup_flags(subject.folder / subject.written),
            *("--", *subject.command, *subject.one_process_flags),
        ]
        log = Path("/dev/shm/aflnet.log")
        with log.open("wb") as file:
            fuzzer = subprocess.Popen(
                command, cwd=subject.folder, env=os.environ | _ENVIRONMENT, stdout=file, stderr=file
            )
        if _ends_within(fuzzer, seconds):
            raise SetupError("AFLNet stopped early.", "See its output.", log.read_bytes())
        fuzzer.terminate()  # not SIGINT, which it ignores while it runs the clean-up script
        if not _ends_within(fuzzer, _TIME_TO_STOP_S):
            raise SetupError("AFLNet stalled on this server.", "See its output.", log.read_bytes())
        return output


def edges_in(output: Path) -> int:
    """By its own count, which it gives as a share of its map."""
    share = (output / "fuzzer_stats").read_text().partition("bitmap_cvg")[2].partition("%")[0]
    return round(float(share.strip(" :")) / 100 * _MAP_BYTES)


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
