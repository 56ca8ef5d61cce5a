"""On tests/programs/counted.c, whose branches are counted by hand in tests/report/coverage."""

import json
import os
import re
import struct
import subprocess
import sys

import pytest

from backtalk._model.errors import SetupError
from backtalk._report.compare import summary
from backtalk._store.reader import CampaignReader
from tests import support
from tests.support import BACKTALK, PROGRAMS, compile_program, wait_until, write_seeds
from tests.support.compilers import build_counted as build
from tests.support.in_process import backtalk

START = 1_700_000_000
STATS = f"""\
start_time        : {START}
last_update       : {START + 59}
fuzzer_pid        : 3
execs_done        : 590
execs_per_sec     : 7.30
stability         : 80.01%
command_line      : afl-fuzz -N tcp://127.0.0.1/2121 -P FTP -- ./server
"""


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = build(tmp_path_factory.mktemp("builds"))
    fuzzed = compile_program(folder / "fuzzed", "-g", PROGRAMS / "counted.c", "-w", "-ldl")
    return "--coverage", folder / "server", "-p", "lines", "--", fuzzed


def compare(folder, *arguments, run=backtalk):
    done = run("compare", "trials", "--json", *arguments, cwd=folder)
    return json.loads(done.stdout), re.findall(
        r"(Running|Measuring|Playing).*?trial (\S+ \d+)", done.stderr
    )


def write_aflnet_output(folder, queue, crashes=()):
    """Each case is a second and a request. The first of the queue is the seed."""
    for name, cases in ("replayable-queue", queue), ("replayable-crashes", crashes):
        (folder / name).mkdir(parents=True)
        for id, (second, request) in enumerate(cases):
            origin = "orig:seed.raw" if cases is queue and not id else "src:000000,op:havoc,rep:2"
            file = folder / name / f"id:{id:06},{origin}"
            file.write_bytes(request and struct.pack("I", len(request) + 2) + request + b"\r\n")
            os.utime(file, (0, START + second))
    (folder / "replayable-crashes/README.txt").write_text("crash 0\r\n")
    (folder / "fuzzer_stats").write_text(STATS)


@pytest.mark.live
def test_trials_take_turns_and_survive_a_kill(builds, tmp_path):
    write_seeds(tmp_path, ["sign 1"])
    options = "--run=aflnet", "--run=slow=--executor restart", "--time=1", "--trials=2", "-iseeds"
    command = [BACKTALK, "compare", "trials", *options, *builds]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as killed:
        wait_until((tmp_path / "trials/slow/1.unfinished/campaign.sqlite").exists)
        killed.kill()
    result, work = compare(tmp_path, *options, *builds)
    # On a busy machine, the kill may come a trial late.
    turns = [
        (verb, t) for t in ("slow 1", "aflnet 2", "slow 2") for verb in ("Running", "Measuring")
    ]
    assert work
    assert work == turns[-len(work) :]
    assert not list(tmp_path.glob("trials/*/*.unfinished"))
    for name, each in result["configurations"].items():
        seeds = each["over_time"][0]
        assert (seeds["time_s"], seeds["low"], seeds["high"]) == (0, 9, 9)
        assert len(each["coverage"]["branches"]["values"]) == each["trials"] == 2
        with CampaignReader(tmp_path / "trials" / name / "2") as store:
            settings = store.settings()
        assert (settings.random_seed, settings.search.method, settings.target.executor) == (
            (2, "aflnet", "auto") if name == "aflnet" else (2, "auto", "restart")
        )
    assert compare(tmp_path) == (result, [])
    refused = backtalk("compare", "trials", "--run=slow=", *builds, cwd=tmp_path, expect=2)
    assert "ran with `--executor restart`" in refused.stderr


@pytest.mark.live
def test_a_crash_has_one_fingerprint_in_both_fuzzers(builds, tmp_path):
    write_seeds(tmp_path, ["sign 1", "crash 0"])
    crashes = (12, b"sign 1"), (40, b"crash 0"), (50, b"crash 8")
    write_aflnet_output(tmp_path / "lucky", [(2, b"sign 1")], crashes)
    write_aflnet_output(tmp_path / "unlucky", [(2, b"sign 1")])
    added = "--add=AFLNet=lucky", "--add=AFLNet=unlucky"
    jobs = f"-j{min(2, len(os.sched_getaffinity(0)))}"
    options = "--run=auto", "--trials=2", "--until-findings=1", "-iseeds", jobs
    result, work = compare(tmp_path, *added, *options, *builds[2:], run=support.backtalk)
    assert sorted(work) == [("Playing", "AFLNet 1"), ("Running", "auto 1"), ("Running", "auto 2")]
    (finding,) = result["findings"]
    assert finding["title"] == "SIGSEGV in crash"
    assert finding["time_s"]["AFLNet"]["values"] == [40, None]
    assert finding["time_s"]["auto"]["found"] == 2
    shown = backtalk("compare", "trials", "--only=AFLNet", "--time=1m", cwd=tmp_path).stdout
    assert shown.splitlines()[-1].split() == ["AFLNet", "1", "of", "2", ">60", "40.0", "to", ">60"]


