"""Coverage over time: cutting the cases into steps, and reading the counters after each."""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._report.coverage.counters import CounterKind
from backtalk._report.coverage.figures import CoverageSample, SourceCoverage, Totals
from backtalk._report.coverage.gcov import GcovReader
from backtalk._report.coverage.job import Counted, CountJob
from backtalk._report.coverage.llvm_profdata import SourceBasedReader


class TimedCase(NamedTuple):
    found_s: float
    case: Case
    random_key: int = 0


class CaseBatch(NamedTuple):
    time_s: float
    cases: list[Case]
    """Those found since the batch before."""
    random_keys: Sequence[int] = ()


def equal_steps(cases: Sequence[TimedCase], steps: int, duration_s: float) -> list[float]:
    """Time 0 and each equal step up to the end; with no steps, only the end."""
    end_s = max(duration_s, *(each.found_s for each in cases))
    return [end_s * step / steps for step in range(steps if end_s else 0)] + [end_s]


def in_batches(cases: Sequence[TimedCase], times: Sequence[float]) -> list[CaseBatch]:
    """One for each time. What was found after the last is left out."""
    groups: list[list[TimedCase]] = [[] for _ in times]
    # By random key first, as each change of the key costs a restart.
    for each in sorted(cases, key=lambda each: (each.random_key, each.found_s)):
        if each.found_s <= times[-1]:
            groups[bisect_left(times, each.found_s)].append(each)
    return [
        CaseBatch(time_s, [each.case for each in group], [each.random_key for each in group])
        for time_s, group in zip(times, groups, strict=True)
    ]


def count_job(batches: Sequence[CaseBatch]) -> CountJob:
    keys = [key for batch in batches for key in batch.random_keys]
    return CountJob([batch.cases for batch in batches], keys)


def evaluate(counted: Counted, batches: Sequence[CaseBatch]) -> SourceCoverage:
    by_kind = {kind: module for module, kind in counted.modules.items()}
    if len(by_kind) > 1:
        first, second, *_ = by_kind.values()
        raise SetupError(
            f"{first} and {second} have different kinds of coverage counters.",
            "Build both with the same compiler and flags.",
        )
    reader_class = SourceBasedReader if CounterKind.CLANG_SOURCE in by_kind else GcovReader
    series: list[CoverageSample] = []
    with TemporaryDirectory(prefix="backtalk-coverage-") as folder:
        reader, played = reader_class(counted, Path(folder)), 0
        for batch, sums in zip(batches, counted.sums, strict=True):
            if batch.cases or not series:
                files = reader.read(sums)
                totals = Totals.of(files.values())
            played += len(batch.cases)
            series.append(CoverageSample(batch.time_s, played, totals))
    return SourceCoverage(reader.tool.title, reader.parts_name, dict(sorted(files.items())), series)
