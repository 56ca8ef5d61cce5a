"""A campaign on each shape of server finds its planted fault, and nothing in its sound twin."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from math import inf

import pytest

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.events import Entry, Finding
from backtalk._model.settings.target import Limits, Transport
from backtalk._target.server.proc.idleness import KERNEL
from backtalk._workers.process import run_job
from tests.support import PROGRAMS, Reconnecting, case, compile_program, target_for

pytestmark = pytest.mark.live

SOUND_EXECS, MAX_EXECS_TO_FAULT = 150, 10_000


class ReconnectingJob(FuzzJob):
    def run(self, server, link):
        server.protocol = server.process.protocol = Reconnecting()
        return super().run(server, link)


def fuzz(target, execs):
    job = ReconnectingJob if "closes" in target.command else FuzzJob
    seeds = [Entry(1, case("LOGIN", "NAME ann", "NAME bob"))]
    limits, events = Limits(execs=execs, findings=1), []
    run_job(target, job(entries=seeds, limits=limits, random_seed=1, round_s=inf), events.append)
    findings = {each.title: each for each in events if isinstance(each, Finding)}
    return events[-1].status, list(findings.values())


def assert_fuzzable(target, executor, kind="crash"):
    status, findings = fuzz(target, SOUND_EXECS)
    assert (status.executor, status.fuzzing_execs, findings) == (executor, SOUND_EXECS, [])
    _, (finding,) = fuzz(replace(target, command=(*target.command, "faulty")), MAX_EXECS_TO_FAULT)
    assert finding.kind == kind
    assert finding.reproduced == finding.attempts > 0
    return finding


@pytest.mark.parametrize(
    ("traits", "executor", "settings"),
    [
        *[(shape, "snapshot", {}) for shape in ("blocking", "select", "poll", "epoll")],
        ("epoll edge", "snapshot", {}),
        ("epoll nested", "snapshot", {}),
        ("forks stdio", "snapshot", {}),
        ("threads", "snapshot", {}),
        ("pool", "snapshot", {}),
        ("queue", "reconnect", {}),
        ("prefork", "snapshot", {}),
        ("prefork udp shared", "snapshot", {"transport": Transport.UDP}),
        ("forks daemon", "snapshot", {}),
        ("forks re-exec", "snapshot", {}),
        ("forks chroot drops", "snapshot", {"fake_ids": True}),
        ("udp", "snapshot", {"transport": Transport.UDP}),
        ("ipv6", "snapshot", {}),
        ("unix", "snapshot", {"socket": "shapes.sock"}),
        ("closes epoll", "snapshot", {}),
        ("closes forks", "snapshot", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_c(shapes, tmp_path, traits, executor, settings):
    finding = assert_fuzzable(target_for(shapes, tmp_path, *traits.split(), **settings), executor)
    assert finding.title == "SIGSEGV in store_name"


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    output = tmp_path_factory.mktemp("bin") / "static"
    return compile_program(output, "-static", PROGRAMS / "shapes.c")


@pytest.mark.parametrize("traits", ["epoll", "forks", "forks reaps"])
def test_static(static, tmp_path, traits):
    if "forks" in traits and KERNEL < (6, 15):
        pytest.skip("this kernel tells only its parent how a process ended")
    assert_fuzzable(target_for(static, tmp_path, *traits.split()), "reconnect")


@pytest.mark.parametrize("style", ["threads", "asyncio"])
def test_python(tmp_path, style):
    script = shutil.copy(PROGRAMS / "shapes.py", tmp_path)
    assert_fuzzable(target_for(sys.executable, tmp_path, "-IS", script, style), "snapshot")


@pytest.mark.servers
def test_go(tmp_path):
    if not shutil.which("go"):
        pytest.skip("Go is not installed")
    folders = {"GOCACHE": str(tmp_path / "cache"), "GOPATH": str(tmp_path / "path")}
    (folder := tmp_path / "run").mkdir()
    command = ["go", "build", "-o", folder / "shapes", PROGRAMS / "shapes.go"]
    subprocess.run(command, check=True, env=os.environ | folders | {"CGO_ENABLED": "0"})
    finding = assert_fuzzable(target_for(folder / "shapes", folder), "reconnect", "exception")
    assert b"index out of range" in finding.output
