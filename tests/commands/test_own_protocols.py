"""The manual's ways to describe a protocol, and running without -p, as a user does."""

import re

import pytest

from backtalk._protocols.registry import load_protocol
from tests.support import CHECKOUT, PROGRAMS, compile_program, write_seeds
from tests.support.in_process import backtalk, backtalk_json

TRANSCRIPT = r"""# backtalk transcript
> hail me\n
< fine n=1 me\n
> open box\n
< fine n=2 ticket=qwhzkcbv\n
> stow qwhzkcbv pebbles\n
< fine n=3\n
"""
DESCRIPTIONS = {
    "backtalk.toml": "[protocol]\ndelimiter = '\\n'\nstate = '^(.*?) n='\n",
    "wire.py": "def state(reply):\n    return reply.partition(b' n=')[0].decode()\n",
}


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "tickets", PROGRAMS / "tickets.c")


@pytest.mark.live
@pytest.mark.parametrize("file", DESCRIPTIONS)
def test_a_campaign_keeps_its_protocol_and_tokens(tickets, tmp_path, file):
    (tmp_path / file).write_text(DESCRIPTIONS[file])
    (tmp_path / "seed.txt").write_text(TRANSCRIPT)
    options = ["-p", file] * file.endswith(".py") + ["-i", "seed.txt", "-o", "out", "--seed", "1"]
    backtalk("fuzz", *options, "--execs", 1500, "--", tickets, "text", cwd=tmp_path, expect=1)
    machine = backtalk_json("status", tmp_path / "out")["state_machine"]
    states = {transition["target"] for transition in machine}
    assert {"fine", "error unknown", "error bad ticket"} <= states
    (tmp_path / file).unlink()
    assert "SIGABRT in store" in backtalk("replay", "out", 1, cwd=tmp_path, expect=1).stdout


@pytest.mark.live
@pytest.mark.parametrize(
    ("file", "text", "fix"),
    [
        ("backtalk.toml", "[protocol]\nreply-delimiter = '@'\n", "Correct [protocol] in"),
        ("wire.py", "def reply_length(data):\n    return None\n", "correct wire.py"),
    ],
)
def test_a_wrong_framing_is_traced_to_its_file(tickets, tmp_path, file, text, fix):
    (tmp_path / file).write_text(text)
    (tmp_path / "seed.txt").write_text(TRANSCRIPT)
    options = ["-p", file] * file.endswith(".py") + ["-i", "seed.txt", "--timeout", "200ms"]
    said = backtalk("check", *options, "--", tickets, "text", cwd=tmp_path, expect=2).stderr
    assert "gave no whole reply to any seed. It said `fine n=1 me`" in said
    assert fix in said


@pytest.mark.live
def test_lines_says_what_its_replies_must_be(tickets, tmp_path):
    (tmp_path / "seed.txt").write_text(TRANSCRIPT)
    options = "-p", "lines", "-i", "seed.txt", "--timeout", "200ms"
    said = backtalk("check", *options, "--", tickets, "text", cwd=tmp_path, expect=2).stderr
    assert "needs replies that begin with three digits" in said


@pytest.mark.live
def test_the_protocol_is_recognised_or_said_to_be_unclear(program, tmp_path):
    write_seeds(tmp_path, ["USER a", "PASS b"])
    shown = backtalk("check", "-i", "seeds", "--", program, cwd=tmp_path).stdout
    assert "Taking the protocol for ftp, from its greeting" in shown
    (tmp_path / "seeds/0").write_text("COUNT\n")
    said = backtalk("check", "-i", "seeds", "--", program, cwd=tmp_path, expect=2).stderr
    assert "The protocol is unclear. The server on port 4242 greets with b'220 ready" in said


def test_the_manuals_python_file_works():
    page = (CHECKOUT / "docs/guides/own-protocols.md").read_text()
    protocol = load_protocol("wire.py", re.search(r"```python\n(.*?)```", page, re.S)[1])
    dialogue, (seed,) = protocol.start(), protocol.seeds[0]
    assert dialogue.send(protocol.mark(seed))[1] == seed
    assert dialogue.receive(b"\0\1\1c") == ["denied"]
