import pytest

from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import Location
from backtalk._triage.grouping import context_of, is_same_bug


def stale_use(file, caller):
    stack = Location(function="owner", file=file, line=9), Location(function=caller, file="a.cc")
    title, origin = "heap-use-after-free in owner", "freed in ~Client (client.cc:20)"
    return Finding(kind=Kind.CRASH, title=title, case=(), exchanges=(), stack=stack, origin=origin)


@pytest.mark.parametrize(("file", "is_one"), [("client.cc", True), ("client.hh", False)])
def test_stale_pointers_that_meet_in_an_accessor_are_told_apart_by_its_caller(file, is_one):
    timer, reader = stale_use(file, "on_timer"), stale_use(file, "on_read")
    assert is_same_bug(timer, stale_use(file, "on_timer"))
    assert is_same_bug(timer, reader) == (context_of(timer) == context_of(reader)) == is_one
