import pytest

from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._protocols.detect import recognise
from tests.support.protocols import WITH_SEEDS

GREETINGS = {"ftp": b"220 ready\r\n", "smtp": b"220 mail ESMTP\r\n", "pop3": b"+OK ready\r\n"}


def typed(data):
    return [Recording("seed", (Turn(True, data),), Boundaries.TYPED)]


def names(*arguments, **more):
    return [protocol.name for protocol in recognise(*arguments, **more)]


@pytest.mark.parametrize("protocol", WITH_SEEDS, ids=lambda each: f"{each.name}-{each.transport}")
def test_each_protocols_seeds_are_told_from_all_others(protocol):
    for seed in protocol.seeds:
        turns = tuple(Turn(True, request) for request in seed)
        recording = Recording("seed", turns, Boundaries.REQUESTS, protocol.transport)
        (found,) = recognise([recording], GREETINGS.get(protocol.name, b""))
        assert (found.name, found.transport) == (protocol.name, protocol.transport)


def test_a_greeting_or_a_port_settles_what_the_seeds_leave_open():
    login = typed(b"USER a\nPASS b\n")
    assert names(login) == ["ftp", "pop3"]
    assert names(login, b"+OK\r\n") == names(login, port=110) == ["pop3"]
    assert names(login, b"220 hi\r\n", port=110) == ["ftp"]


def test_without_seeds():
    assert names([], b"SSH-2.0-x\r\n", 8080) == ["ssh"]
    assert names([], port=53, transport=Transport.UDP) == ["dns"]
    assert names([], port=21) == names([], b"hello\n", 80) == names([], port=7) == []


def test_a_borrowed_port_or_greeting_is_not_enough():
    unknown = typed(b"FROB 1\n")
    assert names(unknown, port=80) == names(unknown, b"220 notes\r\n") == []
