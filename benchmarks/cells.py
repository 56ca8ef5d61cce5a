"""A cell of a table: one fuzzer on one server, for so long. It has several trials."""

import re
from dataclasses import dataclass, replace
from typing import Self

AUTO = "--method auto"
RELEASE = "The release"
AFLNET, TUNED_AFLNET = "AFLNet", "AFLNet, tuned"
BOOFUZZ = "boofuzz"

# Guesses, which stand until a cell has a finished trial.
_EXECS_PER_S, _SETTING_UP_S, _COUNTING_S = 200, 3, 6


@dataclass(frozen=True)
class Cell:
    server: str
    fuzzer: str
    """backtalk's options, or one of the names above."""
    seconds: float = 0
    execs: int = 0
    """In place of `seconds`."""
    counts_start: bool = True
    """Whether the seconds include starting the server and playing the seeds."""
    until_finding: bool = False
    counted_at: tuple[float, ...] = ()
    """When a coverage build's counters are read, as shares of the trial's length."""
    cores: int = 1
    is_soak: bool = False
    """Whether its processes are watched."""

    @property
    def by_wall_clock(self) -> bool:
        return self.counts_start and not self.execs

    @property
    def name(self) -> str:
        length = f"{self.execs} execs" if self.execs else f"{self.seconds:g} s"
        words = f"{self.fuzzer} {length}" + " until finding" * self.until_finding
        return f"{self.server}/" + "-".join(re.findall(r"[\w.]+", words.lower()))

    @property
    def label(self) -> str:
        is_ours = self.fuzzer.startswith("-")
        return f"`{self.fuzzer.removeprefix('--method ')}`" if is_ours else self.fuzzer

    @property
    def length(self) -> str:
        return f"{self.execs:,} executions" if self.execs else f"{self.seconds:g} s"

    @property
    def guessed_s(self) -> float:
        fuzzing_s = self.seconds or self.execs / _EXECS_PER_S
        fuzzing_s /= 1 + self.until_finding
        return fuzzing_s + _SETTING_UP_S + _COUNTING_S * bool(self.counted_at)

    def scaled(self, factor: float) -> Self:
        execs = self.execs and max(1, round(self.execs * factor))
        return replace(self, seconds=round(self.seconds * factor, 3), execs=execs)
