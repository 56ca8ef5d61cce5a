"""What was covered, and its forms: JSON, an lcov tracefile, ProFuzzBench's cov_over_time.csv."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, Self


class Share(NamedTuple):
    covered: int
    total: int

    @classmethod
    def of(cls, counts: Iterable[int]) -> Self:
        ran = [count > 0 for count in counts]
        return cls(sum(ran), len(ran))

    @classmethod
    def sum(cls, shares: Iterable["Share"]) -> Self:
        return cls(*map(sum, zip((0, 0), *shares, strict=True)))

    @property
    def percent(self) -> float:
        return 100 * self.covered / self.total if self.total else 0.0


class Function(NamedTuple):
    name: str
    line: int
    calls: int
    parts: Share
    """Its basic blocks, or its regions."""


@dataclass
class SourceFile:
    functions: dict[str, Function] = field(default_factory=dict)
    lines: Counter[int] = field(default_factory=Counter)
    branches: Counter[tuple[int, int]] = field(default_factory=Counter)
    """By line, and by number within the line."""

    def add_function(self, function: Function) -> None:
        """One that was compiled into several objects counts once, by its best covered copy."""
        if other := self.functions.get(function.name):
            calls, parts = function.calls + other.calls, max(function.parts, other.parts)
            function = function._replace(calls=calls, parts=parts)
        self.functions[function.name] = function

    def add(self, other: "SourceFile") -> None:
        for function in other.functions.values():
            self.add_function(function)
        self.lines.update(other.lines)
        self.branches.update(other.branches)


class Totals(NamedTuple):
    functions: Share
    parts: Share
    branches: Share
    lines: Share

    @classmethod
    def of(cls, files: Iterable[SourceFile]) -> Self:
        files = list(files)
        functions = [function for file in files for function in file.functions.values()]
        return cls(
            Share.of(function.calls for function in functions),
            Share.sum(function.parts for function in functions),
            Share.sum(Share.of(file.branches.values()) for file in files),
            Share.sum(Share.of(file.lines.values()) for file in files),
        )


class CoverageSample(NamedTuple):
    time_s: float
    cases: int
    totals: Totals


@dataclass(frozen=True)
class SourceCoverage:
    tool: str
    parts_name: str
    """`regions` from clang's source-based coverage, and otherwise `blocks`."""
    files: dict[str, SourceFile]
    series: list[CoverageSample]
    """The last has all cases."""

    @property
    def totals(self) -> Totals:
        return self.series[-1].totals

    @property
    def has_source(self) -> bool:
        """A stock binary has no branches and no lines."""
        return any(file.lines for file in self.files.values())

    def named(self, totals: Totals) -> dict[str, Share]:
        of_source = ("branches", "lines") if self.has_source else ()
        return dict(zip(("functions", self.parts_name, *of_source), totals, strict=False))

    def unreached(self) -> list[tuple[str, Function]]:
        """The functions never called, with their files, largest first."""
        missed = [
            (path, function)
            for path, file in self.files.items()
            for function in file.functions.values()
            if function.calls <= 0
        ]
        return sorted(missed, key=lambda each: (-each[1].parts.total, each[0], each[1].line))


def as_json(coverage: SourceCoverage) -> dict[str, object]:
    def figures(totals: Totals) -> dict[str, object]:
        return {
            name: {**share._asdict(), "percent": round(share.percent, 2)}
            for name, share in coverage.named(totals).items()
        }

    return {
        "tool": coverage.tool,
        "cases": coverage.series[-1].cases,
        **figures(coverage.totals),
        "over_time": [
            {"time_s": round(time_s, 3), "cases": cases, **figures(totals)}
            for time_s, cases, totals in coverage.series
        ],
        "files": {path: figures(Totals.of([file])) for path, file in coverage.files.items()},
        "unreached": [
            {"name": f.name, "file": path, "line": f.line, coverage.parts_name: f.parts.total}
            for path, f in coverage.unreached()
        ],
    }


def as_csv(coverage: SourceCoverage) -> str:
    columns = {"l": "lines", "b": "branches"}
    if not coverage.has_source:
        columns = {"f": "functions", "bb": "blocks"}
    rows = [",".join(["Time", *(f"{each}_per,{each}_abs" for each in columns)])]
    for time_s, _, totals in coverage.series:
        shares = [coverage.named(totals)[name] for name in columns.values()]
        cells = [f"{each.percent:.2f},{each.covered}" for each in shares]
        rows.append(",".join([f"{round(time_s, 3):.15g}", *cells]))
    return "\n".join([*rows, ""])


def as_lcov(coverage: SourceCoverage) -> str:
    records = (_record(path, file) for path, file in coverage.files.items() if file.lines)
    return "".join(f"{line}\n" for record in records for line in record)


def _record(path: str, file: SourceFile) -> Iterator[str]:
    file = SourceFile(_consistent_functions(file), file.lines, _consistent_branches(file))
    totals = Totals.of([file])
    functions = sorted(file.functions.values(), key=lambda function: function.line)
    yield from ("TN:", f"SF:{path}")
    yield from (f"FN:{function.line},{function.name}" for function in functions)
    yield from (f"FNDA:{function.calls},{function.name}" for function in functions)
    yield from (f"FNF:{totals.functions.total}", f"FNH:{totals.functions.covered}")
    for (line, number), count in sorted(file.branches.items()):
        yield f"BRDA:{line},0,{number},{count if count or file.lines[line] else '-'}"
    yield from (f"BRF:{totals.branches.total}", f"BRH:{totals.branches.covered}")
    yield from (f"DA:{line},{count}" for line, count in sorted(file.lines.items()))
    yield from (f"LF:{totals.lines.total}", f"LH:{totals.lines.covered}", "end_of_record")


def _consistent_branches(file: SourceFile) -> Counter[tuple[int, int]]:
    """lcov 2 refuses a line that ran with none of its branches taken, and the reverse."""
    taken = {line for (line, _), count in file.branches.items() if count}
    agreed = {line for line, count in file.lines.items() if bool(count) == (line in taken)}
    return Counter({key: count for key, count in file.branches.items() if key[0] in agreed})


def _consistent_functions(file: SourceFile) -> dict[str, Function]:
    """It also refuses a function that was called though none of its lines ran, and the reverse.

    It takes those that begin on one line for one function, which goes on until the next begins.
    """
    kept: dict[str, Function] = {}
    lines, counts = sorted(file.lines), []
    last_first = sorted(file.functions.values(), key=lambda function: -function.line)
    for start, group in groupby(last_first, key=lambda function: function.line):
        functions = {function.name: function for function in group}
        while lines and lines[-1] >= start:
            counts.append(file.lines[lines.pop()])
        if counts and any(counts) == any(function.calls for function in functions.values()):
            kept |= functions
            counts = []
    return kept
