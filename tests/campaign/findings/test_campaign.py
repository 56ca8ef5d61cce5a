"""From a campaign on three planted faults to their reproducers, and to the check of a fix."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support import PROGRAMS, backtalk, backtalk_json, compile_program
from tests.support.reproducers import reproduce

pytestmark = pytest.mark.live

ARGUMENTS = "-p", "lines", "-i", "seeds", "--seed", 1
LOGIN = "LOGIN\\r\\n\n< 200 your token is 5f1c09a7e3b2d846", "USE 5f1c09a7e3b2d846"
WAYS = [
    ["ADD", "DROP it now", "MEAN", "GET the item"],
    ["CLEAR", "HELP", "PEEK at it"],
    ["DO DROP", "DO GET"],
    ["ADD", "GET", "RESET all", "PEEK", "MEAN"],
    ["RESET", "DO AVERAGE"],
    ["DO RESET", "DROP", "AVERAGE please"],
    ["ADD", LOGIN[0], "GET", LOGIN[1], "UNDO 1", "UNDO 900 steps"],
    [*LOGIN, "MEAN", "UNDO 9"],
    [*LOGIN, "RESET", "UNDO 99"],
]
FEWEST = {"SIGSEGV in read_item": 2, "SIGFPE in mean": 2, "failed assertion in undo": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    compile_program(folder / "server", "-g", "-O0", PROGRAMS / "planted.c")
    compile_program(folder / "mended", "-g", "-O0", "-DMENDED", PROGRAMS / "planted.c")
    (folder / "seeds").mkdir()
    for number, requests in enumerate(WAYS):
        text = "".join(f"> {each}\\r\\n\n" for each in requests)
        (folder / "seeds" / f"{number}.transcript").write_text(text)
    backtalk(
        "fuzz", *ARGUMENTS, "--execs", 400, "-o", "out", "--", "./server", cwd=folder, expect=1
    )
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return {each["title"]: each for each in backtalk_json("findings", folder / "out")}


def test_three_faults_are_three_findings_of_the_fewest_messages(folder, found):
    assert backtalk_json("status", folder / "out")["findings"] == 3
    assert {title: len(each["messages"]) for title, each in found.items()} == FEWEST
    assert all(each["hits"] >= 3 and each["reproduced"] == 5 for each in found.values())
    assert bytes.fromhex(found["failed assertion in undo"]["messages"][-1]) == b"UNDO 9\r\n"
    frame = found["SIGFPE in mean"]["frames"][0]
    assert "item / count" in (PROGRAMS / frame["file"]).read_text().split("\n")[frame["line"] - 1]


@pytest.mark.parametrize("title", FEWEST)
def test_each_has_a_reproducer_that_needs_no_backtalk(folder, found, title):
    result = reproduce(folder / f"out/findings/{found[title]['id']}", folder / "server")
    assert (result.returncode, title in result.stdout) == (1, True), result


def test_a_reproducer_tells_a_mended_or_missing_server_from_a_dead_one(folder, found):
    finding_folder = folder / f"out/findings/{found['SIGSEGV in read_item']['id']}"
    assert reproduce(finding_folder, folder / "mended").returncode == 0
    assert reproduce(finding_folder, "").returncode == 2


def test_the_folder_is_plain_text_and_its_transcripts_are_seeds(folder, found):
    files = folder / f"out/findings/{found['failed assertion in undo']['id']}"
    assert "Assertion `*steps != '9'' failed" in (files / "output.txt").read_text()
    assert (files / "stack.txt").read_text().startswith("undo (")
    shown = backtalk("show", "original.transcript", "conversation.transcript", cwd=files).stdout
    assert re.search(r"UNDO 900 steps.*> UNDO 9\\r", shown, re.S)
    assert not any(b"\x1b" in each.read_bytes() for each in folder.glob("out/findings/*/*"))


def test_the_replay_command_of_a_finding_works_after_the_campaign_has_moved(folder, tmp_path):
    files = shutil.copytree(folder / "out", tmp_path / "moved") / "findings/2"
    title, *lines = (files / "README.txt").read_text().splitlines()
    (command,) = (line.split() for line in lines if line.startswith("    backtalk "))
    assert (files / command[2]).resolve() == tmp_path / "moved"
    assert f"Reproduced: {title}" in backtalk(*command[1:], cwd=files, expect=1).stdout


def test_replaying_all_says_which_are_fixed(folder):
    shown = backtalk("replay", "out", "--all", "--", "./mended", cwd=folder, expect=1).stdout
    assert re.search(r"fixed +SIGSEGV in read_item", shown)
    assert (shown.count("still fails"), "Fixed: 1 of 3" in shown) == (2, True)
    shown = backtalk("replay", "out", "--corpus", "--", "./mended", cwd=folder, expect=1).stdout
    assert (shown.count("in mean"), shown.count("in undo"), shown.count("read_item")) == (3, 3, 0)
    assert "--all" in backtalk("replay", "out", cwd=folder, expect=2).stderr


def test_an_ignored_finding_is_not_tried_and_does_not_count(folder):
    (folder / "known.toml").write_text('ignore = "SIGSEGV in read_item"')
    known = (
        "--config",
        "known.toml",
        "--ignore",
        "* in mean",
        "--ignore",
        "failed assertion in undo",
    )
    limits = "--stop-on-finding", "--execs", 60, "-o", "known"
    backtalk("fuzz", *ARGUMENTS, *known, *limits, "--", "./server", cwd=folder)
    findings = backtalk_json("findings", folder / "known")
    assert [(each["ignored"], each["attempts"]) for each in findings] == [(True, 0)] * 3
    assert backtalk_json("status", folder / "known")["fuzzing_execs"] == 60


def test_resuming_finishes_what_was_pending(folder, found):
    shutil.copytree(folder / "out", folder / "cut", ignore=shutil.ignore_patterns("findings"))
    id = found["SIGFPE in mean"]["id"]
    with closing(sqlite3.connect(folder / "cut/campaign.sqlite")) as database, database:
        undone = "attempts = 0, reproduced = 0, triage = '{}'"
        database.execute(f"UPDATE findings SET {undone} WHERE id = {id}")
    backtalk("fuzz", "--resume", "cut", "--execs", 1, cwd=folder, expect=1)
    assert len(list(folder.glob("cut/findings/*/reproduce.py"))) == 3
