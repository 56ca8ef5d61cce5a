"""No run passes, and no bug is called fixed, unless that has been shown."""

import re
import shutil
import sys
from dataclasses import replace

import pytest

import backtalk as api
from backtalk._campaign.findings.verify_fix import (
    doubt_about,
    may_go_unanswered,
    tries_for,
    unchanged_error,
)
from backtalk._commands.fuzz import exit_status_of
from backtalk._model.events import Progress, Status
from backtalk._model.outcome import Ending, Exchange, Outcome, Verdict
from backtalk._model.settings.target import Transport
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from tests.support import PROGRAMS, PROTOCOLS, backtalk, backtalk_json, compile_program, write_seeds
from tests.support.sample_campaign import ENTRIES, FINDING, SETTINGS

SOURCE = PROGRAMS / "elusive.c"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "elusive", "-g", "-O0", SOURCE)


def fuzz(folder, server, seeds, *options, expect=1):
    arguments = [*write_seeds(folder, *seeds), "--seed", 1, *options, "-o", "out"]
    return backtalk("fuzz", *arguments, "--", server, cwd=folder, expect=expect)


def replay(folder, *arguments, expect):
    return backtalk("replay", "out", *arguments, cwd=folder, expect=expect).stdout


def findings_in(folder):
    with CampaignReader(folder / "out") as store:
        return store.findings()


@pytest.fixture(scope="module")
def merged(tmp_path_factory, server):
    """One finding, which is two bugs."""
    folder = tmp_path_factory.mktemp("merged")
    fuzz(folder, server, [["OPEN", "WHO"], ["OPEN", "NOOP", "PWD"]], "--execs", 1)
    return folder


@pytest.mark.live
def test_a_finding_is_not_fixed_while_another_of_its_cases_fails(merged, server):
    (finding,) = findings_in(merged)
    assert [each.requests for each in finding.variants] == [[b"OPEN\r\n", b"PWD\r\n"]]
    assert "still fails" in replay(merged, "--all", "--", server, "who-only", expect=1)


@pytest.mark.live
def test_several_workers_keep_the_other_case_too(tmp_path, server):
    fuzz(tmp_path, server, [["OPEN", "WHO"], ["OPEN", "PWD"]], "--execs", 2, "-j", 2)
    (finding,) = findings_in(tmp_path)
    assert {each.requests[-1] for each in (finding, *finding.variants)} == {b"WHO\r\n", b"PWD\r\n"}


@pytest.mark.live
@pytest.mark.parametrize(
    ("mended", "status", "said"),
    [
        ("refuses", 0, r"fixed .* 2 saved cases, 20 runs in all, no fault.* answered \(500\)"),
        ("hangs-up", 2, "cannot tell .* WHO gets no reply: the server hangs up. Have it answer"),
        ("silent", 2, "cannot tell .* WHO gets no reply: the server stays silent"),
        ("locked", 2, "cannot tell .* never reached: OPEN now gets 500, not 200"),
    ],
)
def test_what_a_build_without_the_fault_shows(merged, server, mended, status, said):
    assert re.search(said, replay(merged, "--all", "--", server, mended, expect=status))


@pytest.mark.parametrize(
    ("protocol", "transport", "sent", "ending", "may"),
    [
        ("ftp", "tcp", b"PWD\r\n", Ending.CLOSED, False),
        ("ftp", "tcp", b"PWD\r\n", Ending.SILENT, False),
        ("http", "tcp", b"GET / HTTP/1.1\r\n\r\n", Ending.CLOSED, False),
        ("sip", "tcp", b"ACK sip:a SIP/2.0\r\nContent-Length: 0\r\n\r\n", Ending.CLOSED, True),
        ("mqtt", "tcp", b"\xc0\x00", Ending.CLOSED, True),
        ("dns", "udp", bytes(12), Ending.SILENT, True),
    ],
)
def test_only_the_protocol_excuses_a_missing_reply(protocol, transport, sent, ending, may):
    exchanges = [Exchange("greeting", b"", b"", ()), Exchange("request", sent, b"", ())]
    outcome = Outcome(Verdict.OK, exchanges, ending=ending)
    assert may_go_unanswered(PROTOCOLS[protocol], Transport(transport), outcome) == may


