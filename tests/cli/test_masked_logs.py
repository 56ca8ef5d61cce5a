"""What commands print of a server that repeats all it is told."""

import json
import re
import sys

import pytest

from backtalk._model.text import without_ci_commands
from tests.support import PROGRAMS, backtalk, write_seeds
from tests.support.in_process import backtalk as here

PASSWORD = "Zq8vKx3wJ"
COMMANDS = ["  ::error::one", "x ##[error]two", "##vso[task.complete]", "##teamcity[message]"]
OBEYED = re.compile(r"^\s*::[\w-]+.*::|##(vso|teamcity)?\[", re.M)


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    seeds = write_seeds(folder, [f"PASS {PASSWORD}", *(f"SAY {each}" for each in COMMANDS)])
    (folder / "seeds/1").write_text(f"PASS {PASSWORD}\nBOOM {COMMANDS[0]} {COMMANDS[1]} {PASSWORD}")
    server = "--", sys.executable, "-S", PROGRAMS / "gossip.py", COMMANDS[1]
    runs = [
        ("check", *seeds, *server),
        ("fuzz", *seeds, "--ignore", "SIGABRT*", "--execs", 3, "--seed", 1, "-o", "out", *server),
        ("replay", "out", 1),
        ("findings", "out", "--json"),
        ("status", "out"),
        ("export", "out", "--format", "junit"),
    ]
    results = {each[0]: backtalk(*each, cwd=folder, expect=(0, 1)) for each in runs}
    texts = {name: result.stdout + result.stderr for name, result in results.items()}
    files = {each.name: each.read_text() for each in folder.glob("out/findings/1/*.txt")}
    return folder, texts | files


@pytest.mark.live
def test_no_line_is_a_ci_command(printed):
    _, texts = printed
    assert {name: found for name, text in texts.items() if (found := OBEYED.search(text))} == {}
    assert all("error::one" in texts[name] for name in ("check", "replay", "export", "output.txt"))


@pytest.mark.live
def test_no_log_has_the_password_unless_that_is_asked_for(printed):
    folder, texts = printed
    forms = PASSWORD, PASSWORD.encode().hex()
    assert [name for name, text in texts.items() if any(form in text for form in forms)] == []
    assert PASSWORD in backtalk("replay", "out", 1, "--show-secrets", cwd=folder, expect=1).stdout


def test_json_keeps_its_meaning():
    values = [*COMMANDS, "\\##[a]", "###[b]"]
    text = without_ci_commands(json.dumps(values, indent=2))
    assert not OBEYED.search(text)
    assert json.loads(text) == values


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [("(", "not a regular expression"), ("FATAL|", "matches any line"), (".", "matches any line")],
)
def test_a_useless_output_pattern_is_refused(tmp_path, pattern, problem):
    result = here("fuzz", "--fail-on-output", pattern, "--", "true", cwd=tmp_path, expect=2)
    assert problem in result.stderr
    assert list(tmp_path.iterdir()) == []
