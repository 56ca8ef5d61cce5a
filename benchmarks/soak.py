"""One long campaign: does anything grow but the corpus?"""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from backtalk._model.events import Status
from backtalk._target.server.proc.idleness import descendants
from benchmarks.cells import Cell
from benchmarks.results import Results
from benchmarks.tables import markdown

Look = tuple[float, int, int, float]
"""The time, and the processes, descriptors and megabytes of backtalk and the server together."""

_ROWS = 10
_LOOK_EVERY_S = 1


def watch(fuzzer: "subprocess.Popen[bytes]") -> list[Look]:
    looks, started = list[Look](), time.monotonic()
    while fuzzer.poll() is None:
        processes, descriptors, memory_kb = {fuzzer.pid, *descendants(fuzzer.pid)}, 0, 0
        for process in processes:
            with suppress(OSError, IndexError):
                descriptors += len(os.listdir(f"/proc/{process}/fd"))
                sizes = Path(f"/proc/{process}/smaps_rollup").read_text()
                memory_kb += int(sizes.split("\nPss:")[1].split()[0])
        looks.append((time.monotonic() - started, len(processes), descriptors, memory_kb / 1024))
        time.sleep(_LOOK_EVERY_S)
    return looks


def with_corpus(
    looks: Sequence[Look], statuses: Sequence[Status]
) -> list[tuple[float, int, int, float, int]]:
    times, sizes = zip(*((each.elapsed_s, each.corpus) for each in statuses), strict=True)
    return [(*look, int(np.interp(look[0], times, sizes))) for look in looks]


@dataclass(frozen=True)
class SoakTable:
    cells: Sequence[Cell]

    def render(self, results: Results) -> Iterator[str]:
        """A look may fall in a case or between two, so a row has the least and most of many."""
        for result in (each for cell in self.cells for each in results.of(cell)):
            step_s, rows = result.seconds / _ROWS, []
            for end_s in (step_s * number for number in range(1, _ROWS + 1)):
                if looks := [each for each in result.usage if 0 <= end_s - each[0] < step_s]:
                    _, *columns, corpus = zip(*looks, strict=True)
                    ranges = (f"{min(each):.0f} to {max(each):.0f}" for each in columns)
                    rate = (result.execs_at(end_s) - result.execs_at(end_s - step_s)) / step_s
                    rows.append((f"{end_s / 60:.0f}", *ranges, f"{corpus[-1]:,}", f"{rate:,.0f}"))
            headings = "Minute", "Processes", "Descriptors", "Memory, MiB", "Corpus", "execs/s"
            yield markdown(headings, rows, text_columns=0)
