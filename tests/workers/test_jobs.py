"""Campaigns with several workers, on living servers."""

import os
import re
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

import backtalk as api
from backtalk._model.events import Entry, Finding
from backtalk._model.worker_messages import FIRST_PROVISIONAL_ID as OWN
from backtalk._model.worker_messages import FindingUpdate, KeptCase
from backtalk._native import installed_file
from backtalk._store.reader import CampaignReader
from backtalk._target.server.proc.idleness import descendants
from backtalk._workers import local_pool
from backtalk._workers.coordinator import Coordinator
from backtalk._workers.handle import WorkerHandle
from tests.support import (
    PROGRAMS,
    backtalk,
    backtalk_json,
    case,
    compile_program,
    wait_until,
    write_seeds,
)
from tests.support.coordinator import ASAN, Team
from tests.support.processes import OFFLINE, is_alive, only_child, running, segments_and_mounts

pytestmark = pytest.mark.live

NOTES_SEEDS, NOTES_SERVER = installed_file("notes-seeds"), installed_file("notes-server")
NOTES = "-p", "lines", "-i", NOTES_SEEDS, "--", NOTES_SERVER


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    compile_program(folder / "server", PROGRAMS / "stale.c")
    compile_program(folder / "server-asan", "-fsanitize=address", PROGRAMS / "stale.c")
    return folder


def entries_in(folder):
    with CampaignReader(folder) as store:
        return store.entries()


def heirs(folder):
    """The workers that have found something by mutating another worker's case."""
    entries = entries_in(folder)
    finder = {each.id: each.worker for each in entries}
    return {e.worker for e in entries if e.parent and finder[e.parent] not in (0, e.worker)}


def watchdogs(process):
    return list(map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split()))


def test_workers_build_on_each_other_and_outlive_a_death(tmp_path):
    folder, before = tmp_path / "out", segments_and_mounts()
    with running(tmp_path, "-j", 2, *NOTES) as process:
        wait_until(lambda: heirs(folder))
        stored, tasks = entries_in(folder), set(descendants(process.pid))
        assert [len(os.sched_getaffinity(each)) for each in watchdogs(process.pid)] == [1, 1]
        os.kill(only_child(watchdogs(process.pid)[0]), signal.SIGKILL)
        assert next(line for line in process.stderr if b"another takes its place" in line)
        wait_until(lambda: 3 in heirs(folder))
        assert backtalk_json("status", folder)["workers"] == 2
        tasks |= set(descendants(process.pid))
        process.kill()
    wait_until(lambda: not any(map(is_alive, tasks)))
    wait_until(lambda: segments_and_mounts() <= before)
    entries = entries_in(folder)
    assert entries[: len(stored)] == stored
    assert [each.id for each in entries] == list(range(1, len(entries) + 1))
    assert len({each.case for each in entries}) == len(entries)


def test_a_bug_that_every_worker_meets_is_triaged_once(program, tmp_path, monkeypatch):
    def exchange(coordinator, batch):
        sightings = (each for each in batch.reports if isinstance(each, FindingUpdate))
        triagers.update(batch.worker for e in sightings if e.finding and e.finding.attempts)
        return really_exchange(coordinator, batch)

    triagers, really_exchange = set(), Coordinator.exchange
    monkeypatch.setattr(Coordinator, "exchange", exchange)
    write_seeds(tmp_path, ["COUNT", "CRASH"])
    target = api.Target(command=[program], directory=tmp_path, protocol="lines")
    seeds, output = tmp_path / "seeds", tmp_path / "out"
    api.fuzz(target=target, seeds=seeds, output=output, execs=3, random_seed=1, jobs=3)
    with CampaignReader(tmp_path / "out") as store:
        (finding,), status = store.findings(), store.status()
    assert (finding.id, finding.hits, finding.reproduced, status.fuzzing_execs) == (1, 3, 5, 3)
    assert finding.requests == [b"CRASH\r\n"]
    assert len(triagers) == 1
    assert (tmp_path / "out/findings/1/reproduce.py").exists()


def test_the_limits_are_the_campaigns_and_it_resumes_with_any_number(tmp_path):
    target = api.Target(command=[NOTES_SERVER], directory=tmp_path, protocol="lines")
    folder = tmp_path / "out"
    campaign = api.fuzz(target=target, seeds=NOTES_SEEDS, output=folder, execs=151, jobs=2)
    first = campaign.status()
    assert backtalk_json("status", folder)["fuzzing_execs"] == 151
    campaign.resume(execs=20, jobs=1)
    alone = campaign.status()
    assert alone.execs == first.execs + first.corpus + 20
    assert alone.edges >= first.edges > 0, "the workers claimed more than their corpus covers"
    assert alone.transitions >= first.transitions > 0

    (tmp_path / "backtalk.toml").write_text("execs = 30\n")
    flags = "--resume", folder, "-j", 2, "--also-method", "aflnet"
    assert "2 workers" in backtalk("fuzz", *flags, cwd=tmp_path, expect=(0, 1)).stdout
    shown = backtalk("status", folder, cwd=tmp_path).stdout
    assert backtalk_json("status", folder)["fuzzing_execs"] == 30
    assert re.search(r"workers +2\n.*also method +aflnet", shown, re.S)


