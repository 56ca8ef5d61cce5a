"""How many workers there are."""

import os
from pathlib import Path

import pytest

from backtalk._model.settings.search import Method
from backtalk._model.settings.workers import AUTO_JOBS, WorkerSettings
from backtalk._target.sandbox.cores import usable_cores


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
