"""Each mistake in a set-up gets its own message, and the fix that it names works."""

import re

import pytest

from tests.support import PROGRAMS, backtalk, compile_program, write_seeds

pytestmark = pytest.mark.live

LOGIN = ["USER a", "PASS secret"]
QUICK = ("--executor", "restart")


@pytest.fixture
def check(ailing, tmp_path):
    """Runs `check` in a folder of its own, beside one that the sandbox keeps read-only."""
    for name in ("work", "state"):
        (tmp_path / name).mkdir()

    def run(*flags, options=(), seed=(*LOGIN, "SAVE"), expect=0, program=ailing, command="check"):
        (tmp_path / "work/seed").write_text("\n".join(seed))
        arguments = (command, "-p", "ftp", "-i", "seed", *QUICK, *flags, "--", program, *options)
        result = backtalk(*arguments, cwd=tmp_path / "work", expect=expect)
        return result.stdout + result.stderr

    return run


def suggested(shown):
    return re.search(r"Give (--\S+(?: [^\s,]+)?)(?=[ ,]|\.$)", shown, re.M)[1].split()


def test_a_wrong_transport(check):
    shown = check("-p", "lines", "--port", 4242, options=["udp"], expect=2)
    assert re.search("It listens on UDP 4242.*fix: Give --udp", shown, re.S)
    assert "4242 (UDP" in check("-p", "lines", "--udp", options=["udp"])


def test_a_wrong_protocol(check):
    shown = check(options=["greeting=220 mail ESMTP"], seed=["EHLO a"])
    assert "Its greeting is that of smtp. Give -p smtp." in shown
    shown = check("-p", "rtsp", "--timeout", "200ms", options=["greeting=+OK ready"], expect=2)
    assert "no rtsp reply" in shown
    assert "fix: Give -p pop3." in shown


@pytest.mark.parametrize(
    ("command", "flags"), [("check", ("-p", "lines")), ("fuzz", ("--execs", 9))]
)
def test_a_refused_login(check, command, flags):
    shown = check(*flags, seed=["USER a", "PASS guess", "NOOP", "QUIT"], command=command)
    assert re.search(r"Seed seed is refused at .*login: `PASS \*+` gets `530 wrong`", shown)
    assert "warning: No seed gets past the login" in shown


def test_a_refusal_that_is_not_of_a_login_is_not_taken_for_one(check):
    assert "login" not in check("-p", "lines", seed=[*LOGIN, "WHAT", "WHAT", "NOOP"])


def test_a_sound_set_up_gets_no_warning_and_a_list_of_changes(check):
    shown = check(seed=["USER a", "PASS guess", *LOGIN, "NOOP", "FIDGET", "WHAT"])
    assert "warning" not in shown
    assert "varies in" not in shown
    switches = ["--keep-sleeps", "--keep-randomness", "--keep-clock"]
    assert re.findall(r"\(off: (.*)\)", shown) == switches
    assert all(limit in shown for limit in ("--timeout", "--max-memory", "--max-tasks"))
    assert re.findall(r"\(off: (.*)\)", check(*switches, "--fake-ids")) == ["omit --fake-ids"]


def test_instability_is_traced_to_its_function(check):
    shown = check("--keep-randomness", seed=[*LOGIN, "FIDGET"])
    assert re.search(r"varies in +fidget\n", shown)


def test_no_instrumentation(check, tmp_path):
    plain = compile_program(tmp_path / "work/plain", PROGRAMS / "ailing.c", compiler="cc")
    shown = check("--no-tracing", program=plain)
    assert re.search("warning: The server is not instrumented.*Leave out --no-tracing", shown)


@pytest.mark.parametrize(("option", "status"), [("pid-file", 2), ("save", 0)])
def test_a_write_to_a_read_only_path(check, tmp_path, option, status):
    options = [f"{option}={tmp_path}/state/file"]
    shown = check(options=options, expect=status)
    assert f"tried to write to {tmp_path}/state/file" in shown
    assert suggested(shown) == ["--data", f"{tmp_path}/state"]
    if status:
        assert "tried to write" not in check(*suggested(shown), options=options)


@pytest.mark.parametrize("option", ["uid=77", "session-uid=77"])
def test_a_server_that_needs_another_id(check, option):
    shown = check(options=[option], expect=2)
    assert "tried to switch to user id 77" in shown
    assert "Give --uid 77, or else --fake-ids" in shown
    if option.startswith("session"):
        assert "states: 220 331 230" in check("--uid", 77, options=[option])


@pytest.mark.parametrize("command", [("check",), ("fuzz", "--execs", 1)], ids=str)
def test_a_refused_write_is_named_whichever_seed_makes_it(ailing, tmp_path, command):
    work, file = tmp_path / "work", tmp_path / "state/file"
    work.mkdir(), file.parent.mkdir()
    requests = ["NOOP", "SAVE", *(f"NOOP {number}" for number in range(3))]
    seeds = write_seeds(work, *([*LOGIN, each] for each in requests))
    result = backtalk(*command, *seeds, "--", ailing, f"save={file}", cwd=work)
    assert f"tried to write to {file}" in result.stdout + result.stderr


def test_a_server_whose_only_seed_crashes_is_still_instrumented(program, tmp_path):
    seeds = write_seeds(tmp_path, ["COUNT", "CRASH"])
    shown = backtalk("check", *seeds, "--", program, cwd=tmp_path, expect=1).stdout
    assert re.search(r"edges +[1-9]", shown)


def test_binary_messages_are_shown_by_meaning(ailing, tmp_path):
    write_seeds(tmp_path, ["\x00\x01" + "\x02" * 40])
    arguments = ("check", "-p", "lines", "-i", "seeds", *QUICK, "--", ailing)
    shown = backtalk(*arguments, cwd=tmp_path).stdout
    assert re.search(r"> \S+  \[44 bytes: 00 01( 02){14} \.\.\.\]\n  < 530 log in first", shown)