def test_ctrl_c_stops_every_worker_and_saves(tmp_path):
    folder = tmp_path / "out"
    with running(tmp_path, "-j", 2, *NOTES) as process:
        wait_until(lambda: len({each.worker for each in entries_in(folder)}) == 3)
        tasks = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert process.returncode in (0, 1) or b"still to be confirmed" in errors
    assert b"takes its place" not in errors
    assert f"{len(entries_in(folder))} cases kept".encode() in output
    assert not any(map(is_alive, tasks))


def test_a_fault_that_only_asan_shows_is_found_and_replayed_on_that_build(builds, tmp_path):
    shutil.copy(builds / "server", tmp_path / "fast")
    shutil.copy(builds / "server-asan", tmp_path / "asan")
    seeds, folder = write_seeds(tmp_path, ["PUT a", "DROP", "GET"]), tmp_path / "backtalk-out"
    flags = "--also-build", "./asan", "--stop-on-finding", "--time", "3m"
    result = backtalk("fuzz", *seeds, *flags, "--", "./fast", cwd=tmp_path, expect=1)
    assert re.search(r"heap-use-after-free in first_letter .*on \./asan", result.stdout)
    (finding,) = backtalk_json("findings", folder)
    assert (finding["build"], finding["reproduced"]) == (["./asan"], 5)
    assert "Server:    ./asan" in (folder / "findings/1/README.txt").read_text()
    assert "Fixed: 0 of 1" in backtalk("replay", folder, "--all", cwd="/", expect=1).stdout
    campaign = api.Campaign(folder=folder)
    assert campaign.replay(id=1).title == finding["title"]
    with pytest.raises(api.SetupError, match="ASan, which this build lacks"):
        campaign.replay(id=1, command=[tmp_path / "fast"])


def test_the_other_build_checks_the_last_case_though_its_update_comes_twice(builds):
    team = Team(builds=(ASAN,), folder=builds)
    (finder,), coordinator = team.join(1), team.coordinator
    coordinator.end()
    finder.send(KeptCase(Entry(OWN, case("PUT a", "DROP", "GET"), 1), b"of the other build"))
    with closing(WorkerHandle(coordinator.join())) as checker:
        finder.leave()
        while not checker.has_ended:
            checker.poll(0.1)
            update = coordinator.exchange(checker.batch())
            checker.deliver(update)
            checker.deliver(update)
    finding = team.emitted(Finding)[-1]
    assert (finding.title, finding.build) == ("heap-use-after-free in first_letter", ASAN)
    assert (checker.is_done, finding.reproduced, finding.hits) == (True, 5, 1)


def test_a_build_that_does_not_start_is_named_and_leaves_no_campaign(program, tmp_path):
    arguments = *write_seeds(tmp_path, ["COUNT"]), "--also-build", "sh -c 'exit 3'", "--", program
    result = backtalk("fuzz", *arguments, cwd=tmp_path, expect=2)
    assert "error: --also-build sh: " in result.stderr
    assert not (tmp_path / "backtalk-out").exists()


def test_workers_that_keep_dying_end_the_campaign(program, tmp_path, monkeypatch):
    def doomed(*arguments):
        handles.append(WorkerHandle(*arguments))
        os.kill(handles[-1].pid, signal.SIGKILL)
        return handles[-1]

    handles, target = [], api.Target(command=[program], directory=tmp_path, protocol="ftp")
    monkeypatch.setattr(local_pool, "WorkerHandle", doomed)
    with pytest.raises(api.SetupError, match="ended without a word 3 times"):
        api.fuzz(target=target, output=tmp_path / "out", jobs=2, execs=10)
    assert 4 <= len(handles) <= 6
    assert all(handle.has_ended for handle in handles)


def test_a_worker_that_starts_after_a_rebuild_ends_the_campaign(builds, tmp_path, monkeypatch):
    def late(spec, leave_out):
        if spec.worker == 2:
            shutil.copy(builds / "server-asan", tmp_path / "new")
            (tmp_path / "new").replace(server)
        return WorkerHandle(spec, leave_out)

    server = shutil.copy(builds / "server", tmp_path / "server")
    monkeypatch.setattr(local_pool, "WorkerHandle", late)
    target = api.Target(command=[server], directory=tmp_path, protocol="ftp")
    with pytest.raises(api.SetupError, match="rebuilt while backtalk ran it"):
        api.fuzz(target=target, output=tmp_path / "out", jobs=2, execs=10)


def test_without_the_sandbox_auto_means_one_worker(program, tmp_path):
    flags = "-j", "auto", "--no-sandbox", "--execs", 1, *write_seeds(tmp_path, ["COUNT"])
    result = backtalk("fuzz", *flags, "--", program, "any-port", cwd=tmp_path, wrapper=OFFLINE)
    assert "-j auto starts just one" in result.stderr
    assert backtalk_json("status", tmp_path / "backtalk-out")["workers"] == 1
