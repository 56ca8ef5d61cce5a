"""Executions a second, stability, edges and memory for each executor, and for AFLNet.

Every row is a real campaign from the same seeds, run alone. `make test-servers` prepares ProFTPD
and vsftpd; other programs are taken by path.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._model.errors import SetupError
from backtalk._report.compare.aflnet import AflnetOutput
from backtalk._report.compare.folder import TrialPath
from backtalk._target.server.proc.idleness import descendants
from benchmarks.aflnet import Aflnet, edges_in
from benchmarks.peers import run_trial
from benchmarks.saved import Saved
from benchmarks.subjects import existing_file
from testbed import servers
from testbed.servers import Subject

_EXECUTORS = ("restart", "fork", "snapshot", "auto")
_BACKTALK = (sys.executable, "-m", "backtalk")


@dataclass(frozen=True)
class Row:
    execs_per_sec: float = 0
    stability: float = 0
    edges: int = 0
    memory_mb: float = 0
    note: str = ""


def measure_backtalk(subject: Subject, executor: str, seconds: float) -> Row:
    folder = subject.folder / "campaign"
    options = ("-o", str(folder), "--executor", executor, "--time", str(seconds), "--seed", "1")
    with tempfile.TemporaryFile("w+") as log:
        fuzzer = subprocess.Popen(
            [*_BACKTALK, "fuzz", *options, *subject.arguments],
            cwd=subject.folder,
            stdout=log,
            stderr=log,
        )
        memory_mb = 0.0
        while fuzzer.poll() is None:
            memory_mb = max(memory_mb, _memory_mb(fuzzer.pid))
            time.sleep(1)
        log.seek(0)
        warnings = [line.strip() for line in log if line.startswith(("error:", "warning:"))]
    if fuzzer.returncode > 1:
        return Row(note=" ".join(warnings))
    status = json.loads(subprocess.check_output([*_BACKTALK, "status", str(folder), "--json"]))
    note = f"took {status['executor']}" if executor == "auto" else ""
    if any("disagrees" in remark for remark in warnings):
        note = "disagrees with restart"
    return Row(status["execs_per_sec"], status["stability"], status["edges"], memory_mb, note)


def _memory_mb(process: int) -> float:
    """The sum of the peak resident sizes of backtalk's own processes."""
    total_kb = 0
    for each in {process, *descendants(process)}:
        with suppress(OSError, IndexError):
            if b"backtalk" in Path(f"/proc/{each}/cmdline").read_bytes().partition(b"\0")[2][:16]:
                total_kb += int(
                    Path(f"/proc/{each}/status").read_text().split("VmHWM:")[1].split()[0]
                )
    return total_kb * 1024 / 1e6


def measure_aflnet(subject: Subject, program: Path, seconds: float) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        try:
            run_trial(Aflnet(program), subject, seconds, slot := TrialPath(Path(folder), 1))
        except SetupError as error:
            print(error.server_output.decode(errors="replace")[-2000:], file=sys.stderr)
            return Row(note=error.problem)
        speed = AflnetOutput.read(slot.path).speed
        return Row(speed.execs / seconds, speed.stability, edges_in(slot.path))


def _in_new_folder(
    measure: Callable[..., Row], set_up: Callable[[Path], Subject], seconds: float
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return asdict(measure(set_up(Path(folder)), seconds=seconds))


def print_table(server: str, rows: dict[str, Row]) -> None:
    baseline = "AFLNet" if rows.get("AFLNet", Row()).execs_per_sec else next(iter(rows))
    print(f"\n| {server} | execs/s | against {baseline} | stability | edges | memory | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name, row in rows.items():
        ratio = row.execs_per_sec / (rows[baseline].execs_per_sec or float("inf"))
        cells = (
            f"{row.execs_per_sec:,.1f}" if row.execs_per_sec else "",
            f"{ratio:.1f}x" if ratio else "",
            f"{row.stability:.1%}" if row.edges else "",
            f"{row.edges:,}" if row.edges else "",
            f"{row.memory_mb:.0f} MB" if row.memory_mb else "",
        )
        print("|", " | ".join((name, *cells, row.note)), "|")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each row (default: 30)")
    parser.add_argument("--executor", action="append", choices=_EXECUTORS, help="default: all")
    parser.add_argument("--server", action="append", help="default: all that are at hand")
    parser.add_argument("--aflnet", type=existing_file, help="AFLNet's afl-fuzz")
    parser.add_argument("--lightftp", type=existing_file, help="an instrumented fftp")
    parser.add_argument(
        "--live555", type=existing_file, help="an instrumented testOnDemandRTSPServer"
    )
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    subjects: dict[str, Callable[[Path], Subject]] = {}
    if servers.INSTRUMENTED_PROFTPD.exists():
        subjects |= {"proftpd": servers.proftpd, "vsftpd": servers.vsftpd}
    for name, set_up in (("lightftp", servers.lightftp), ("live555", servers.live555)):
        if program := getattr(arguments, name):
            subjects[name] = partial(set_up, program=program)
    if not subjects or set(arguments.server or ()) - set(subjects):
        sys.exit(f"error: The servers at hand are {list(subjects)}. Run testbed/prepare.sh first.")

    saved = Saved(arguments.results)
    for server in arguments.server or subjects:
        measures: dict[str, Callable[..., Row]] = {
            executor: partial(measure_backtalk, executor=executor)
            for executor in arguments.executor or _EXECUTORS
        }
        if arguments.aflnet and server != "vsftpd":  # AFLNet needs instrumentation
            measures["AFLNet"] = partial(measure_aflnet, program=arguments.aflnet)
        rows = {}
        for name, measure in measures.items():
            key = f"{server}, {name}, {arguments.seconds:g} s"
            run = partial(_in_new_folder, measure, subjects[server], arguments.seconds)
            rows[name] = Row(**saved.row(key, run))
        print_table(server, rows)


if __name__ == "__main__":
    main()
