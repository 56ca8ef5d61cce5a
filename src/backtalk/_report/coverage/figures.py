"""What was covered, whichever tool said so."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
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


class Moment(NamedTuple):
    time_s: float
    cases: int
    totals: Totals


@dataclass(frozen=True)
class Coverage:
    tool: str
    parts_name: str
    """`blocks` from gcov, `regions` from clang's source-based coverage."""
    files: dict[str, SourceFile]
    series: list[Moment]
    """The last has all cases."""

    @property
    def totals(self) -> Totals:
        return self.series[-1].totals

    def named(self, totals: Totals) -> dict[str, Share]:
        return dict(zip(("functions", self.parts_name, "branches", "lines"), totals, strict=True))

    def unreached(self) -> list[tuple[str, Function]]:
        """The functions never called, with their files, largest first."""
        missed = [
            (path, function)
            for path, file in self.files.items()
            for function in file.functions.values()
            if function.calls <= 0
        ]
        return sorted(missed, key=lambda each: (-each[1].parts.total, each[0], each[1].line))
