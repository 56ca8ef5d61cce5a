"""The reason that is given for rejecting an executor."""

from types import SimpleNamespace

import pytest

from backtalk._model.events import Entry
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._target.executors.validate import Agreement
from tests.support import case


def executor(*replies, verdict=Verdict.OK):
    pairs = zip(("(connect)", "USER", "STOR"), replies, strict=False)
    exchanges = [Exchange(label, b"", b"", tuple(states.split())) for label, states in pairs]
    return SimpleNamespace(run=lambda *_: Outcome(verdict, exchanges))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (executor("220", "331", "150 226"), None),
        (executor("421"), "the first connection of seed up got 421, but got 220 on restart"),
        (
            executor("220", "331 150", "226"),
            "request 1 (USER) of seed up got 331 150, but got 331 on restart",
        ),
        (
            executor("220", "331", ""),
            "request 2 (STOR) of seed up got no reply, but got 150 226 on restart",
        ),
        (
            executor("220", "331"),
            "request 2 (STOR) of seed up was not reached, but got 150 226 on restart",
        ),
        (
            executor("220", "331", "150 226", verdict=Verdict.CRASH),
            'seed up got the same replies, but the verdict "crash" in place of "ok" on restart',
        ),
    ],
)
def test_the_seed_the_request_and_the_difference_are_named(other, reason):
    seeds = [Entry(1, case("USER", "STOR"), name="up")]
    assert (
        Agreement(executor("220", "331", "150 226"), seeds).differences(other).behaviour == reason
    )
