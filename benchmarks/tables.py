"""Tables of medians and ranges, in Markdown."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.cells import Cell
from benchmarks.results import Result, Results
from benchmarks.subjects import TITLES

_TIMES = "\N{MULTIPLICATION SIGN}"


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 2) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(headings) - text_columns)
    first, *rest = (
        "| " + " | ".join(text.replace("|", r"\|") for text in row) + " |"
        for row in (headings, *rows)
    )
    return "\n".join((first, rule, *rest))


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median and the range. Infinity stands for a trial that never got there."""
    low, middle, high = (
        "never" if math.isinf(each) else format(each, form)
        for each in (min(values), median(values), max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"


@dataclass(frozen=True)
class Column:
    heading: str
    figure: Callable[[Result, float], float | None]
    """Of a trial, when this share of it has passed."""
    form: str = ",.0f"
    has_lead: bool = False
    """Whether a further column gives the median of the server's first row, over this row's."""


@dataclass(frozen=True)
class Table:
    title: str
    cells: Sequence[Cell]
    columns: Sequence[Column]
    at_s: float = 0
    """Where longer trials are read. 0 for the end of each."""
    averaged: Sequence[str] = ()
    """The servers over which the mean of the first column's leads is taken."""

    def render(self, results: Results) -> Iterator[str]:
        if not (cells := [cell for cell in self.cells if results.of(cell)]):
            return
        headings = ["Server", "Fuzzer", "Trials"]
        for column in self.columns:
            headings += [column.heading, *["Lead"] * column.has_lead]
        yield self.title
        yield markdown(headings, (self._row(results, cell) for cell in cells))
        for fuzzer in dict.fromkeys(cell.fuzzer for cell in cells):
            taken = [e for e in cells if e.fuzzer == fuzzer and e.server in self.averaged]
            if leads := [x for e in taken if (x := self._lead(results, e, self.columns[0]))]:
                yield (
                    f"{taken[0].label}: the geometric mean of the first lead, on {len(leads)} of"
                    f" {', '.join(TITLES[each] for each in self.averaged)}, is"
                    f" {geometric_mean(leads):.2f}{_TIMES}."
                )

    def _row(self, results: Results, cell: Cell) -> list[str]:
        row = [TITLES[cell.server], cell.label, str(len(results.of(cell)))]
        for column in self.columns:
            values = self._values(results, cell, column)
            row.append(spread(values, column.form) if values else "")
            if column.has_lead:
                lead = self._lead(results, cell, column)
                row.append(f"{lead:.2f}{_TIMES}" if lead else "")
        return row

    def _values(self, results: Results, cell: Cell, column: Column) -> list[float]:
        share = self.at_s / cell.seconds if self.at_s else 1
        figures = (column.figure(each, share) for each in results.of(cell))
        return [each for each in figures if each is not None]

    def _lead(self, results: Results, cell: Cell, column: Column) -> float | None:
        family = cell.server.removesuffix("-plain")
        first = next(each for each in self.cells if each.server == family)
        theirs, ours = (self._values(results, each, column) for each in (first, cell))
        if cell == first or not (theirs and ours and median(ours)):
            return None
        return median(theirs) / median(ours)
