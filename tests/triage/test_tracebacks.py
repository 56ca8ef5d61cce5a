"""Real reports of each runtime, and which of them are findings."""

import json
import os
import signal
import textwrap
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._campaign.findings.faults import describe
from backtalk._model.outcome import Crash, Exchange, Outcome, Verdict
from backtalk._target.server.failures import KEPT_BYTES, Failures, OutputPipe
from backtalk._triage.grouping import fingerprint_of, is_ignored, is_same_bug, is_same_in_any_build
from tests.support import target_for

FOLDER = Path(__file__).parent / "tracebacks"
REPORTS = {path.stem: path.read_bytes() for path in sorted(FOLDER.glob("*.txt"))}
TITLES = {
    "python-thread python-chained python-task python-group": "OSError in fail (thrown.py:10)",
    "python-recursion": "RecursionError in recursion (thrown.py:49)",
    "go-plain go-recovered go-again": "panic in main.fail (thrown.go:18)",
    "go-race": "data race in main.main (thrown.go:37)",
    "go-map": "concurrent map writes in main.count (thrown.go:14)",
    "rust-debug rust-release rust-abort": "panic in thrown::fail (thrown.rs:4)",
    "rust-stripped": "panic in thrown.rs (thrown.rs:4)",
    "node-plain node-promise": "Error in fail (thrown.js:3)",
    "node-recursion": "RangeError in recursion (thrown.js:7)",
    "jvm-thread": "NumberFormatException in Thrown.fail (Thrown.java:4)",
    "jvm-chained": "IllegalStateException in Thrown.main (Thrown.java:16)",
    "python-handled python-hangup python-library go-dump node-handled jvm-handled": None,
}
THREAD = REPORTS["python-thread-3.11"]


def failures(**settings):
    return Failures(target_for("server", Path(), **settings))


def fault_in(output, sent=b"", verdict=Verdict.OK, ignore=(), **ending):
    outcome = Outcome(verdict, [Exchange("GET", sent, b"", ())], output=output, **ending)
    outcome = failures(ignore=ignore).judge(outcome)
    return None if outcome.verdict is Verdict.OK else describe(outcome, ())


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_gives_its_title_unless_a_request_held_it(name):
    kind, report = "-".join(name.split("-")[:2]), REPORTS[name]
    (title,) = (title for kinds, title in TITLES.items() if kind in kinds.split())
    died = {"verdict": Verdict.FAILURE, "exit_status": 1} if b"Node.js v" in report else {}
    fault = fault_in(b"a line of the log\n" + report + b"and another\n", **died)
    assert (fault and fault.title) == title
    plain = report.replace(b"\x1b", b" \x1b")
    assert fault_in(report, sent=quote(plain).encode()) is None


@given(st.sampled_from(sorted(REPORTS.values())), st.integers(0, 1500), st.binary(max_size=9))
def test_a_damaged_report_is_no_finding_or_has_a_title(report, at, junk):
    for damaged in (report[:at] + junk, junk + report[at:], report[:at] + junk + report[at + 3 :]):
        fault = fault_in(damaged)
        assert fault is None or (fault.kind in ("exception", "race") and fault.title)


def test_a_race_is_found_though_the_requests_hold_the_words_data_and_race():
    report = next(each for name, each in REPORTS.items() if name.startswith("go-race"))
    assert fault_in(report, sent=b"TRACE /DATA HTTP/1.1").kind == "race"


def test_what_ends_the_server_is_an_exception_whoever_raised_it():
    def title(output):
        return fault_in(output, verdict=Verdict.FAILURE, exit_status=1).title

    hang_up = REPORTS["python-chained-3.11"].replace(b"OSError:", b"BrokenPipeError:")
    assert fault_in(hang_up) is None
    assert title(hang_up) == "BrokenPipeError in fail (thrown.py:10)"
    assert title(REPORTS["python-library-3.11"]) == "exit status 1 after GET"
    assert title(REPORTS["python-handled-3.11"]) == "exit status 1 after GET"


