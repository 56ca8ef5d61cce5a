from dataclasses import replace
from random import Random

import pytest
from hypothesis import given

from backtalk._model.case import (
    Message,
    Send,
)
from backtalk._model.errors import SetupError
from backtalk._model.events import (
    Answered,
    Entry,
    Notice,
    Original,
    Progress,
    Reproducer,
)
from backtalk._model.outcome import Exchange, Location
from backtalk._store.codec import decode_case, encode_case
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from tests.support.cases import any_case
from tests.support.sample_campaign import (
    CASE,
    ENTRIES,
    FINDING,
    SETTINGS,
    STATUS,
    assert_is_sample,
    change,
    write_sample,
)


@given(any_case)
def test_any_case_survives_encoding(case):
    assert decode_case(encode_case(case)) == case


def test_all_that_is_written_is_read_back(tmp_path):
    write_sample(tmp_path / "odd ?#% name")
    assert_is_sample(tmp_path / "odd ?#% name")


@pytest.mark.parametrize("version", [1, 2])
def test_formats_that_were_never_released_are_refused(tmp_path, version):
    write_sample(tmp_path)
    change(tmp_path, f"PRAGMA user_version = {version}")
    with pytest.raises(SetupError, match=f"format {version}, which no release"):
        CampaignReader(tmp_path)


def test_a_message_is_stored_once_however_many_cases_have_it(tmp_path):
    request = Random(1).randbytes(1 << 20)
    large = (Send(Message.of(request)),)
    entries = [Entry(id, large + CASE * id, random_key=2**62) for id in range(1, 20)]
    with CampaignWriter.create(tmp_path, SETTINGS, entries) as store:
        store.record(replace(FINDING, case=large, exchanges=(Exchange("A", request, b"", ()),)))
        store.record(Progress(STATUS, replies={1: Answered((), False, [request])}))
        store.commit()
        assert (store.entries(), store.sent_requests()) == (entries, {1: [request]})
    assert (tmp_path / "campaign.sqlite").stat().st_size < 1.2 * len(request)


def test_all_of_a_triaged_finding_is_read_back(tmp_path):
    write_sample(tmp_path)
    triaged = replace(
        FINDING,
        stack=(Location("server", 16, "go", "server.c", 3),),
        origin="freed in drop (server.c:9)",
        original=Original(CASE * 2, FINDING.exchanges),
        reproducer=Reproducer("pass", "untried"),
        needs=("fix_clock",),
        probe=CASE,
        ignored=True,
        random_key=7,
        variants=(replace(FINDING, random_key=8),),
    )
    with CampaignWriter(tmp_path) as store:
        store.record(triaged)
        assert store.findings() == [triaged]


def test_a_later_format_or_a_damaged_file_is_refused(tmp_path):
    write_sample(tmp_path)
    change(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(SetupError, match="format 99"):
        CampaignReader(tmp_path)
    (tmp_path / "campaign.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(SetupError, match="Cannot read"):
        CampaignReader(tmp_path)


def test_a_finding_is_on_disk_at_once_and_a_second_writer_is_refused(tmp_path):
    with CampaignWriter.create(tmp_path, SETTINGS, ENTRIES) as store:
        store.record(Notice("so that no commit is due"))
        store.record(FINDING)
        with CampaignReader(tmp_path) as reader:
            assert (reader.findings(), reader.is_running) == ([FINDING], True)
        with pytest.raises(SetupError, match="Another backtalk"):
            CampaignWriter(tmp_path)
    with CampaignReader(tmp_path) as reader:
        assert not reader.is_running


def test_nothing_is_overwritten(tmp_path):
    write_sample(tmp_path / "campaign")
    with pytest.raises(SetupError, match="--resume"):
        CampaignWriter.create(tmp_path / "campaign", SETTINGS, [])
    with pytest.raises(SetupError, match="other files"):
        CampaignWriter.create(tmp_path, SETTINGS, [])
    assert_is_sample(tmp_path / "campaign")


def test_the_log_is_bounded(tmp_path):
    with CampaignWriter.create(tmp_path, SETTINGS, ENTRIES) as store:
        for number in range(1000):
            store.record(Notice(str(number)))
        store.commit()
        assert [int(each.text) for each in store.notices()] == list(range(800, 1000))
