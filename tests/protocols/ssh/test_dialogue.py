"""The SSH client without a server: its messages, its states, and what it keeps from a shell."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from backtalk._campaign.findings.verify_fix import doubt_about
from backtalk._commands.prepare import prepare
from backtalk._model.case import Message
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.protocol import WITHHELD_LABEL
from backtalk._model.settings.target import Inputs, Remote, Target
from backtalk._protocols.builtin.ssh import description, keys
from backtalk._protocols.registry import protocol_of
from backtalk._protocols.wire.binary import Cursor, vector
from testbed.examples import STOCK
from tests.protocols.replies.ssh import BANNER, packet
from tests.support import CHECKOUT, PROTOCOLS
from tests.support.stored_campaigns import finding

SSH = PROTOCOLS["ssh"]
CHANNEL = bytes(4)


def request(kind, *strings):
    return packet(b"\x62" + CHANNEL + vector(4, kind) + b"\1" + keys.strings(*strings))


def data(content):
    return packet(b"\x5e" + CHANNEL + vector(4, content))


def after_banners(protocol=SSH):
    dialogue = protocol.start()
    dialogue.send(Message.of(BANNER))
    dialogue.receive(BANNER)
    return dialogue


def test_each_described_message_is_one_packet_that_a_conversation_leads_to():
    described = description()
    for name in described.requests:
        rendered = described.render(name)
        assert SSH.frame(rendered + data(b"")) == [rendered, data(b"")]
        assert name == "BANNER" or len(rendered) % 8 == 0
    assert {path[0] for path in described.paths} == {"BANNER"}
    assert {name for path in described.paths for name in path} == set(described.requests)


def test_the_documented_key_is_the_clients():
    line = (CHECKOUT / "examples/openssh/authorized_keys").read_text().splitlines()[-1]
    assert line == keys.AUTHORIZED_LINE
    assert line in (CHECKOUT / "docs/guides/ssh.md").read_text()


def test_a_recording_gets_the_seeds_that_go_past_it():
    target, notices = Target(command=("server",), protocol="ssh", directory=Path("/")), []
    inputs = Inputs(target=target, seeds=(CHECKOUT / "examples/openssh/seeds",), learn=False)
    cases = [seed.case for seed in prepare(inputs, notices.append).seeds]
    assert cases[2:] == list(map(SSH.case_of, SSH.seeds))
    assert list(map(SSH.stops_at_encryption, cases[:3])) == [True, True, False]
    assert "the built-in seeds are added" in notices[0].text


def test_the_race_between_a_programs_output_and_its_exit_gives_the_same_states():
    eof, close = (packet(bytes([number]) + CHANNEL) for number in (96, 97))
    output, status = data(b"a"), request(b"exit-status")
    for replies in ((output, output, eof, status), (output, status, output, eof)):
        states = after_banners().receive(b"".join(replies) + close)
        assert ", ".join(states) == (
            "CHANNEL_DATA, CHANNEL_EOF, CHANNEL_REQUEST exit-status, CHANNEL_CLOSE"
        )


def test_what_a_program_does_on_a_terminal_gives_no_state():
    dialogue = after_banners()
    dialogue.receive(packet(b"\x5b" + bytes(16)))
    dialogue.send(description().message("PTY"))
    replies = packet(b"\x63" + CHANNEL) + data(b"$ ") + request(b"exit-signal")
    assert dialogue.receive(replies) + dialogue.pause(closed=False) == ["CHANNEL_SUCCESS"]


def test_sftp_replies_are_followed_across_packets_and_give_the_handle():
    dialogue, described = after_banners(), description()
    dialogue.send(described.message("SESSION"))
    dialogue.receive(packet(b"\x5b" + CHANNEL + b"\0\0\0\x09" + bytes(8)))
    dialogue.send(described.message("SFTP"))
    replies = vector(4, b"\x66", bytes(4), vector(4, b"mine")) + vector(4, b"\x65", bytes(7), b"\3")
    assert dialogue.receive(data(replies[:6])) == []
    assert dialogue.receive(data(replies[6:])) == ["FXP_HANDLE", "FXP_STATUS permission_denied"]
    label, sent = dialogue.send(described.message("FXP_CLOSE"))
    assert label == "FXP_CLOSE"
    assert sent == packet(b"\x5e\0\0\0\x09" + vector(4, vector(4, b"\4\0\0\0\1\0\0\0\4mine")))


SHELL, SFTP = request(b"shell"), request(b"subsystem", b"sftp")


@pytest.mark.parametrize(
    "requests",
    [
        pytest.param([request(b"exec", b"cat"), request(b"exec", b"rm a")], id="a command"),
        pytest.param([request(b"exec\0x", b"rm a")], id="a name that ends early for C"),
        pytest.param([request(b"subsystem", b"cli")], id="another subsystem"),
        pytest.param([SHELL, data(b"exit\n"), data(b"rm a\n")], id="a shell's input"),
        pytest.param([data(b"rm a\n")], id="input ahead of the shell"),
        pytest.param([SFTP, data(b"rm a\n"), SHELL], id="a shell after a refused subsystem"),
        pytest.param([SFTP, SHELL, data(b"rm a\n")], id="input after a refused subsystem"),
        pytest.param([request(b"env") + request(b"exec", b"rm a")], id="two packets as one"),
        pytest.param([SHELL, data(b"rm a\n")[:9]], id="part of a packet"),
    ],
)
def test_what_could_run_a_command_is_sent_only_in_the_sandbox(requests):
    local = Target(command=("server",), directory=Path("/"), protocol="ssh")
    remote = replace(local, remote=Remote(host="127.0.0.1", port=2222))
    for target in (local, replace(local, sandbox=False), remote):
        dialogue = after_banners(protocol_of(target))
        labels, sent = zip(*(dialogue.send(SSH.mark(each)) for each in requests), strict=True)
        assert list(sent) == (requests if target is local else [*requests[:-1], b""])
        assert (labels[-1] == WITHHELD_LABEL) == (target is not local)
    exchanges = [Exchange("", each, b"", ()) for each in requests]
    assert "only within the sandbox" in SSH.replay_obstacle(exchanges)
    assert not SSH.replay_obstacle(exchanges[:-1])


def test_a_finding_whose_command_is_withheld_does_not_pass_for_fixed():
    found = finding(exchanges=(Exchange("CHANNEL_REQUEST exec", b"a", b"", ()),))
    outcome = Outcome(Verdict.OK, [Exchange(WITHHELD_LABEL, b"", b"", ())])
    assert "mutated command" in doubt_about(found, outcome, may_drop=True)


@pytest.mark.servers
def test_sftp_between_real_programs_has_the_replies_that_the_server_logs(tmp_path):
    server = f"{STOCK}/usr/lib/openssh/sftp-server -e -l DEBUG3 2>log"
    (tmp_path / "server.sh").write_text(f"tee requests | {server} | tee replies")
    batch = b"mkdir a\nput server.sh a\nls a\nget a/server.sh b\n-rmdir a\n-rm missing\n"
    client = ["sftp", "-b", "-", "-D", "sh server.sh"]
    subprocess.run(client, input=batch, cwd=tmp_path, check=True, capture_output=True, timeout=60)
    dialogue, described = after_banners(SSH.in_sandbox()), description()
    dialogue.receive(packet(b"\x5b" + bytes(16)))
    dialogue.send(described.message("SFTP"))
    requests, labels = Cursor((tmp_path / "requests").read_bytes()), set()
    while requests:
        labels.add(dialogue.send(SSH.mark(data(vector(4, requests.vector(4).rest()))))[0])
    assert labels >= {"FXP_INIT", "FXP_MKDIR", "FXP_WRITE", "FXP_READDIR", "FXP_READ", "FXP_RMDIR"}
    replies = (tmp_path / "replies").read_bytes()
    pieces = (data(replies[start : start + 50]) for start in range(0, len(replies), 50))
    states = [state for piece in pieces for state in dialogue.receive(piece)]
    logged = re.findall(r"request \d+: sent (\w{3})\w* ?(\d?)", (tmp_path / "log").read_text())
    codes = {"ok": "0", "eof": "1", "no_such_file": "2", "failure": "4"}
    named = [
        each.partition(" ") for each in states if each[4:] not in ("VERSION", "EXTENDED_REPLY")
    ]
    assert [(name[4:7].lower(), codes.get(code, "")) for name, _, code in named] == logged
    assert {code for _, code in logged} >= {*codes.values()}
