"""What is wrong with a campaign, and what to do about it."""

from collections.abc import Iterator

from backtalk._model.events import Forecast, Notice, Status
from backtalk._model.settings.target import ExecutorKind, Target
from backtalk._model.text import counted
from backtalk._search.feedback.growth import Growth
from backtalk._store.reader import CampaignReader

_SETTLING_S = 30
_LOW_RATE = 100
_LOW_STABILITY = 0.9
_FEW_STATES = 4
_HIGH_INVALID_RATE = 0.95


def health_of(store: CampaignReader) -> list[Notice]:
    """The campaign's notices, warnings first. Each appears once, though a resume logs it again."""
    forecast = Growth(sample.status for sample in store.timeline()).forecast()
    judged = _judge(store.status(), store.settings().target, forecast)
    notices = dict.fromkeys([*store.notices(), *(Notice(text, warning=True) for text in judged)])
    return sorted(notices, key=lambda notice: not notice.warning)


def _judge(status: Status, target: Target, forecast: Forecast) -> Iterator[str]:
    if status.edges and status.stability < _LOW_STABILITY:
        yield (
            f"Only {status.stability:.0%} of the edges are stable, so time is spent on noise."
            " `backtalk check` names the functions that vary: turn off their threads or timers."
        )
    if status.elapsed_s < _SETTLING_S:
        return
    if status.execs_per_sec < _LOW_RATE and not target.remote:
        fix = (
            "The server is restarted for each case; `backtalk check` says why."
            if status.executor == ExecutorKind.RESTART
            else "Use a cheap password hash, turn off logging and look-ups, and give it a core."
        )
        yield f"The rate is low, at {status.execs_per_sec:.0f} cases a second. {fix}"
    if status.states <= _FEW_STATES:
        yield (
            f"The server has shown only {counted(status.states, 'state')}."
            " Run `backtalk check` to see whether the seeds log in, and check that -p names its"
            " protocol."
        )
    if (rate := status.invalid_rate or 0) > _HIGH_INVALID_RATE:
        yield (
            f"The server refuses or ignores {rate:.0%} of the mutants."
            " Add seeds that it accepts, or describe its requests with --spec."
        )
    if forecast.has_levelled_off:
        yield (
            "Coverage has levelled off: the second half of the time added under 1%."
            " `backtalk explain` says where the search is stuck, and what would help."
        )
