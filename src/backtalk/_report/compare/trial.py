"""What is known of one trial, whichever fuzzer ran it. Times count from the trial's start."""

from dataclasses import dataclass
from typing import NamedTuple

# Each reading runs gcov over the whole program, so they are few, and closest where most happens.
_EARLY_READINGS_S = (0, 5, 15, 30, 60, 120, 180, 300, 600, 1200, 1800, 3600, 7200, 10800)
_LATE_READINGS_EVERY_S = 6 * 3600

MAIN_MEASURE = "branches"


class SpeedSample(NamedTuple):
    time_s: float
    execs: int
    stability: float


class Found(NamedTuple):
    fingerprint: str
    title: str
    time_s: float


class Reading(NamedTuple):
    time_s: float
    covered: dict[str, int]
    """How many functions, branches and so on were covered."""


class Curve(NamedTuple):
    totals: dict[str, int]
    readings: list[Reading]

    def at(self, time_s: float) -> dict[str, int] | None:
        return next((each.covered for each in self.readings if each.time_s == time_s), None)


@dataclass(frozen=True, kw_only=True)
class Trial:
    seconds: float
    slack_s: float = 0.0
    """How much longer it may have been, as its clock is coarse."""
    speeds: list[SpeedSample]
    findings: list[Found] | None
    """None while its crashes have not been played."""
    curve: Curve | None = None

    def lasted(self, seconds: float) -> bool:
        return self.seconds + self.slack_s >= seconds

    def speed_at(self, time_s: float) -> SpeedSample | None:
        return min(self.speeds, key=lambda each: abs(each.time_s - time_s), default=None)


def reading_times(trial: Trial, wanted_s: float) -> list[float]:
    """When to measure coverage. Trials share most times, so that long and short ones compare."""
    late = range(_LATE_READINGS_EVERY_S, int(trial.seconds) + 2, _LATE_READINGS_EVERY_S)
    usual = map(float, filter(trial.lasted, (*_EARLY_READINGS_S, *late)))
    earlier = [each.time_s for each in trial.curve.readings] if trial.curve else []
    return sorted({*usual, *earlier, trial.seconds, wanted_s})