@pytest.mark.live
def test_a_finding_that_cannot_be_told_may_be_set_aside(merged, server, tmp_path):
    shutil.copytree(merged / "out", tmp_path / "out")
    backtalk("fuzz", "--resume", "out", "--ignore", "SIGSEGV *", "--execs", 1, cwd=tmp_path)
    replay(tmp_path, "--all", "--", server, "hangs-up", expect=0)


@pytest.mark.live
def test_one_finding_the_corpus_and_the_api_cannot_tell_either(merged, server):
    assert "Cannot tell" in replay(merged, 1, "--", server, "locked", expect=2)
    assert "Cannot tell" in replay(merged, "--corpus", "--", server, "locked", expect=2)
    assert "Passed" in replay(merged, "--corpus", "--", server, "refuses", expect=0)
    with pytest.raises(api.SetupError, match="never reached"):
        api.Campaign(folder=merged / "out").replay(id=1, command=[server, "locked"])


@pytest.mark.live
def test_a_build_without_the_sanitizer_cannot_tell(tmp_path, server):
    sanitized = compile_program(tmp_path / "asan", "-g", "-O0", "-fsanitize=address", SOURCE)
    fuzz(tmp_path, sanitized, [["OVERRUN"]], "--stop-on-finding")
    assert "ASan, which this build lacks" in replay(tmp_path, "--all", "--", server, expect=2)
    (tmp_path / "mended.c").write_text(SOURCE.read_text().replace("block[4]", "block[3]"))
    compile_program(sanitized, "-fsanitize=address", "-I", PROGRAMS, tmp_path / "mended.c")
    assert "Fixed: 1 of 1" in replay(tmp_path, "--all", expect=0)


@pytest.mark.parametrize(
    ("reproduced", "needs", "tries"),
    [(5, (), 10), (2, (), 18), (1, (), 50), (5, ("fix_randomness",), 100)],
)
def test_a_rarer_fault_gets_more_tries(reproduced, needs, tries):
    assert tries_for(replace(FINDING, reproduced=reproduced, needs=needs)) == tries


@pytest.mark.live
@pytest.mark.parametrize("request_", ["EVEN", "TENTH"])
def test_a_fault_of_chance_is_found_and_still_fails_until_it_is_fixed(tmp_path, server, request_):
    fuzz(tmp_path, server, [[request_]], "--execs", 30_000, "--stop-on-finding")
    assert "still fails" in replay(tmp_path, "--all", expect=1)
    assert "Fixed: 1 of 1" in replay(tmp_path, "--all", "--", server, "refuses", expect=0)


@pytest.mark.live
@pytest.mark.cold_start
def test_the_streams_follow_the_seed_and_leave_the_server_stable(tmp_path, server):
    corpora = []
    for name, seed in (("one", 1), ("again", 1), ("other", 2)):
        (tmp_path / name).mkdir()
        fuzz(tmp_path / name, server, [["LOOP"]], "--execs", 700, "--seed", seed, expect=0)
        with CampaignReader(tmp_path / name / "out") as store:
            corpora.append([(e.case, e.random_key) for e in store.entries() if e.parent])
            assert store.status().stability == 1
    keys = [{key for _, key in each} for each in corpora]
    assert corpora[0] == corpora[1]
    assert keys[0].isdisjoint(keys[2])
    edges = backtalk_json("status", tmp_path / "one/out")["edges"]
    backtalk("fuzz", "--resume", "out", "--execs", 1, cwd=tmp_path / "one")
    assert backtalk_json("status", tmp_path / "one/out")["edges"] >= edges


@pytest.mark.live
@pytest.mark.parametrize("request_", ["SEED", "CLOCK"])
def test_a_fault_that_only_our_changes_bring_about_does_not_count(tmp_path, server, request_):
    result = fuzz(tmp_path, server, [["NOOP", request_]], "--execs", 1, expect=0)
    assert "so it does not count" in result.stderr
    assert "No confirmed findings, but 1 unconfirmed" in result.stdout[-300:]
    assert [each.stands for each in findings_in(tmp_path)] == [False]
    backtalk("check", "-p", "lines", "-i", "seeds", "--", server, cwd=tmp_path)
    replay(tmp_path, "--all", "--corpus", expect=0)