def test_a_panic_explains_an_abort_but_no_other_signal():
    def title(name, number):
        return fault_in(REPORTS[name], verdict=Verdict.CRASH, crash=Crash(number, ())).title

    assert title("go-plain", signal.SIGABRT) == "panic in main.fail (thrown.go:18)"
    assert title("go-plain", signal.SIGBUS) == "SIGBUS"
    assert title("python-thread-3.11", signal.SIGABRT) == "SIGABRT"


def test_an_installed_server_has_its_mistakes_found():
    installed = THREAD.replace(b"/src/", b"/venv/lib/python3.11/site-packages/shop/")
    assert fault_in(installed) is None
    mistake = installed.replace(b"OSError", b"KeyError")
    assert fault_in(mistake).title == "KeyError in fail (thrown.py:10)"


def test_each_exception_of_a_case_counts_unless_it_follows_from_a_panic():
    poisoned = b"thread 'b' panicked at a.rs:1:1:\ncalled `unwrap()` on an `Err`: PoisonError\n"
    output = THREAD + THREAD + REPORTS["go-plain"] + poisoned
    found = failures().judge(Outcome(Verdict.OK, [], output=output)).failures
    assert [each.stack[0].function for each in found] == ["fail", "main.fail"]


def test_an_ignored_exception_hides_no_other():
    both = THREAD + REPORTS["go-plain"]
    assert fault_in(both).title.startswith("OSError")
    assert fault_in(both, ignore=["OSError in fail"]).title.startswith("panic")


def test_a_moved_line_is_another_finding_but_the_same_bug_in_another_build():
    one, moved = fault_in(THREAD), fault_in(THREAD.replace(b"line 10", b"line 12"))
    assert not is_same_bug(one, moved)
    assert is_same_in_any_build(moved, one)
    assert not is_same_in_any_build(fault_in(THREAD.replace(b"OSError", b"KeyError")), one)
    assert fingerprint_of(one, set()) == fingerprint_of(moved, set())
    assert is_ignored(one.title, [one.title])
    assert not is_ignored(moved.title, [one.title])


@pytest.mark.parametrize("before", [0, KEPT_BYTES - 100, 5 * KEPT_BYTES - 40])
def test_a_report_in_a_flood_of_output_is_kept(before):
    pipe = OutputPipe(failures().may_show)
    flood = b"." * before + b"\n" + THREAD + b"more\n" * 200_000
    for start in range(0, len(flood), 4000):
        os.write(pipe.write_fd, flood[start : start + 4000])
        pipe.drain()
    output = pipe.take()
    assert len(output) < 6 * KEPT_BYTES
    assert THREAD in fault_in(output).output
    os.close(pipe.fd)
    os.close(pipe.write_fd)


def _prefixed(report):
    lines = enumerate(report.decode().splitlines())
    return "".join(f"12:00:{n:02}.5 [ERROR] shop[7]: {line}".rstrip() + "\n" for n, line in lines)


FORMATS = {
    "prefixed": _prefixed,
    "compose": lambda report: "".join(f"web-1  | {e}\n" for e in report.decode().splitlines()),
    "tabs": lambda report: "".join(f"\t{e}\n" for e in report.decode().splitlines()),
    "spaces": lambda report: textwrap.indent(report.decode(), "      "),
    "json": lambda report: json.dumps({"level": 50, "err": {"stack": report.decode().rstrip()}}),
    "logfmt": lambda report: f'level=ERROR msg="it failed" stack={json.dumps(report.decode())}\n',
}


@pytest.mark.parametrize("log_format", FORMATS)
@pytest.mark.parametrize("name", [name for name in REPORTS if "race" not in name])
def test_a_report_reads_the_same_in_any_log_format(name, log_format):
    plain, wrapped = map(fault_in, (REPORTS[name], FORMATS[log_format](REPORTS[name]).encode()))
    assert (wrapped and (wrapped.title, wrapped.stack)) == (plain and (plain.title, plain.stack))


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("twisted-22.4.log", "KeyError in price (shop.py:9)"),
        ("structlog-dict.json", "KeyError in price (shop.py:6)"),
        ("zap-panic.json", "panic in main.price (shop.go:5)"),
        ("zap-error.json", None),
    ],
)
def test_loggers_that_have_their_own_form_of_stack(name, title):
    fault = fault_in((FOLDER / name).read_bytes())
    assert (fault and fault.title) == title