@pytest.mark.live
def test_aflnets_folders_are_measured_once_and_read_at_any_time(builds, tmp_path):
    write_aflnet_output(tmp_path / "a", [(3, b"sign 1"), (9, b""), (20, b"sign -"), (45, b"other")])
    write_aflnet_output(tmp_path / "b", [(3, b"sign 1"), (61, b"other")])
    added = "--add=far=a", "--add=near=b", "--add=far=a"
    result, work = compare(tmp_path, *added, "--time=1m", "--plot=plot.svg", *builds)
    assert work == [("Measuring", "far 1"), ("Measuring", "near 1")]
    far = result["configurations"]["far"]
    assert [(each["time_s"], each["median"]) for each in far["over_time"]] == [
        *((0, 9), (5, 9), (15, 9), (30, 10), (59, 13), (60, 13))
    ]
    assert (far["execs_per_sec"]["median"], far["stability"]["median"]) == (10, 0.8001)
    assert ">near</text>" in (tmp_path / "plot.svg").read_text()
    shown = backtalk("compare", "trials", "--time=30", "--baseline=near", *builds, cwd=tmp_path)
    assert not shown.stderr
    assert [line.split() for line in shown.stdout.splitlines()[2:5]] == [
        ["trials", "branches", "gain", "interval", "p", "A12", "execs/s", "stability"],
        ["far", "1", "10", "+11.1%", "10", "to", "10", "1.000", "1.00", "10.0", "80.0%"],
        ["near", "1", "9", "9", "to", "9", "10.0", "80.0%"],
    ]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["new"], "There is no trial in new"),
        (["out"], "is one fuzzer's output"),
        (["new", "--run=best"], "--run best is no method"),
        (["new", "--run=a=--time 5"], "In --run a: No such option"),
        (["new", "--run=a=--port 0"], "In --run a: --port cannot be"),
        (["new", "--run=a=legion"], "legion is no option"),
        (["new", "--run=a=-x 'open"], "No closing quotation"),
        (["new", "--run=../a="], "cannot be a configuration's name"),
        (["new", "--run=auto", "--run=auto"], "gives auto twice"),
        (["new", "--run=auto", "-j9999"], "needs a core for each trial"),
        (["new", "--run=auto", "--coverage=./missing"], "There is no"),
        (["new", "--run=auto", "--plot=a.doc"], "Cannot draw a.doc"),
        (["new", "--run=auto", "--baseline=legion"], "not among those compared"),
        (["new", "--add=a=."], "neither a campaign nor"),
        (["new", "--add=a=out", "--time=2m"], "No trial has lasted 120 s"),
        (["new", "--add=a=copied", "--coverage=/bin/true"], "their times are lost"),
        (["new", "--add=a=empty", "--coverage=/bin/true", "-plines"], "queue in new/a/1 is empty"),
        (["torn", "--add=a=out"], "torn/a/1.json is damaged"),
        (["new", "--add=a=cut"], "has no number for execs_done"),
    ],
)
def test_bad_input(tmp_path, arguments, problem):
    for name, second in ("out", 1), ("copied", 9999), ("cut", 1):
        write_aflnet_output(tmp_path / name, [(second, b"sign 1")])
    (tmp_path / "cut/fuzzer_stats").write_text(STATS.partition("execs_done")[0])
    write_aflnet_output(tmp_path / "empty", [])
    write_aflnet_output(tmp_path / "torn/a/1", [])
    (tmp_path / "torn/a/1.json").write_text('{"seconds": 59, "curve": [1]}')
    said = backtalk("compare", *arguments, "--", "/bin/true", cwd=tmp_path, expect=2).stderr
    assert problem in said


def test_scipy_is_asked_for_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[compare\]'"):
        summary.require_scipy()
