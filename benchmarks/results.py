"""What was measured of each trial, and the folder that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cells import Cell


class Bug(NamedTuple):
    fingerprint: str
    title: str
    kind: str
    time_s: float
    fixed_by: str = ""
    """The first later build without it."""
    doubt: str = ""
    """Why that build may have it all the same."""


@dataclass(kw_only=True)
class Result:
    seconds: float
    """With its start. It may have ended early, at a finding."""
    speeds: list[tuple[float, int, float]]
    """The time, the executions until then, and the stability."""
    bugs: list[Bug] = field(default_factory=list)
    fuzzing_execs: int = 0
    """Those after the seeds."""
    fuzzing_s: float = 0
    """The time that it had for those, if its cell sets that."""
    edges: int = 0
    executor: str = ""
    later_invalid: float | None = None
    """The share of the second half of the mutants that the server refused."""
    coverage: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)
    """For each share in `Cell.counted_at`: the covered and the total of branches, and so on."""
    usage: list[tuple[float, int, int, float, int]] = field(default_factory=list)
    """In a soak: the time, processes, descriptors, megabytes and the size of the corpus."""
    took_s: float = 0
    """With setting up and measuring."""
    origin: str = ""
    """The commit and the machine."""

    def execs_at(self, time_s: float) -> float:
        times, execs, _ = zip((0, 0, 0), *self.speeds, strict=True)
        return float(np.interp(time_s, times, execs))

    def stability_at(self, time_s: float) -> float:
        return min(self.speeds, key=lambda each: abs(each[0] - time_s))[2]


@dataclass(frozen=True)
class Results:
    """SERVER/CELL/N.json is a finished trial. Beside it are its log and its fuzzer's output."""

    path: Path
    trials: int
    scale: float = 1
    """Of the length of every trial."""

    def folder_of(self, cell: Cell) -> Path:
        return self.path / cell.scaled(self.scale).name

    def file_of(self, cell: Cell, number: int) -> Path:
        return self.folder_of(cell) / f"{number}.json"

    def of(self, cell: Cell) -> list[Result]:
        files = (self.file_of(cell, number) for number in range(1, self.trials + 1))
        saved = [json.loads(file.read_text()) for file in files if file.exists()]
        return [Result(**each | {"bugs": [Bug(*bug) for bug in each["bugs"]]}) for each in saved]

    def save(self, cell: Cell, number: int, result: Result) -> None:
        file = self.file_of(cell, number)
        (draft := file.with_suffix(".new")).write_text(json.dumps(asdict(result)))
        draft.replace(file)
