import json
import os
import struct
import sys

import pytest

from backtalk._report.coverage.series import TimedCase, equal_steps, in_batches
from tests.support import PROGRAMS, write_seeds
from tests.support.compilers import build_counted as build
from tests.support.in_process import backtalk


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("built"))


@pytest.mark.live
def test_a_campaign_is_measured_on_another_build(built, tmp_path):
    seeds = write_seeds(build(tmp_path, ["gcc"]), ["sign 1"], ["sign -1", "other"])
    backtalk("fuzz", *seeds, "--execs", 1, "--seed", 1, "-o", "out", "--", "./server", cwd=tmp_path)
    lcov = tmp_path / "all.info"
    shown = backtalk("coverage", tmp_path / "out", "--lcov", lcov, "--", "./server", cwd=built)
    rows = [line.split() for line in shown.stdout.splitlines()]
    assert ["functions", "3", "14", "21.43%"] in rows
    assert ["branches", "13", "18", "72.22%"] in rows
    assert rows[-10][1:] == ["murder", "counted.c:67"]
    assert f"SF:{built}/idle.c\nFN:1,idle\nFNDA:0,idle\n" in lcov.read_text()


@pytest.mark.live
def test_a_replayable_queue_is_timed_by_its_files(built, tmp_path):
    (queue := tmp_path / "replayable-queue").mkdir()
    for name, second, request in ("c", 0, b"sign 1"), ("b", 45, b"sign -"), ("a", 60, b"other"):
        (queue / name).write_bytes(struct.pack("I", len(request) + 2) + request + b"\r\n")
        os.utime(queue / name, (0, 1_700_000_000 + second))
    options = "-p", "lines", "--json", "--csv", tmp_path / "over.csv", "--steps", 4
    report = json.loads(backtalk("coverage", queue, *options, "--", "./server", cwd=built).stdout)
    assert (tmp_path / "over.csv").read_text().split() == [
        "Time,l_per,l_abs,b_per,b_abs",
        *(f"{second},32.86,23,50.00,9" for second in (0, 15, 30)),
        "45,34.29,24,55.56,10",
        "60,37.14,26,72.22,13",
    ]
    assert report["branches"] == {"covered": 13, "total": 18, "percent": 72.22}
    assert len(report["unreached"]) == 11


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["nowhere", "--", "./server"], "There is no nowhere"),
        ([".", "--csv", "nowhere/a.csv", "--", "./server"], "Cannot write nowhere/a.csv"),
        ([".", "--connect", "127.0.0.1:2121"], "needs a server that backtalk starts"),
    ],
)
def test_bad_input(tmp_path, arguments, problem):
    assert problem in backtalk("coverage", *arguments, cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("times", "steps", "duration_s", "expected"),
    [
        ([0, 0], 5, 0, [(0, 2)]),
        ([9, 0, 3], 0, 0, [(9, 3)]),
        ([0, 5, 5.1], 2, 10, [(0, 1), (5, 1), (10, 1)]),
    ],
)
def test_each_case_falls_in_the_step_that_ends_at_or_after_it(times, steps, duration_s, expected):
    cases = [TimedCase(time, ()) for time in times]
    batches = in_batches(cases, equal_steps(cases, steps, duration_s))
    assert [(batch.time_s, len(batch.cases)) for batch in batches] == expected


@pytest.mark.live
def test_a_stock_binary_is_measured_in_functions_and_blocks(tmp_path):
    seeds = write_seeds(build(tmp_path, ["gcc"]), ["sign 1"], ["sign -1", "other"])
    os.utime(tmp_path / "seeds/0", (0, 0))
    options = "seeds", *seeds[:2], "--steps", 1, "--csv", "over.csv"
    shown = backtalk("coverage", *options, "--json", "--", "./server", cwd=tmp_path).stdout
    report = json.loads(shown)
    unreached = {each["name"] for each in report["unreached"]}
    assert {"idle", "murder"} <= unreached
    assert not {"main", "serve", "sign"} & unreached
    assert report["functions"]["total"] == report["functions"]["covered"] + len(unreached)
    first, last = (each["blocks"] for each in report["over_time"])
    assert 0 < first["covered"] < last["covered"] < last["total"]
    assert (report["tool"], "lines" in report) == ("traps", False)
    assert (tmp_path / "over.csv").read_text().startswith("Time,f_per,f_abs,bb_per,bb_abs\n")
    refused = backtalk(
        "coverage", *options, "--lcov", "a.info", "--", "./server", cwd=tmp_path, expect=2
    )
    assert "needs source lines" in refused.stderr


@pytest.mark.live
def test_a_python_server_is_measured_in_lines(tmp_path):
    seeds, server = write_seeds(tmp_path, ["IN alpha"], ["EQUAL sesame"]), PROGRAMS / "guarded.py"
    options = "seeds", *seeds[:2], "--lcov", "all.info", "--executor", "fork"
    shown = backtalk("coverage", *options, "--", sys.executable, server, cwd=tmp_path).stdout
    assert "never_called" in shown
    records = [line.split(":") for line in (tmp_path / "all.info").read_text().splitlines()[:-1]]
    counts = [map(int, values.split(",")) for kind, values in records if kind == "DA"]
    source = server.read_text().splitlines()
    ran = {source[line - 1].strip(): count for line, count in counts}
    assert ran["import asyncio"] == ran["raise OverflowError(word)"] == 1
    assert (ran['return "201 found"'], ran['return "202 found"']) == (1, 0)
    assert ran['if verb == "EQUAL" and word == "sesame":'] == 2
    assert [values for kind, values in records if kind == "BRDA"][:2] == ["16,0,0,1", "16,0,1,1"]
