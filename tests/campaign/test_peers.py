import pytest

from backtalk._campaign.peers import _packed, _unpacked
from backtalk._model.outcome import Exchange, Outcome, Verdict
from tests.support.coordinator import features


@pytest.mark.parametrize("edges", [(), (0,), (3, 4, 70_000, 2**24 - 1)])
def test_an_outcome_travels_whole(edges):
    outcome = Outcome(Verdict.OK, [Exchange("GO", b"GO", b"200", ("200",))], features(*edges), True)
    assert _unpacked(_packed(outcome)) == outcome
