"""A campaign folder that someone else has prepared changes nothing outside it."""

import os
import stat
from contextlib import suppress

import pytest

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._store.files import write_file
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from tests.support import tree
from tests.support.sample_campaign import SETTINGS, assert_is_sample, change, read_all, write_sample

JOURNALS = [f"campaign.sqlite-{suffix}" for suffix in ("journal", "wal", "shm")]


def write_more(folder):
    with CampaignWriter(folder) as store:
        store.record(Notice("more"))


@pytest.fixture
def folder(tmp_path):
    write_sample(tmp_path / "campaign")
    write_sample(tmp_path / "outside")
    return tmp_path / "campaign"


def test_a_new_folder_is_private_and_so_is_an_empty_one_that_is_given(tmp_path, folder):
    (tmp_path / "given").mkdir(0o755)
    with CampaignWriter.create(tmp_path / "given", SETTINGS, []):
        assert {stat.S_IMODE(e.stat().st_mode) for e in (folder, tmp_path / "given")} == {0o700}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["campaign.sqlite", *JOURNALS, "writer.lock", "reserve"])
def test_no_write_follows_a_link(tmp_path, folder, name, link):
    if name.endswith(("wal", "shm")):
        change(folder, "PRAGMA journal_mode = WAL")
    (folder / name).unlink(missing_ok=True)
    link(tmp_path / "outside/campaign.sqlite", folder / name)
    before = tree(tmp_path / "outside")
    for use in (read_all, write_more):
        with suppress(SetupError):
            use(folder)
    assert tree(tmp_path / "outside") == before


def test_a_copy_made_of_hard_links_can_be_read_but_not_written(tmp_path, folder):
    os.link(folder / "campaign.sqlite", tmp_path / "backup")
    assert_is_sample(folder)
    with pytest.raises(SetupError, match="is a hard link"):
        write_more(folder)


def test_a_lock_that_leads_nowhere_or_is_a_pipe_is_refused(tmp_path, folder):
    for make in (os.mkfifo, lambda path: path.symlink_to(tmp_path / "absent")):
        (folder / "writer.lock").unlink()
        make(folder / "writer.lock")
        with CampaignReader(folder) as store:
            assert not store.is_running
        with pytest.raises(SetupError, match=r"writer\.lock is"):
            write_more(folder)
    assert not (tmp_path / "absent").exists()


def test_a_journal_cannot_have_sqlite_delete_a_file(tmp_path, folder):
    """The layout is that of "The Rollback Journal" in SQLite's file format."""
    (victim := tmp_path / "victim").write_text("precious")
    magic, name = bytes.fromhex("d9d505f920a163d7"), bytes(victim)
    pages = (folder / "campaign.sqlite").stat().st_size // 4096
    header = magic + b"".join(n.to_bytes(4) for n in (0, 0, pages, 512, 4096))
    tail = bytes(4) + name + len(name).to_bytes(4) + sum(name).to_bytes(4) + magic
    (folder / JOURNALS[0]).write_bytes(header.ljust(512, b"\0") + tail)
    with pytest.raises(SetupError, match="names another file"):
        read_all(folder)
    assert victim.exists()


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TRIGGER t AFTER INSERT ON log BEGIN DELETE FROM findings; END",
        "DROP TABLE log; CREATE VIEW log AS WITH RECURSIVE c(id) AS"
        " (SELECT 1 UNION SELECT id + 1 FROM c) SELECT id, '' AS text, 0 AS warning FROM c",
        "CREATE INDEX i ON log (hex(text))",
        "DROP TABLE parts",
        "UPDATE findings SET hits = 'many'",
        "UPDATE findings SET found_s = 1e999",
        "UPDATE findings SET triage = json_set(triage, '$.reproducer', json('[1, 2]'))",
        "UPDATE findings SET stack = '[{\"line\": []}]'",
        'UPDATE corpus SET steps = \'[{"step": "send", "message": [999]}]\'',
        "UPDATE corpus SET steps = printf('%.*c', 100000, '[')",
        "UPDATE messages SET data = 7",
        "UPDATE settings SET value = json_set(value, '$.target.timeout_s', 'x')",
        "UPDATE transitions SET labels = '[1]'",
        "INSERT INTO counters VALUES ('state', '[]', 'visits', 1)",
    ],
)
def test_code_and_odd_values_in_the_database_are_refused(folder, script):
    change(folder, script)
    with pytest.raises(SetupError, match="Cannot read"):
        read_all(folder)


def test_a_findings_number_which_names_its_folder_is_always_a_number(folder):
    change(folder, "UPDATE findings SET triage = json_set(triage, '$.id', '../..')")
    assert_is_sample(folder)


def test_a_file_replaces_a_link_and_is_not_written_through_a_linked_folder(tmp_path, folder):
    victim = tmp_path / "outside/campaign.sqlite"
    (folder / "soft").symlink_to(victim)
    (folder / ".soft").symlink_to(victim)
    (folder / "hard").hardlink_to(victim)
    (folder / "linked").symlink_to(victim.parent)
    before = tree(victim.parent)
    for name in ("soft", "hard", "new/folder/file"):
        write_file(folder, name, b"ours")
        assert (folder / name).read_bytes() == b"ours"
    with pytest.raises(OSError, match="linked is a symbolic link"):
        write_file(folder, "linked/campaign.sqlite", b"ours")
    with pytest.raises(OSError, match="outside the folder"):
        write_file(folder, "../outside/campaign.sqlite", b"ours")
    assert tree(victim.parent) == before
