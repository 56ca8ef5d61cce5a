"""A fault behind a random ticket, in a protocol that backtalk does not know, from one capture."""

import sys

import pytest

from tests.support import PROGRAMS, backtalk, backtalk_json, compile_program
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

CAMPAIGN = ("--executor", "restart", "--keep-randomness", "--seed", "1")


@pytest.fixture(scope="module", params=["binary", "text"])
def recorded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    server = [compile_program(folder / "tickets", PROGRAMS / "tickets.c"), request.param]
    client = f"{sys.executable} {PROGRAMS}/tickets_client.py {request.param}"
    return folder, ["-i", record_traffic(folder, server, client, 7117).capture, "--", *server]


def test_check_lists_what_was_learned(recorded):
    folder, target = recorded
    shown = backtalk("check", *target, cwd=folder).stdout
    assert "The protocol is unclear" in shown
    assert shown.count("sends back 8 bytes of the reply to") == 3
    assert "bad ticket" not in shown


def test_the_fault_is_found_and_replays(recorded):
    folder, target = recorded
    limits = ("--execs", "200000", "--stop-on-finding")
    backtalk("fuzz", "-o", "learned", *CAMPAIGN, *limits, *target, cwd=folder, expect=1)
    (finding,) = backtalk_json("findings", folder / "learned")
    assert (finding["title"], finding["reproduced"]) == ("SIGABRT in store", 5)
    assert backtalk_json("status", folder / "learned")["states"] < 30
    backtalk("replay", "learned", 1, cwd=folder, expect=1)


def test_it_is_not_found_without_learning(recorded):
    folder, target = recorded
    options = ("-o", "plain", "--no-learning", "--execs", "600")
    backtalk("fuzz", *options, *CAMPAIGN, *target, cwd=folder)
    assert backtalk_json("findings", folder / "plain") == []
