"""Clients that take a new connection for each request, so that a token crosses conversations."""

import sys

import pytest

from backtalk._protocols.echoes import issuers
from tests.support import PROGRAMS
from tests.support.in_process import backtalk

CONVERSATIONS = r"""# backtalk transcript
> {"op":"login"}
< token 0a1b2c3d4e5f\n
# backtalk transcript
> {"op":"put","token":"0a1b2c3d4e5f"}
< stored\n
"""


@pytest.mark.live
def test_a_token_is_followed_from_one_connection_to_the_next(tmp_path):
    (tmp_path / "seed").write_text(CONVERSATIONS)
    server = sys.executable, "-S", PROGRAMS / "one_shot.py"
    options = "-p", "raw", "-i", "seed", "--executor", "restart", "--keep-randomness"
    shown = backtalk("check", *options, "--", *server, cwd=tmp_path).stdout
    assert "put sends back 12 bytes of the reply to login" in shown
    assert "< stored" in shown
    assert "denied" not in shown


def test_a_conversation_needs_only_those_that_issued_its_tokens():
    conversations = [
        [(b"login", b"cookie=a1b2c3d4")],
        [(b"get index", b"hello page")],
        [(b"open a1b2c3d4", b"handle 778899")],
        [(b"get page", b"fine")],
        [(b"read 778899", b"fine")],
    ]
    assert issuers(conversations) == [[], [], [0], [], [0, 2]]