@pytest.mark.live
@pytest.mark.parametrize(
    "limit", [("--time", "0.1s"), ("--execs", 2), ("--execs", 2, "-j", 2)], ids=str
)
def test_limits_count_from_when_every_seed_has_been_played(tmp_path, server, limit):
    seeds = [[f"NOOP {number}"] for number in range(120)]
    seeds[99] = ["OPEN", "WHO"]  # the last by name
    fuzz(tmp_path, server, seeds, *limit)
    with CampaignReader(tmp_path / "out") as store:
        assert (store.status().loaded, store.is_untested()) == (120, False)


def test_a_run_that_was_cut_short_does_not_pass(tmp_path):
    with CampaignWriter.create(tmp_path, SETTINGS, ENTRIES) as store:

        def status_after(event):
            store.record(event)
            store.commit()
            return exit_status_of(store)

        store.begin_run()
        assert status_after(Progress(Status(mutants=5))) == 0
        store.begin_run()
        with pytest.raises(api.SetupError, match="tested nothing"):
            status_after(Progress(Status(mutants=5, execs=9)))
        with pytest.raises(api.SetupError, match="1 finding still to be confirmed"):
            status_after(replace(FINDING, reproduced=0, attempts=0))
        assert status_after(FINDING) == 1


@pytest.mark.live
def test_a_fault_that_needs_a_rare_seed_made_of_the_time_counts(tmp_path, server):
    fuzz(tmp_path, server, [["DICE"]], "--execs", 30_000, "--stop-on-finding")
    assert [each.needs for each in findings_in(tmp_path)] == [("fix_randomness",)]
    assert "still fails" in replay(tmp_path, "--all", expect=1)


@pytest.mark.live
def test_a_fault_that_needs_its_time_of_day_is_never_called_fixed(merged):
    (finding,) = findings_in(merged)
    outcome = Outcome(Verdict.OK, [each._replace(received=b"200") for each in finding.exchanges])
    assert not doubt_about(finding, outcome, False)
    assert "time" in doubt_about(replace(finding, needs=("fix_clock",)), outcome, False)


@pytest.mark.parametrize(
    ("protocol", "then", "now", "is_doubted"),
    [
        ("http", b"HTTP/1.1 500 Oops\r\nDate: 1", b"HTTP/1.1 500 Oops\r\nDate: 2", True),
        ("http", b"HTTP/1.1 500 Oops\r\n", b"HTTP/1.1 400 Bad Request\r\n", False),
        ("smtp", b"500 Error: (KeyError)\r\n", b"500 Syntax error\r\n", False),
    ],
)
def test_an_exception_that_only_left_the_log_is_not_called_fixed(protocol, then, now, is_doubted):
    before, after = (
        [Exchange("POST", b"a", reply, (re.search(rb"\d{3}", reply)[0].decode(),))]
        for reply in (then, now)
    )
    finding = replace(FINDING, kind="exception", exchanges=tuple(before))
    doubt = unchanged_error(finding, Outcome(Verdict.OK, after), PROTOCOLS[protocol])
    assert ("still gets 500" in doubt) == is_doubted


@pytest.mark.live
def test_a_bug_whose_line_has_moved_is_listed_once(tmp_path):
    def write(top):
        lines = (PROGRAMS / "languages/lists.py").read_text().splitlines(keepends=True)
        (tmp_path / "lists.py").write_text(top + "".join(e for e in lines if "mends drop" not in e))

    write("")
    arguments = *write_seeds(tmp_path, ["DROP"]), "--execs", 1, "-o", "out"
    backtalk("fuzz", *arguments, "--", sys.executable, "-S", "lists.py", cwd=tmp_path, expect=1)
    (before,) = findings_in(tmp_path)
    write("\n\n")
    backtalk("fuzz", "--resume", "out", "--execs", 1, cwd=tmp_path, expect=1)
    (after,) = findings_in(tmp_path)
    assert (after.stack[0].line, after.fingerprint) == (
        before.stack[0].line + 2,
        before.fingerprint,
    )
