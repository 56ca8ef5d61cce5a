"""Each reproducer here has been run against a fresh server, or it would not have been offered."""

import ast

import pytest

from backtalk._campaign.findings.confirm import Confirmer
from backtalk._campaign.findings.faults import describe
from backtalk._campaign.findings.minimize import Minimizer
from backtalk._campaign.findings.reproducer.build import reproducer_of
from backtalk._campaign.findings.reproducer.player import DOWN
from backtalk._campaign.findings.reproducer.source import Script
from backtalk._model.case import Close, Echo, Form, Length, Message, Open, Reconnect, Send
from backtalk._model.outcome import Exchange
from backtalk._model.settings.target import Transport
from backtalk._target.client.connection import Address
from backtalk._target.local import LocalServer
from tests.support import PROGRAMS, PROTOCOLS, case, compile_program, in_worker, target_for

pytestmark = pytest.mark.live

TICKET = Echo(rb"icket (\w+)", b"none")


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "fragile"
    return compile_program(program, "-w", PROGRAMS / "fragile.c", compiler="cc")


def _reproducer(server, steps):
    local = LocalServer(server)
    finding, *_ = Confirmer(local, set()).confirm(describe(local.play(steps), steps), [steps])
    assert (finding.kind, finding.reproduced) == ("crash", 5)
    return Minimizer(local, finding, set(), print).run(0, True, lambda: False).reproducer


def reproducer(program, steps, protocol, *traits, **settings):
    target = target_for(program, program.parent, protocol, *traits, protocol=protocol, **settings)
    return in_worker(target, _reproducer, steps)


@pytest.mark.parametrize("opening", [b"PASV", b"EPSV", b"PORT 127,0,0,1,78,32"])
def test_ftp_data_connections(fragile, opening):
    steps = PROTOCOLS["ftp"].case_of([opening + b"\r\n", b"STOR a\r\n"])
    assert "client.upload(" in reproducer(fragile, steps, "ftp").source


def test_a_reference_of_the_protocol_becomes_an_echo(fragile):
    requests = [
        b"SETUP rtsp://a/b RTSP/1.0\r\nCSeq: 1\r\n\r\n",
        b"PLAY rtsp://a/b RTSP/1.0\r\nCSeq: 2\r\nSession: 1\r\n\r\n",
    ]
    steps = PROTOCOLS["rtsp"].case_of(requests)
    assert "client.issued(" in reproducer(fragile, steps, "rtsp").source


def test_a_datagram_with_a_length_over_a_live_token(fragile):
    framed = Message.of(Length("t", Form.BIG, 1), Open("t"), TICKET, Close("t"))
    steps = *case("hello"), Send(framed)
    assert "resolve(parts" in reproducer(fragile, steps, "raw", transport=Transport.UDP).source


def test_a_second_connection_to_a_unix_socket(fragile):
    steps = *case("hello"), Reconnect(), Send(Message.of(TICKET, b"\r\n"))
    source = reproducer(fragile, steps, "lines", "unix", socket="/tmp/fragile.socket").source
    assert source.count("client.connect()") == 2


def test_a_child_that_dies_is_seen_only_if_it_owed_a_reply(fragile):
    assert reproducer(fragile, case("DIE"), "lines", "forks").source.endswith("HUNG_UP)\n")
    source, remark = reproducer(fragile, case("BYE"), "lines", "forks")
    assert not source
    assert "cannot see" in remark


def test_whatever_is_said_stays_a_literal():
    evil = b'\'"""\\\n{0}import os\r\x1b[2J\xff\0' * 3
    steps = (Send(Message.of(evil, Echo(evil + b"\\", evil))),)
    exchanges = [Exchange("", b"", evil, ()), Exchange("\n", evil, evil, ())]
    script = Script(PROTOCOLS["lines"], steps, exchanges)
    source = script.source(evil.decode("latin-1"), Address(Transport.TCP, "192.0.2.1", 21), DOWN)
    assert all(line.isascii() and line.isprintable() for line in source.split("\n"))
    assert "192.0.2.1" not in source
    function = next(each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef))
    assert [each.value.func.attr for each in function.body] == [
        "connect",
        "expect",
        "send",
        "expect",
    ]
    *literals, echo = function.body[2].value.args
    assert b"".join(each.value for each in literals) == evil
    assert [each.value for each in echo.args] == [evil + b"\\", evil]


def _reproducer_of_hang(server, steps):
    local = LocalServer(server)
    finding = describe(local.play(steps), steps)
    return finding.kind, reproducer_of(local, finding, [finding.exchanges])


def test_a_reply_that_never_ends(shapes, tmp_path):
    target = target_for(shapes, tmp_path, "ill", timeout_s=0.2)
    kind, (source, remark) = in_worker(target, _reproducer_of_hang, case("BABBLE"))
    assert (kind, remark) == ("hang", "")
    assert source.endswith("ENDLESS)\n")
