"""A folder that the first release wrote opens whole, replays and resumes."""

import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from backtalk._store.schema import FORMAT_VERSION
from backtalk._store.writer import CampaignWriter
from tests.support import PROGRAMS, case, compile_program
from tests.support.in_process import backtalk
from tests.support.sample_campaign import change, read_all

FORMAT_3 = Path(__file__).parent / "campaign-format-3.sql"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir(0o755)
    change(tmp_path / "out", FORMAT_3.read_text().replace('"/srv"', f'"{tmp_path}"'))
    return tmp_path / "out"


def everything_in(folder):
    readings = read_all(folder)
    return readings | {"seeds": [(seed.id, seed.case, seed.replies) for seed in readings["seeds"]]}


def format_of(folder):
    with closing(sqlite3.connect(folder / "campaign.sqlite")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_it_opens_whole_and_is_the_same_after_the_upgrade(folder):
    before = everything_in(folder)
    assert [name for name, value in before.items() if not value] in ([], ["notices"])
    assert before["entries"][0].case == case("ADD", "DROP", "GET")
    assert before["settings"].dictionary == (b"CLEAR",)
    assert [(each.title, each.requests) for each in before["findings"]] == [
        ("SIGSEGV in read_item", [b"DROP\r\n", b"GET\r\n"]),
        ("SIGFPE in mean", [b"RESET\r\n", b"MEAN\r\n"]),
    ]
    assert all(each.reproducer.source and each.original for each in before["findings"])
    assert format_of(folder) == 3, "reading changes nothing"
    with CampaignWriter(folder):
        assert (everything_in(folder), format_of(folder)) == (before, FORMAT_VERSION)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.live
def test_it_replays_and_resumes(folder, tmp_path):
    compile_program(tmp_path / "server", "-g", PROGRAMS / "planted.c")
    before = everything_in(folder)
    assert backtalk("replay", folder, "--all", cwd="/", expect=1).stdout.count("still fails") == 2
    resumed = backtalk("fuzz", "--resume", folder, "-j", 2, "--execs", 12, cwd="/", expect=1)
    assert "learned anew" not in resumed.stderr
    after = everything_in(folder)
    assert after["entries"][: len(before["entries"])] == before["entries"]
    assert after["status"].execs >= before["status"].execs + 12
    for old, new in zip(before["findings"], after["findings"], strict=False):
        assert (new.fingerprint, new.reproducer) == (old.fingerprint, old.reproducer)
        # By title, as the lines of planted.c may have moved since.
        hits = sum(each.hits for each in after["findings"] if each.title == old.title)
        assert hits > old.hits, "its seed is played again"
