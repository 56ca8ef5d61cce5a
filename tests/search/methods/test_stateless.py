"""The baseline that takes a conversation for one blob."""

from random import Random

import pytest

from backtalk._model.errors import SetupError
from backtalk._model.events import Entry
from backtalk._model.roles import Seed
from backtalk._model.settings.search import PRESETS, Method, MutatorKind
from backtalk._model.settings.target import Limits
from backtalk._search.methods.build import build_parts
from testbed import histories
from tests.support import PROTOCOLS, case

STATELESS = PRESETS[Method.STATELESS]


def test_a_mutant_is_one_send_with_edits_anywhere_in_the_conversation():
    parts, rng = build_parts(STATELESS, PROTOCOLS["lines"], ()), Random(1)
    seed = Seed(1, case("USER somebody", "PASS something"), (("220",), ("331",), ("230",)), False)
    parts.scheduler.add(seed, None)
    parts.mutator.add(seed)
    mutants = [parts.mutator.mutate(parts.scheduler.choose(rng), rng) for _ in range(500)]
    assert {len(each) for each in mutants} == {1}
    blobs = [each[0].message.with_defaults() for each in mutants]
    kept = {(b"USER somebody" in each, b"PASS something" in each) for each in blobs}
    assert len(kept) == 4


@pytest.mark.live
def test_a_campaign_keeps_blobs(tmp_path):
    events = histories.campaign(histories.build(tmp_path), STATELESS, 1, Limits(execs=200))
    assert {len(each.case) for each in events if isinstance(each, Entry)} == {1}


def test_a_blob_has_no_prefix_for_the_frontier_to_keep():
    with pytest.raises(SetupError, match="--method stateless"):
        PRESETS[Method.AUTO].changed(mutator=MutatorKind.BLOB)
