"""Scripts as boofuzz's users write them, given to --spec."""

import shutil
import socket
import subprocess
import sys

import pytest

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.load import load_description, run_program
from backtalk._protocols.registry import builtin_protocol
from backtalk._seeds.files import read_spec

IMPORT = "from backtalk.boofuzz import *\n"
SCRIPT = """
def take_nonce(target, fuzz_data_logger, session, test_case_context, *args, **kwargs):
    fuzz_data_logger.log_info("looking for the nonce")
    assert (session.last_send, target.recv(3)) == (b"USER alice\\r\\n", b"331")
    test_case_context.session_variables["nonce"] = session.last_recv.split()[1]

def shout(target, logger, session, node, edge, **kwargs):
    return node.render().upper()

def define(session):
    s_initialize(name="user")
    if s_block_start("line"):
        s_group("verb", ["USER", b"ACCT"])
        s_delim(" ", fuzzable=False)
        s_string("alice", name="who")
    s_block_end("line")
    s_static(b"\\r\\n")
    answer = Request("answer", children=(
        Static(default_value="PASS "),
        String("nonce", ProtocolSessionReference(name="nonce", default_value="none")),
        Static("end", "\\r\\n"),
    ))
    session.connect(s_get("user"))
    session.connect("user", answer, callback=take_nonce)
    session.connect(answer, Request("quit", String(default_value="quit\\r\\n")), shout)

def main():
    target = Target(TCPSocketConnection("127.0.0.1", 21), monitors=[ProcessMonitor("::1", 1)])
    target.procmon = pedrpc.Client("127.0.0.1", DEFAULT_PROCMON_PORT)
    session = Session(target=target, fuzz_loggers=[FuzzLoggerText()], sleep_time=1)
    define(session)
    try:
        session.fuzz()
    except Exception:
        pass

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def no_sockets(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("a socket was opened"))


def load(text):
    return run_program("script.py", IMPORT + text)


def converse(description, *names):
    dialogue, sent = builtin_protocol("lines").with_description(description).start(), []
    for name in names:
        sent.append(dialogue.send(description.message(name))[1])
        dialogue.receive(b"331 c0ffee\r\n")
    return sent


@pytest.mark.parametrize("ending", ["session.fuzz()", "pass"])
def test_a_script_hands_over_its_graph_and_its_callbacks(ending):
    description = load(SCRIPT.replace("session.fuzz()", ending))
    assert description.paths == [("user", "answer", "quit")]
    assert [slot.key for slot in description.request("user").slots] == ["user.verb", "user.who"]
    sent = converse(description, "user", "answer", "quit")
    assert sent == [b"USER alice\r\n", b"PASS c0ffee\r\n", b"QUIT\r\n"]
    assert converse(description, "answer") == [b"PASS none\r\n"]


def test_fuzzing_by_name_keeps_the_others_only_as_the_way_there():
    description = load(SCRIPT.replace("fuzz()", "fuzz('answer')"))
    assert [each.weight for each in description.requests.values()] == [0, 1, 0]


def test_definitions_need_no_session():
    assert load("s_initialize('a'); s_string('one')").render("a") == b"one"


@pytest.mark.live
def test_run_directly_it_says_how_to_use_it(tmp_path):
    (tmp_path / "ftp.py").write_text(IMPORT + SCRIPT)
    run = subprocess.run([sys.executable, "ftp.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert "backtalk fuzz --spec ftp.py" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("s_lego('ber_string', 'a')", "line 3: backtalk does not support s_lego"),
        ("SerialConnection(port=1)", "support SerialConnection"),
        ("class Mine(Fuzzable): pass", "support Fuzzable"),
        ("class Mine(String):\n def mutations(self): pass", "Mine with its mutations"),
        ("Session().fuzz_single_case(3)", "support Session.fuzz_single_case"),
        ("Session(pre_send_callbacks=[lambda target: target.send(b'')])", "pre_send_callbacks"),
        ("s_string('a', fuzable=False)", "s_string cannot take fuzable"),
        ("s_string('a', name='body'); s_size('boddy')", "no field of a named 'boddy'"),
        ("s_static('a', 'x'); s_static('b', 'x')", "Two fields are named a.x"),
        ("s_block_end()", "no block to end"),
        ("s_word('1')", "not a whole number"),
        ("s_word(1, endian='middle')", "no endian named"),
        ("s_get('b')", "no request named 'b'"),
        ("Session().fuzz()", "has no request"),
    ],
)
def test_what_cannot_work_is_refused_by_name(line, problem):
    with pytest.raises(SetupError, match=problem):
        load(f"s_initialize('a')\n{line}")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("target.send(b'a')", "target.send in a callback"),
        ("node.names['quit.String1']._default_value = 'a'", "changing String from a callback"),
    ],
)
def test_a_callback_that_would_have_no_effect_is_refused(line, problem):
    description = load(SCRIPT.replace("return node.render().upper()", line))
    with pytest.raises(SetupError, match=problem):
        converse(description, "answer", "quit")


def test_a_script_has_its_own_arguments_and_output(capsys):
    parser = "import argparse\nparser = argparse.ArgumentParser()\n"
    optional = "parser.add_argument('--user', default='al')\nprint('starting')\n"
    request = "s_initialize('a')\ns_string(parser.parse_args().user)"
    assert load(parser + optional + request).render("a") == b"al"
    assert capsys.readouterr() == ("", "starting\n")
    with pytest.raises(SetupError) as caught:
        load(f"{parser}parser.add_argument('user')\n{request}")
    assert "without arguments" in caught.value.fix


def test_the_inner_modules_are_refused_by_name():
    with pytest.raises(SetupError, match=r"blocks\.CURRENT"):
        load("blocks.CURRENT")


def test_a_callbacks_failure_does_not_stop_the_conversation():
    failing = SCRIPT.replace("return node.render().upper()", "raise BoofuzzFailure(message='no')")
    description = load(failing)
    assert converse(description, "answer", "quit")[-1] == description.render("quit")


def test_a_size_may_lie_inside_the_encoded_block_that_it_measures():
    script = """
