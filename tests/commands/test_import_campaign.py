"""A campaign as the seeds of another."""

import json
from dataclasses import replace

import pytest

from backtalk._commands import learn
from backtalk._commands.fuzz import fuzz
from backtalk._commands.observer import Observer
from backtalk._commands.prepare import prepare
from backtalk._model.case import Close, Form, Length, Message, Open, Reference, Send
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry
from backtalk._model.settings.target import Inputs, Limits, Target, Transport
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from tests.support import case, target_for
from tests.support.in_process import backtalk

MARKED = (
    Send(Message.of(Length("f", Form.BIG, 2, 0), Open("f"), Reference("id", b"7"), Close("f"))),
)
LEARNED = json.dumps({"learned": {"label": [2, 3]}})


def write_campaign(folder, *cases, **settings):
    """The first case is its seed, and each other was found from the one before."""
    target = Target(command=("old",), directory=folder, **{"protocol": "lines", **settings})
    entries = [Entry(n + 1, each, n or None, found_s=n) for n, each in enumerate(cases)]
    with CampaignWriter.create(folder, Settings(target, (b"token",), 1), entries):
        return folder


def prepared(path, notify=lambda notice: None, **settings):
    target = Target(command=("new",), directory=path, **{"protocol": "", **settings})
    return prepare(Inputs(target, (path,), learn=False), notify)


@pytest.mark.parametrize("given", ["", "raw"])
def test_cases_and_what_was_learned_carry_over_with_no_server_started(tmp_path, given):
    settings = {"protocol": "raw", "protocol_source": LEARNED, "transport": Transport.UDP}
    write_campaign(tmp_path / "old", case("A"), MARKED, **settings)
    target, entries, dictionary, _ = prepared(tmp_path / "old", protocol=given)
    assert target == Target(command=("new",), directory=tmp_path / "old", **settings)
    assert not learn.is_unknown(target)
    kept = [(entry.case, entry.parent, entry.found_s) for entry in entries]
    assert kept == [(case("A"), None, 0), (MARKED, 1, 0)]
    assert dictionary == (b"token",)


def test_a_folder_may_hold_campaigns_and_seeds(tmp_path):
    write_campaign(tmp_path / "a", case("A"), case("B"))
    write_campaign(tmp_path / "b/deeper", case("OWN"), case("B"), case("C"))
    (tmp_path / "a/fuzzer_stats").write_text("not a seed\n")
    (tmp_path / "aflnet/replayable-queue").mkdir(parents=True)
    (tmp_path / "aflnet/fuzzer_stats").write_text("not a seed\n")
    (tmp_path / "aflnet/replayable-queue/id:000000").write_bytes(b"\5\0\0\0OWN\r\n")
    (tmp_path / "seed").write_bytes(b"LOOSE\r\n")
    assert [(e.id, e.case, e.parent) for e in prepared(tmp_path).seeds] == [
        (1, case("LOOSE"), None),
        (2, case("OWN"), None),
        (3, case("A"), None),
        (4, case("B"), 3),
        (5, case("C"), 4),
    ]


def test_another_protocol_wins_with_a_warning(tmp_path):
    write_campaign(tmp_path, case("A"), transport=Transport.UDP)
    notices = []
    target = prepared(tmp_path, notices.append, protocol="ftp").target
    assert (target.protocol, target.transport) == ("ftp", None)
    assert [n.text[-21:] for n in notices if n.warning] == ["spoke lines, not ftp."]


def test_no_code_is_taken_from_seeds(tmp_path):
    code = "import sys\nsys.exit()\n"
    write_campaign(tmp_path / "a", case("A"), protocol="wire.py", protocol_source=code)
    with pytest.raises(SetupError, match=r"Give it again: -p wire\.py"):
        prepared(tmp_path / "a")
    write_campaign(tmp_path / "b", case("A"), specs=(("spec.py", code),))
    notices = []
    assert prepared(tmp_path / "b", notices.append).target.specs == ()
    assert "had --spec spec.py" in notices[0].text


@pytest.mark.live
def test_each_case_costs_one_execution_at_the_start(program, tmp_path):
    cases = [case(f"COUNT {number}") for number in range(100)]
    target = replace(target_for(program, tmp_path), protocol="")
    inputs = Inputs(target, (write_campaign(tmp_path / "old", *cases),))
    fuzz(inputs, tmp_path / "new", Limits(execs=1), 1, Observer())
    with CampaignReader(tmp_path / "new") as store:
        assert [seed.case for seed in store.seeds()][:100] == cases
        assert 100 < store.status().execs < 120


@pytest.mark.parametrize("given", ["runs", "runs/old", "runs/old/campaign.sqlite"])
def test_show_and_import_give_a_campaigns_cases(tmp_path, given):
    settings = {"protocol": "raw", "protocol_source": LEARNED, "transport": Transport.UDP}
    write_campaign(tmp_path / "runs/old", case("A"), MARKED, login="ann:hidden", **settings)
    (tmp_path / "runs/old/report.html").write_text("not a seed\n")
    shown = backtalk("show", given, "--json", cwd=tmp_path).stdout
    assert [each["messages"] for each in json.loads(shown)] == [["410d0a"], ["000137"]]
    assert "hidden" not in backtalk("show", given, cwd=tmp_path).stdout
    backtalk("import", given, cwd=tmp_path)
    assert "Left out 2 of 2" in backtalk("import", given, cwd=tmp_path).stderr
    target, entries, *_ = prepared(tmp_path / "seeds")
    assert [entry.case for entry in entries] == [case("A"), MARKED]
    assert target == Target(command=("new",), directory=tmp_path / "seeds", **settings)
