"""Cases with several connections."""

import pytest

from backtalk._model.case import Echo, Message, Send
from backtalk._model.outcome import Push, Verdict
from backtalk._model.settings.target import Transport
from backtalk._protocols.builtin.lines import Lines
from tests.support import PROGRAMS, compile_program, run_cases, target_for
from tests.support.clients import steps

pytestmark = pytest.mark.live

TWO_LOGINS = steps("0 LOGIN a", "1 open", "1 LOGIN b")


@pytest.fixture(scope="module")
def lobby(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "lobby", PROGRAMS / "lobby.c")


def states(outcome):
    return [" ".join(each.states) for each in outcome.exchanges[1:]]


@pytest.mark.parametrize("executor", ["restart", "fork", "snapshot"])
def test_each_client_has_its_own_replies_and_pushes_are_states(lobby, tmp_path, executor):
    talk = (*TWO_LOGINS, *steps("0 SAY x", "1 SAY y", "0 close", "0 SAY lost", "1 SAY z"))
    first, *again = run_cases(target_for(lobby, tmp_path), executor, [talk] * 3, prefix=1)
    assert states(first) == ["230", "220", "230", "100 250", "100 250", "", "", "250"]
    assert first.exchanges[4].pushed == (Push(1, b"100 x\r\n"),)
    assert first.exchanges[5][2:] == (b"250 said\r\n", ("100", "250"), 1, (Push(0, b"100 y\r\n"),))
    assert [each.label for each in first.exchanges[6:8]] == ["(close)", "(skipped)"]
    assert not first.is_final
    for outcome in again:
        assert (outcome.exchanges, outcome.features) == (first.exchanges, first.features)


def test_the_ways_to_end_and_what_passes_between_clients(lobby, tmp_path):
    check = Message.of(b"CHECK ", Echo(rb"ticket (\d+)", b"1"), b"\r\n")
    cases = [
        steps("1 open", "1 close", "0 RESETS", "1 open", "1 reset", "0 RESETS"),
        steps("0 half-close", "0 RESETS"),
        (*steps("0 LOGIN a", "1 open"), Send(check, 1), *steps("1 LOGIN b"), Send(check)),
        (*TWO_LOGINS, *steps("reconnect", "1 SAY x", "0 LOGIN c", "0 SAY y")),
        steps("1 open", "0 FLOOD", "0 RESETS"),
    ]
    ends, half, tickets, anew, flood = run_cases(target_for(lobby, tmp_path), "fork", cases)
    assert states(ends) == ["220", "", "200", "220", "", "201"]
    assert states(half) == ["221"]
    assert half.is_final
    assert [each.sent for each in tickets.exchanges[3::2]] == [b"CHECK 7001\r\n", b"CHECK 7002\r\n"]
    assert states(anew)[3:] == ["220", "", "230", "250"]
    assert states(flood)[1:] == ["100 " * 8 + "250", "200"]


def test_a_fault_between_clients_is_the_verdict(lobby, tmp_path):
    taken = steps("0 LOGIN a", "1 open", "1 LOGIN a", "0 SAY x", "1 SAY y")
    (outcome,) = run_cases(target_for(lobby, tmp_path, "together"), "restart", [taken])
    assert (outcome.verdict, outcome.steps_run) == (Verdict.CRASH, 4)


@pytest.mark.parametrize(
    ("shape", "executor", "is_served_at_once"),
    [
        ("iterative", "snapshot", False),
        ("unix", "snapshot", False),
        ("forks reaps", "fork", False),
        ("polls", "restart", False),
        ("threads polls", "restart", True),
        ("prefork", "fork", False),
        ("prefork", "reconnect", True),
        ("forks", "fork", True),
        ("queue", "reconnect", True),
    ],
)
def test_a_client_that_must_wait_is_no_fault(shapes, tmp_path, shape, executor, is_served_at_once):
    waiting = steps("0 COUNT", "1 open", "1 COUNT", "2 open", "2 reset")
    cases = [waiting, (*waiting, *steps("0 close", "1 COUNT")), steps("0 COUNT")]
    left, served, alone = run_cases(target_for(shapes, tmp_path, *shape.split()), executor, cases)
    assert {left.verdict, served.verdict, alone.verdict} == {Verdict.OK}
    assert states(left)[2] == ("201" if is_served_at_once else "")
    assert served.path.count("201") == 2
    assert (states(served)[-1], states(alone)) == ("202", ["201"])


def test_each_client_over_udp_has_a_port_of_its_own(shapes, tmp_path):
    target = target_for(shapes, tmp_path, "udp", transport=Transport.UDP)
    ports = steps("0 PORT", "1 open", "1 PORT", "0 PORT", "reconnect", "0 PORT")
    (outcome,) = run_cases(target, "fork", [ports], protocol=Lines().over(Transport.UDP))
    told = [int(each.received[4:]) for each in outcome.exchanges if each.received]
    assert told == [20999, 20998, 20999, 20997]
