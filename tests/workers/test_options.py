"""How many workers there are, and what is refused."""

import os
from pathlib import Path

import pytest

import backtalk as api
from backtalk._campaign.peers import _packed, _unpacked
from backtalk._cli.options.campaign import CampaignOptions
from backtalk._commands import operations
from backtalk._commands.prepare import Inputs
from backtalk._model.errors import SetupError
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.settings.search import Method
from backtalk._model.settings.target import Limits, Remote, Target
from backtalk._model.settings.workers import AUTO_JOBS, WorkerSettings
from backtalk._target.sandbox.cores import usable_cores
from tests.cli.test_config import config
from tests.workers.test_coordinator import features


def crew_in(folder, text):
    return config(folder, text).fill(CampaignOptions()).workers


@pytest.mark.parametrize(
    ("text", "workers"),
    [
        ("jobs = 3", WorkerSettings(jobs=3)),
        ('jobs = " 3"', WorkerSettings(jobs=3)),
        ('jobs = "Auto"', WorkerSettings(jobs=AUTO_JOBS)),
        ('also-build = "./a"', WorkerSettings(builds=(("./a",),))),
        (
            "also-build = ['./a', './b -c \"x y\"']",
            WorkerSettings(builds=(("./a",), ("./b", "-c", "x y"))),
        ),
        ('also-method = "Legion"', WorkerSettings(methods=(Method.LEGION,))),
    ],
)
def test_workers_in_the_config(tmp_path, text, workers):
    assert crew_in(tmp_path, text) == workers


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *((f"jobs = {value}", "from 1 up") for value in (0, -1, 1.5, "true", '"all"', "[2]")),
        ("also-build = [1]", "a list of programs"),
        ('also-build = ""', "as you would in a shell"),
        ('also-build = "./a \'x"', "as you would in a shell"),
        ('also-method = ["afl"]', "one of: auto, aflnet"),
    ],
)
def test_bad_values_in_the_config(tmp_path, text, advice):
    with pytest.raises(SetupError, match=advice):
        crew_in(tmp_path, text)


def test_a_program_may_have_a_space_in_its_path(tmp_path):
    (program := tmp_path / "with asan").touch()
    assert CampaignOptions(also_build=[str(program)]).workers.builds == ((str(program),),)


@pytest.mark.parametrize("jobs", [0, 1.5, True, "2"])
def test_bad_jobs_in_the_api(tmp_path, jobs):
    with pytest.raises(SetupError, match="jobs cannot be"):
        api.fuzz(target=api.Target(command=["true"]), output=tmp_path, jobs=jobs)


@pytest.mark.parametrize(
    ("workers", "settings", "problem"),
    [
        (
            WorkerSettings(jobs=2),
            {"remote": Remote(host="127.0.0.1", port=9)},
            "there is one server",
        ),
        (WorkerSettings(jobs=2), {"sandbox": False}, "would share ports"),
        (WorkerSettings(methods=(Method.LEGION,)), {"sandbox": False}, "would share ports"),
        (WorkerSettings(jobs=100_000), {}, "far more than the"),
        (WorkerSettings(jobs=1, builds=(("true",),)), {}, "Give -j 2 or more"),
        (
            WorkerSettings(builds=(("no-such-build",),)),
            {},
            "--also-build no-such-build: There is no",
        ),
    ],
)
def test_what_cannot_run_side_by_side_is_refused_at_once(tmp_path, workers, settings, problem):
    target = Target(command=("true",), directory=tmp_path, protocol="lines", **settings)
    with pytest.raises(SetupError, match=problem):
        operations.fuzz(
            Inputs(target),
            tmp_path / "out",
            Limits(execs=1),
            1,
            operations.Observer(),
            workers=workers,
        )
    assert not os.listdir(tmp_path)


def test_resuming_keeps_what_is_not_given_anew():
    earlier = WorkerSettings(jobs=2, builds=(("./asan",),))
    assert WorkerSettings().over(earlier) == earlier
    assert WorkerSettings(jobs=AUTO_JOBS).over(earlier) == WorkerSettings(
        jobs=AUTO_JOBS, builds=earlier.builds
    )
    assert WorkerSettings(methods=(Method.LEGION,)).over(earlier).jobs == 3


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"a/b/cpu.max": "max 100000"}, 8),
        ({"a/b/cpu.max": "600000 100000", "a/cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_share_of_time_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)))
    files = {Path("sys/fs/cgroup", name): text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize("edges", [(), (0,), (3, 4, 70_000, 2**24 - 1)])
def test_an_outcome_travels_whole(edges):
    outcome = Outcome(Verdict.OK, [Exchange("GO", b"GO", b"200", ("200",))], features(*edges), True)
    assert _unpacked(_packed(outcome)) == outcome
