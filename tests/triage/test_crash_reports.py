"""Real reports, as the sanitizers print them with their own symbolizers."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.events import Finding
from backtalk._model.outcome import Location
from backtalk._triage.crash_reports import read_report, with_names
from backtalk._triage.grouping import fingerprint_of, is_ignored, is_same_bug, is_same_in_any_build
from backtalk._triage.titles import name_crash
from tests.support.sample_campaign import FINDING

REPORTS = Path(__file__).parent / "reports"
EXPECTED = {
    "get-dropped": ("heap-use-after-free in read_item", "freed in drop_item"),
    "drop-twice": ("double-free in drop_item", "freed in drop_item"),
    "name": ("stack-buffer-overflow in fill", "variable 'name' declared in set_name"),
    "path": ("heap-buffer-overflow in fill", "allocated in set_path"),
    "table": ("global-buffer-overflow in set_table", "global table"),
    "lose": ("memory-leak in lose_block", ""),
    "nest": ("stack-overflow in parse_list", ""),
    "add": ("signed-integer-overflow in add_up", ""),
    "divide": ("division-by-zero in divide", ""),
    "check": ("failed assertion in check_state", ""),
    "decide": ("use-of-uninitialized-value in decide", "created in decide"),
}
SOURCE = (REPORTS.parents[1] / "programs/reported.c").read_text().splitlines()


def unnamed(frames):
    return tuple(Location(Path(each.module).name, each.offset) for each in frames)


@pytest.mark.parametrize("path", sorted(REPORTS.glob("*.txt")), ids=lambda path: path.stem)
def test_a_report_gives_its_title_origin_and_line(path):
    report = read_report(b"the server's own log\n" + path.read_bytes(), unnamed)
    title, (top, *_) = name_crash(signal.SIGABRT, (), report)
    assert (title, report.origin.partition(" (")[0]) == EXPECTED[path.stem.partition("-")[2]]
    assert Path(top.file).name == "reported.c"
    assert f" {top.function}(" in SOURCE[top.line - 1]


def test_what_a_server_prints_before_another_signal_is_no_report():
    report = read_report((REPORTS / "gcc-path.txt").read_bytes(), unnamed)
    assert name_crash(signal.SIGFPE, (Location(function="mean"),), report)[0] == "SIGFPE in mean"


@given(st.sampled_from(sorted(REPORTS.glob("*.txt"))), st.integers(0, 3000), st.binary(max_size=9))
def test_a_damaged_report_is_still_read(path, at, junk):
    text = path.read_bytes()
    for damaged in (text[:at] + junk, junk + text[at:], text[:at] + junk + text[at + 3 :]):
        assert name_crash(signal.SIGABRT, (), read_report(damaged, unnamed))[0]
        assert with_names(damaged, unnamed).count(b"\n") == damaged.count(b"\n")


def fault(symptom, *frames, origin=""):
    stack = tuple(Location.parse(f"{name} (a.c:{line})") for name, line in frames)
    title = f"{symptom} in {frames[0][0]}"
    return Finding(kind="crash", title=title, case=(), exchanges=(), stack=stack, origin=origin)


GET = ("read", 5), ("get", 9)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        pytest.param(fault("SIGSEGV", *GET, ("batch", 20)), True, id="outer-frames"),
        pytest.param(fault("SIGSEGV", ("read", 5), ("read", 7), ("get", 9)), True, id="recursion"),
        pytest.param(fault("heap-buffer-overflow", *GET), True, id="a-wild-index-lands-elsewhere"),
        pytest.param(fault("SIGFPE", *GET), False, id="another-kind"),
        pytest.param(fault("SIGSEGV", ("read", 6), ("get", 9)), False, id="another-line"),
        pytest.param(fault("SIGSEGV", ("read", 5), ("put", 9)), False, id="a-shared-helper"),
        pytest.param(fault("SIGSEGV", ("read", 5), ("get", 11)), False, id="another-call"),
    ],
)
def test_which_faults_are_one_bug(other, is_same):
    one = fault("SIGSEGV", *GET)
    assert is_same_bug(one, other) == is_same_bug(other, one) == is_same


def test_a_fingerprint_outlasts_moved_lines_and_is_unique():
    one = fault("heap-use-after-free", *GET, origin="freed in drop (/a/a.c:3)")
    moved = fault("heap-use-after-free", ("read", 50), origin="freed in drop (/b/a.c:30)")
    other = fault("heap-use-after-free", *GET, origin="freed in expire (/a/a.c:4)")
    first = fingerprint_of(one, set())
    assert first == fingerprint_of(moved, set()) != fingerprint_of(other, set())
    assert fingerprint_of(moved, {first}) == f"{first}-2"


def test_a_title_is_ignored_whole_or_by_a_star():
    title = "SIGSEGV in operator[]"
    assert all(is_ignored(title, [each]) for each in (title, " sigsegv  in *", "* in operator[]"))
    assert is_ignored("hang in unquote", ["hang after *"])
    assert not is_ignored(title, ["SIGSEGV", "", "SIGSEGV in operator"])


def test_a_variable_is_the_same_origin_as_in_a_campaign_of_format_3():
    old = replace(FINDING, origin="name declared in set_name (a.c:3)")
    new = replace(FINDING, origin="variable 'name' declared in set_name (a.c:3)")
    assert is_same_bug(old, new)
    assert fingerprint_of(old, set()) == fingerprint_of(new, set())


def test_a_crash_that_was_stored_without_a_stack_is_known_again_with_one():
    now = fault("SIGSEGV", *GET)
    assert is_same_in_any_build(now, replace(now, title="SIGSEGV", stack=()))
    assert not is_same_in_any_build(now, replace(now, title="SIGFPE", stack=()))
