"""The figures that a table can show of a trial."""

import math
from dataclasses import replace
from functools import partial

from benchmarks.results import Result
from benchmarks.tables import Column

_GRANULARITIES = "functions", "blocks", "branches"


def with_lead(column: Column) -> Column:
    return replace(column, has_lead=True)


def _branches(trial: Result, share: float) -> float | None:
    counted = trial.coverage.get(f"{share:g}")
    return counted["branches"][0] if counted else None


def _covered(name: str, trial: Result, share: float) -> float:
    covered, total = trial.coverage[f"{share:g}"][name]
    return covered / total


def _later_rate(trial: Result, share: float) -> float:
    """Trying the executors, and hitting most traps, are costs of the first seconds alone."""
    half_s = trial.fuzzing_s / 2
    return (trial.execs_at(trial.seconds) - trial.execs_at(trial.seconds - half_s)) / half_s


EXECS = Column("Executions", lambda t, share: t.execs_at(share * t.seconds))
RATE = Column("execs/s", lambda t, s: t.execs_at(s * t.seconds) / (s * t.seconds), ",.1f")
FUZZING_RATE = Column("execs/s", lambda t, _: t.fuzzing_execs / t.fuzzing_s)
LATER_RATE = Column("execs/s in the second half", _later_rate)
SECONDS = Column("Seconds", lambda t, _: t.seconds, ".1f")
STABILITY = Column("Stability", lambda t, share: t.stability_at(share * t.seconds), ".1%")
EDGES = Column("Edges", lambda t, _: t.edges or None)
BRANCHES = Column("Branches", _branches)
SEEDS_BRANCHES = Column("The seeds' branches", lambda t, _: _branches(t, 0))
SHARES = tuple(Column(name.title(), partial(_covered, name), ".2%") for name in _GRANULARITIES)
SUM_OF_SHARES = Column("Sum", lambda t, s: sum(_covered(n, t, s) for n in _GRANULARITIES), ".2%")
INVALID = Column("Invalid in the second half", lambda t, _: t.later_invalid, ".0%")
FINDINGS = Column("Findings", lambda t, s: sum(e.time_s <= s * t.seconds for e in t.bugs), "g")
SECONDS_TO_FAULT = Column(
    "Seconds to the fault", lambda t, _: min((e.time_s for e in t.bugs), default=math.inf), ".1f"
)
EXECS_TO_FAULT = Column(
    "Executions to the fault", lambda t, _: t.fuzzing_execs if t.bugs else math.inf
)
"""For cells that end at their first finding."""
