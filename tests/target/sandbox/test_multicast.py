"""Servers that join a multicast group."""

import subprocess
import sys

import pytest

from backtalk._model.outcome import Verdict
from backtalk._model.settings.target import Transport
from tests.support import (
    BACKTALK,
    PROGRAMS,
    case,
    compile_program,
    replies,
    run_cases,
    target_for,
    write_seeds,
)
from tests.support.processes import OFFLINE

pytestmark = [pytest.mark.live, pytest.mark.both_users]

GROUP = "239.1.2.3"
# The host is a network of the test's own. Its last datagram shows that it would have heard one.
MEMBER = f"""
import socket, subprocess, sys
member = socket.socket(type=socket.SOCK_DGRAM)
member.bind(("", 2122))
member.setsockopt(0, socket.IP_ADD_MEMBERSHIP, socket.inet_aton("{GROUP}") + bytes(4))
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
member.sendto(b"end", ("{GROUP}", 2122))
print(member.recv(99))
"""


@pytest.fixture
def receiver(tmp_path):
    return compile_program(tmp_path / "receiver", PROGRAMS / "receiver.c")


@pytest.mark.parametrize(
    ("group", "address"),
    [(GROUP, "0.0.0.0"), (GROUP, GROUP), ("ff05::c", "::"), ("ff05::c", "ff05::c")],
)
def test_a_member_of_a_group_is_reached(receiver, tmp_path, group, address):
    arguments = "udp", "answer", f"join={group}", f"bind={address}"
    target = target_for(receiver, tmp_path, *arguments, transport=Transport.UDP)
    answered, crashed = run_cases(target, "fork", [case("SET a"), case("PANIC")])
    assert (replies(answered), crashed.verdict) == (["200 ok"], Verdict.CRASH)


def test_what_is_sent_to_a_group_stays_in_the_sandbox(receiver, tmp_path):
    check = BACKTALK, "check", *write_seeds(tmp_path, ["SET a"]), "--udp", "--executor", "restart"
    command = *OFFLINE, sys.executable, "-c", MEMBER, *check, "--", receiver, "answer"
    heard = subprocess.check_output([*command, f"join={GROUP}"], cwd=tmp_path, timeout=120)
    assert heard == b"b'end'\n"
