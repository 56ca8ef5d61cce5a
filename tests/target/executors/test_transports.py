"""Datagrams, IPv6, Unix sockets and new connections, on every executor that resets the server."""

import errno
import select
import socket

import pytest

from backtalk._model.case import Message, Reconnect, Send
from backtalk._model.outcome import RECONNECT_LABEL
from backtalk._model.protocol import Listen
from backtalk._model.settings.target import Transport
from backtalk._protocols.builtin.lines import Lines, LinesDialogue
from backtalk._target.client.connection import Address
from backtalk._target.client.side_channel import SideChannel
from backtalk._target.server.process import Start
from tests.support import Reconnecting, case, in_worker, replies, run_cases, target_for

pytestmark = pytest.mark.live

on_each_rung = pytest.mark.parametrize("executor", ["restart", "fork", "snapshot"])


class RoamingDialogue(LinesDialogue):
    def send(self, message):
        label, data = super().send(message)
        self.answers_last_sender = data.endswith(b" there\r\n")
        if label == "TELL":
            self.side_requests.append(Listen(data.split()[1].decode(), 68))
        return label, data

    def receive(self, data):
        assert data.count(b"\n") == 1, "datagrams were joined"
        return super().receive(data)


class Roaming(Lines):
    def start(self):
        return RoamingDialogue()


ROAMING = Roaming().over(Transport.UDP)


@pytest.fixture
def play(executor, shapes, tmp_path):
    def play(traits, *cases, prefix=1, protocol=None, **settings):
        protocol = protocol or (ROAMING if "udp" in traits else None)
        target = target_for(shapes, tmp_path, *traits.split(), **settings)
        return run_cases(target, executor, cases, prefix, protocol)

    return play


@pytest.mark.parametrize("executor", ["snapshot"])  # which starts and forks the server too
@pytest.mark.parametrize(
    ("traits", "socket"),
    [
        *[(f"udp {trait}", "") for trait in ("", "both", "per-interface", "ipv6", "any6")],
        *[(trait, "") for trait in ("both", "ipv6", "any6")],
        *[(f"unix {trait}", "shapes.sock") for trait in ("udp", "epoll", "forks both")],
        *[(f"abstract {trait}", "@shapes") for trait in ("udp", "")],
    ],
)
def test_each_kind_of_socket_is_reached_and_reset(play, traits, socket):
    outcomes = play(traits, *[case("TOTAL", "TWICE", "TOTAL")] * 3, socket=socket)
    greeting = [] if "udp" in traits else ["220"]
    assert [each.path for each in outcomes] == [[*greeting, "201", "150", "226", "202"]] * 3
    assert len({each.features for each in outcomes}) == 1


@pytest.mark.both_users
def test_a_unix_socket_is_found_when_there_is_no_port(shapes, tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    outcomes = run_cases(target_for(shapes, folder, "unix"), "restart", [case("COUNT")] * 2)
    assert [each.path for each in outcomes] == [["220", "201"]] * 2


def listeners_seen(server):
    server.start(Start(any_transport=True))
    return str(server.addresses[0]), [(each.transport, each.port) for each in server.listeners]


def test_listeners_of_the_other_transport_are_known(shapes, tmp_path):
    seen = in_worker(target_for(shapes, tmp_path, "udp"), listeners_seen)
    assert seen == ("UDP port 4242", [("udp", 4242)])
    seen = in_worker(target_for(shapes, tmp_path, "both"), listeners_seen)
    assert seen == ("TCP port 4242", [("tcp", 0), ("udp", 4243), ("tcp", 4242)])


@on_each_rung
def test_a_message_is_one_datagram_whatever_its_size(play):
    steps = (*case("SIZE"), Send(Message.of(b"")), *case("SIZE " + "x" * 70_000))
    (outcome,) = play("udp", steps)
    assert replies(outcome) == ["213 6", "500 0", "213 4095"]
    assert len(outcome.exchanges[3].sent) == 65507


@on_each_rung
def test_the_client_keeps_its_port_until_it_reconnects(play):
    first, second = play("udp", *[(*case("PORT", "PORT"), Reconnect(), *case("PORT"))] * 2)
    before, again, _, after = replies(first)
    assert before == again != after
    assert replies(second) == replies(first)


@on_each_rung
def test_a_request_can_follow_a_reply_to_its_port(play):
    outcomes = play("udp", *[case("MOVE", "WHERE there", "WHERE", "WHERE there")] * 2)
    assert [each.path for each in outcomes] == [["200", "202", "201", "201"]] * 2


@pytest.mark.both_users
@pytest.mark.parametrize("executor", ["snapshot"])
@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "255.255.255.255"])
def test_a_reply_to_another_address_is_heard(play, host):
    outcomes = play("udp", *[case(f"TELL {host}", f"TELL {host}", "COUNT")] * 2)
    assert [each.path for each in outcomes] == [["200", "200", "201"]] * 2


@pytest.mark.parametrize("executor", ["fork"])
def test_what_a_case_does_to_a_datagram_socket_is_undone(play):
    outcomes = play("udp", case("ATTACH", "ATTACHED"), case("ATTACHED", "SHUT"), case("COUNT"))
    assert [each.path for each in outcomes] == [["200", "200"], ["500"], ["201"]]
    assert [each.is_final for each in outcomes] == [False, True, False]


@on_each_rung
@pytest.mark.parametrize("shape", ["blocking", "epoll", "forks", "threads"])
def test_a_case_goes_on_when_the_server_closes_after_each_reply(play, shape):
    cases = [case("TOTAL", "COUNT", "TOTAL")] * 2
    for outcome in play(f"closes {shape}", *cases, protocol=Reconnecting()):
        assert outcome.path == ["201", "201", "201" if shape == "forks" else "202"]
        assert not outcome.is_final


@on_each_rung
def test_a_server_that_has_exited_is_not_reconnected_to(play):
    (outcome,) = play("closes ill", case("COUNT", "EXIT", "COUNT"), protocol=Reconnecting())
    assert (outcome.steps_run, outcome.is_final) == (2, True)


@pytest.mark.parametrize(
    ("executor", "shape"),
    [("restart", "forks"), ("fork", "epoll"), ("snapshot", "epoll"), ("auto", "threads")],
)
def test_a_step_begins_a_new_conversation_with_the_same_server(play, shape):
    steps = (*case("COUNT", "TOTAL"), Reconnect(), *case("COUNT", "QUIT", "TOTAL"))
    for outcome in play(shape, *[(*steps, Reconnect(), *case("TOTAL"))] * 3):
        total = "201" if shape == "forks" else "202"
        assert outcome.path == ["220", "201", "201", "220", "201", "221", "220", total]
        assert outcome.steps_run == 8
        assert (outcome.exchanges[3].label, outcome.is_final) == (RECONNECT_LABEL, False)


def test_a_server_that_dials_again_at_the_end_of_a_data_connection_is_always_refused():
    """Even if it runs at once, as it does when the worker is preempted."""
    side = SideChannel(select.poll(), Address(Transport.TCP, "127.0.0.1", 1))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    errors = []

    class Dialling(socket.socket):
        def close(self):
            super().close()
            with socket.socket() as again:
                errors.append(again.connect_ex(address))

    side.open([Listen(*address)])
    assert side.listening_at == [Listen(*address)]
    side._add(Dialling())
    side.close()
    assert errors == [errno.ECONNREFUSED]