s_initialize("frame")
with s_block("all", encoder=lambda data: bytes(byte ^ 1 for byte in data)):
    s_size("all", length=1)
    s_string("ab")
"""
    assert load(script).render("frame") == bytes.fromhex("02 60 63")


def test_the_usual_submodules_can_be_imported():
    script = """
from backtalk.boofuzz import connections, constants, helpers, monitors, sessions, utils
from backtalk.boofuzz.blocks.request import Request
from backtalk.boofuzz.constants import *
from backtalk.boofuzz.exception import BoofuzzTargetConnectionReset
from backtalk.boofuzz.monitors.base_monitor import BaseMonitor
from backtalk.boofuzz.primitives import *
from backtalk.boofuzz.utils.debugger_thread_simple import DebuggerThreadSimple
import backtalk.boofuzz.primitives.string

session = sessions.Session(target=sessions.Target(connections.TCPSocketConnection("::1", 1)))
session.connect(Request("a", [Static("ip", helpers.ip_str_to_bytes("1.2.3.4") + bytes(1))]))
"""
    assert load(script).render("a") == b"\1\2\3\4\0"
    for line in ("import backtalk.boofuzz.pgraph", "from backtalk.boofuzz.utils import scada"):
        with pytest.raises(SetupError, match=r"line 2: .*(pgraph|scada).* does not support"):
            load(line)


NEIGHBOURS = {
    "fuzz.py": f"{IMPORT}import json, defs, base.login\nfrom tests import WORD\n"
    "session = Session()\nsession.connect(s_get('user'))\n"
    "session.connect('user', base.login.request(WORD), defs.late)\nsession.fuzz()\n",
    "defs.py": f"{IMPORT}s_initialize('user')\ns_string('USER a')\n"
    "def late(*_, node, **__):\n    from base import tail\n    return node.render() + tail.END\n",
    "base/login.py": f"{IMPORT}from .inner import VERB\n"
    "def request(word):\n    return Request('pass', [String('s', VERB + word)])\n",
    "base/inner/__init__.py": "from ..verbs import VERB\n",
    "base/verbs.py": "VERB = 'PASS '\n",
    "base/tail.py": "END = b'!'\n",
    "tests.py": "WORD = 'b'\n",
    "json.py": "raise SystemExit\n",
    "unused.py": "SECRET = 1\n",
}


def saved(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return read_spec(folder / "fuzz.py")


def test_neighbours_are_kept_with_the_script_and_seen_by_it_alone(tmp_path):
    for folder in (tmp_path / "one", tmp_path / "other"):
        files = saved(folder, NEIGHBOURS)
        shutil.rmtree(folder)
        assert converse(load_description(files), "user", "pass") == [b"USER a", b"PASS b!"]
    assert len(files) == len(NEIGHBOURS) - 2
    assert not {"defs", "base"} & sys.modules.keys()
    assert not hasattr(sys.modules["tests"], "WORD")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\n1 / 0", r"verbs\.py, line 2: ZeroDivisionError"),
        ("\n\nVERB = (", r"verbs\.py, line 3: SyntaxError"),
        ("import base.gone", r"verbs\.py, line 1: .* named 'base\.gone'.* script's folder"),
        ("from boofuzz import *", r"verbs\.py, line 1: this imports boofuzz"),
    ],
)
def test_a_mistake_in_a_neighbour_is_located_there(tmp_path, text, problem):
    with pytest.raises(SetupError, match=problem):
        load_description(saved(tmp_path, NEIGHBOURS | {"base/verbs.py": text}))
