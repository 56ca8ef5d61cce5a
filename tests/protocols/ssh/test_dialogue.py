"""The SSH client without a server: its messages, its states, and what it keeps from a shell."""

from pathlib import Path

from backtalk._campaign.findings.verify_fix import doubt_about
from backtalk._commands.prepare import prepare
from backtalk._model.case import Message
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.protocol import WITHHELD_LABEL
from backtalk._model.settings.target import Inputs, Target
from backtalk._protocols.builtin.ssh import description, keys
from backtalk._protocols.wire.binary import vector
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


def test_a_finding_whose_command_is_withheld_does_not_pass_for_fixed():
    found = finding(exchanges=(Exchange("CHANNEL_REQUEST exec", b"a", b"", ()),))
    outcome = Outcome(Verdict.OK, [Exchange(WITHHELD_LABEL, b"", b"", ())])
    assert "mutated command" in doubt_about(found, outcome, may_drop=True)
