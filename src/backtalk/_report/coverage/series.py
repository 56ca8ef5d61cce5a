"""Coverage over time: cutting the cases into steps, and reading the counters after each."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._report.coverage.counters import CounterKind
from backtalk._report.coverage.figures import CoverageSample, SourceCoverage, SourceFile, Totals
from backtalk._report.coverage.gcov import GcovReader
from backtalk._report.coverage.job import Counted, CountJob
from backtalk._report.coverage.llvm_profdata import SourceBasedReader
from backtalk._report.coverage.traced import Traced

_T = TypeVar("_T")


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


def count_job(batches: Sequence[CaseBatch], may_trace: bool = False) -> CountJob:
    keys = [key for batch in batches for key in batch.random_keys]
    return CountJob([batch.cases for batch in batches], keys, may_trace)


def evaluate(counted: Counted | Traced, batches: Sequence[CaseBatch]) -> SourceCoverage:
    if isinstance(counted, Traced):
        sums = accumulate(map(Counter, counted.reached))
        return SourceCoverage(counted.tool, "blocks", *_over_time(batches, sums, counted.files))
    by_kind = {kind: module for module, kind in counted.modules.items()}
    if len(by_kind) > 1:
        first, second, *_ = by_kind.values()
        raise SetupError(
            f"{first} and {second} have different kinds of coverage counters.",
            "Build both with the same compiler and flags.",
        )
    reader_class = SourceBasedReader if CounterKind.CLANG_SOURCE in by_kind else GcovReader
    with TemporaryDirectory(prefix="backtalk-coverage-") as folder:
        reader = reader_class(counted, Path(folder))
        figures = _over_time(batches, counted.sums, reader.read)
    return SourceCoverage(reader.tool.title, reader.parts_name, *figures)


def _over_time(
    batches: Sequence[CaseBatch], sums: Iterable[_T], read: Callable[[_T], dict[str, SourceFile]]
) -> tuple[dict[str, SourceFile], list[CoverageSample]]:
    """The files after the last batch, and the totals after each."""
    series, played = list[CoverageSample](), 0
    for batch, so_far in zip(batches, sums, strict=True):
        if batch.cases or not series:
            files = read(so_far)
            totals = Totals.of(files.values())
        played += len(batch.cases)
        series.append(CoverageSample(batch.time_s, played, totals))
    return dict(sorted(files.items())), series
