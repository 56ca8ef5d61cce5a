"""A folder that was written before there were several workers."""

from pathlib import Path

import backtalk as api
from backtalk._model.crew import Crew
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from tests.support import PROGRAMS, compile_program
from tests.unit.test_store import change

FORMAT_2 = (Path(__file__).parent / "campaign-format-2.sql").read_text()
READINGS = (
    *("settings", "status", "entries", "findings", "transitions", "sent_requests"),
    *("counts", "timeline", "saved_parts"),
)


def everything_in(folder):
    with CampaignReader(folder) as store:
        replies = [(seed.id, seed.replies) for seed in store.seeds()]
        return {name: getattr(store, name)() for name in READINGS} | {"replies": replies}


def test_it_opens_whole_and_is_the_same_after_the_upgrade(tmp_path):
    change(tmp_path, FORMAT_2)
    before = everything_in(tmp_path)
    assert all(before.values())
    assert [(e.parent, e.worker) for e in before["entries"]] == [(None, 0)] * 2 + [(1, 0)] * 3
    assert [(each.title, each.build) for each in before["findings"]] == [("SIGFPE in mean", ())]
    assert (before["settings"].crew, before["status"].workers) == (Crew(), 1)
    with CampaignWriter(tmp_path):
        assert everything_in(tmp_path) == before


def test_it_resumes_with_two_workers(tmp_path):
    compile_program(tmp_path / "server", PROGRAMS / "planted.c")
    (folder := tmp_path / "out").mkdir()
    change(folder, FORMAT_2.replace('"/srv"', f'"{tmp_path}"'))
    before = everything_in(folder)
    api.Campaign(folder=folder).resume(jobs=2, execs=12)
    after = everything_in(folder)
    assert (after["status"].execs, after["entries"][:5]) == (42, before["entries"])
    (old,), (new,) = before["findings"], after["findings"]
    assert (new.fingerprint, new.reproducer) == (old.fingerprint, old.reproducer)
    assert new.hits == old.hits + 2, "each worker plays the seed that crashes"
