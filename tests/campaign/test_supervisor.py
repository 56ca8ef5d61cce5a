"""Each kind of trouble in a campaign, on a server that backtalk starts."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from backtalk._campaign import supervisor
from backtalk._campaign.calibrate import calibrate
from backtalk._campaign.findings.confirm import needed_cases
from backtalk._campaign.findings.faults import conversations, joined
from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._campaign.jobs.replay import ReplayJob
from backtalk._campaign.random_streams import Streams
from backtalk._model.events import Entry, Finding, Notice, Progress
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.settings.target import ExecutorKind, Limits
from backtalk._store.reader import CampaignReader
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.health_probe import ProbeSchedule
from backtalk._target.local import LocalServer
from backtalk._workers.process import Interrupted, run_job
from tests.support import (
    PROGRAMS,
    backtalk,
    case,
    compile_program,
    in_worker,
    replies,
    target_for,
    write_seeds,
)
from tests.support.remote_hosts import Bench

LOGIN = ("USER a", "PASS secret")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "shapes", PROGRAMS / "shapes.c")


def campaign(target, cases, execs, until_confirmed=False):
    def should_stop():
        return until_confirmed and any(getattr(each, "attempts", 0) for each in events)

    events, entries = [], [Entry(id, each) for id, each in enumerate(cases, 1)]
    job = FuzzJob(entries=entries, limits=Limits(execs=execs), random_seed=1)
    with suppress(Interrupted):
        run_job(target, job, events.append, should_stop)
    findings = {event.id: event for event in events if isinstance(event, Finding)}
    return list(findings.values()), events


def warnings(events):
    return " ".join(each.text for each in events if isinstance(each, Notice) and each.warning)


def replayed(target, finding):
    return run_job(target, ReplayJob(finding), lambda event: None).fault


@pytest.mark.live
@pytest.mark.parametrize(
    ("request_", "kind", "title"),
    [
        ("SPIN", "hang", "hang in handle_ill_request"),
        ("DEADLOCK", "deadlock", "blocked for ever after DEADLOCK"),
        ("EAT 100", "memory", "memory limit passed after EAT"),
        ("BREED 60", "tasks", "task limit passed after BREED"),
    ],
)
def test_each_fault_has_its_kind_and_is_confirmed(shapes, tmp_path, request_, kind, title):
    limits = {"timeout_s": 0.1 if kind in ("hang", "deadlock") else 2, "max_memory_mb": 30}
    target = target_for(
        shapes, tmp_path, "ill", max_tasks=20, executor=ExecutorKind.RESTART, **limits
    )
    (finding,), _ = campaign(target, [case("COUNT", request_)], execs=1, until_confirmed=True)
    assert (finding.kind, finding.title, finding.reproduced, finding.attempts) == (
        kind,
        title,
        3,
        3,
    )


@pytest.mark.live
def test_an_exit_and_a_silence_are_told_of_but_are_no_findings(shapes, tmp_path):
    target = target_for(shapes, tmp_path, "ill", timeout_s=0.2, executor=ExecutorKind.RESTART)
    # Not EXIT, as a mutant may give that a status, which is a finding.
    findings, events = campaign(target, [case("COUNT", "LEAVE"), case("SILENT")], execs=6)
    assert findings == []
    assert warnings(events).count("exits cleanly after LEAVE") == 1
    assert any("stays silent after SILENT" in getattr(e, "text", "") for e in events)


@pytest.mark.live
@pytest.mark.parametrize("trait", ["full-at-greeting", "full-at-login"])
def test_a_wedged_server_is_restarted_and_nothing_is_learned_from_it(ailing, tmp_path, trait):
    target = target_for(ailing, tmp_path, trait, executor=ExecutorKind.RECONNECT)
    findings, events = campaign(target, [case(*LOGIN, "NOOP"), case(*LOGIN, "HOLD")], execs=120)
    (wedge,) = findings
    assert (wedge.kind, wedge.reproduced, wedge.title[-3:]) == ("wedge", 3, "421")
    holds = [
        sum(b"HOLD" in s.message.with_defaults() for s in c) for c in conversations(wedge.case)
    ]
    assert all(holds), "a case that did no harm was left in"
    assert replayed(target, wedge).title == wedge.title
    assert "restarted" in warnings(events)

    progress = [event for event in events if isinstance(event, Progress)]
    assert progress[-1].status.fuzzing_execs == 120
    assert "421" not in {each.target for event in progress for each in event.transitions}


@pytest.mark.live
def test_a_server_that_refuses_all_requests_alike_is_wedged(ailing, tmp_path):
    target = target_for(ailing, tmp_path, executor=ExecutorKind.RECONNECT)
    (wedge,), _ = campaign(target, [case(*LOGIN, "NOOP"), case(*LOGIN, "MUDDLE")], execs=10)
    assert (wedge.title, wedge.reproduced) == ("wedged: a seed's start now gets 220 500 500", 3)
    assert replayed(target, wedge).title == wedge.title
    # Or shrinking could lead from a wedge to a case that only changes the password.
    assert replayed(target, replace(wedge, case=case(*LOGIN, "REKEY"))) is None


@pytest.mark.live
@pytest.mark.parametrize(("verb", "refusal"), [("REKEY", "530"), ("BAN", "421")])
def test_a_server_that_a_client_has_changed_is_restarted_but_is_no_finding(
    ailing, tmp_path, verb, refusal
):
    target = target_for(ailing, tmp_path, executor=ExecutorKind.RECONNECT)
    findings, events = campaign(target, [case(*LOGIN, "NOOP"), case(*LOGIN, verb)], execs=40)
    assert findings == []
    (told,) = (each for each in events if f"gets 220 331 {refusal}." in getattr(each, "text", ""))
    assert "restarted" in told.text
    assert [e for e in events if isinstance(e, Progress)][-1].status.fuzzing_execs == 40


@pytest.mark.live
def test_a_seed_that_succeeds_only_once_is_fuzzed_and_is_no_finding(ailing, tmp_path):
    target = target_for(ailing, tmp_path, executor=ExecutorKind.RECONNECT)
    findings, events = campaign(target, [case("TAKE")], execs=40)
    assert findings == []
    progress = [event for event in events if isinstance(event, Progress)]
    assert "550" in {each.target for event in progress for each in event.transitions}
    assert not any("no finding" in getattr(each, "text", "") for each in events)


@pytest.mark.live
def test_a_lost_login_stops_a_campaign_that_cannot_restart_and_is_no_finding(ailing, tmp_path):
    # Calibration plays a sample of the seeds, which does not hold the second.
    endings = ["NOOP"], ["REKEY"], ["NOOP", "NOOP"], ["QUIT"], ["NOOP", "QUIT"]
    seeds = write_seeds(tmp_path, *([*LOGIN, *each] for each in endings))
    options = "--connect", "127.0.0.1:4242", "--execs", 100
    with Bench(ailing, tmp_path, has_device=False) as bench:
        bench.start()
        assert (
            "no longer log in"
            in bench.backtalk("fuzz", *seeds, "-p", "ftp", *options, expect=2).stderr
        )
    with CampaignReader(tmp_path / "backtalk-out") as store:
        assert store.findings() == []


@pytest.mark.live
def test_a_crash_that_needs_an_earlier_case_gets_it(ailing, tmp_path):
    target = target_for(ailing, tmp_path, executor=ExecutorKind.RECONNECT)
    arm, fire = case(*LOGIN, "ARM"), case(*LOGIN, "FIRE")
    (finding,), _ = campaign(target, [arm, case(*LOGIN, "NOOP"), fire], execs=7)
    assert (finding.title, finding.reproduced) == ("SIGSEGV in fall", 5)
    assert (finding.original.case, finding.needs) == (joined([arm, fire]), ())
    assert [each[-1] for each in conversations(finding.case)] == [arm[-1], fire[-1]]


@pytest.mark.live
def test_a_named_state_does_not_stop_a_campaign_that_cannot_restart(ailing, tmp_path):
    seeds = write_seeds(tmp_path, [*LOGIN, "NOOP", "ARM"])
    options = "--connect", "127.0.0.1:4242", "--fail-on-state", "251", "--execs", 20
    with Bench(ailing, tmp_path, has_device=False) as bench:
        bench.start()
        bench.backtalk("fuzz", *seeds, *options, expect=1)
    with CampaignReader(tmp_path / "backtalk-out") as store:
        assert {each.kind for each in store.findings()} == {"state"}
        assert store.status().fuzzing_execs == 20


def _roll_as_in_the_campaign(server):
    server.adjustments.random_key = Streams(1, 0, by_clock=False).first_key
    return RestartExecutor(server).run(case(*LOGIN, "ROLL"))


@pytest.mark.live
def test_a_crash_that_needs_fixed_randomness_says_so_and_names_faked_ids(ailing, tmp_path):
    target = target_for(ailing, tmp_path, fake_ids=True, executor=ExecutorKind.RESTART)
    number = replies(in_worker(target, _roll_as_in_the_campaign))[-1].split()[1]
    (finding,), _ = campaign(target, [case(*LOGIN, f"ROLL {number}")], execs=1)
    assert (finding.needs, finding.reproduced) == (("fix_randomness", "fake_ids"), 5)
    assert replayed(target, finding)


@pytest.mark.live
def test_a_corpus_keeps_the_random_stream_that_its_finding_needs(ailing, tmp_path):
    target = target_for(ailing, tmp_path)
    number = replies(in_worker(target, _roll_as_in_the_campaign))[-1].split()[1]
    seeds = write_seeds(tmp_path, [*LOGIN, "NOOP"], [*LOGIN, f"ROLL {number}"])
    options = "--seed", 1, "--execs", 1, "--executor", "restart", "-o", "out"
    backtalk("fuzz", *seeds, *options, "--", ailing, cwd=tmp_path, expect=1)
    backtalk("corpus", "out", cwd=tmp_path)
    check = "check", "-i", "corpus", "--executor", "restart"
    assert "SIGSEGV in fall" in backtalk(*check, "--", ailing, cwd=tmp_path, expect=1).stdout
    blind = backtalk(*check, "--keep-randomness", "--", ailing, cwd=tmp_path, expect=2)
    assert "fixed-randomness" in blind.stdout

    (file,) = tmp_path.glob("corpus/finding-*")
    file.write_text(file.read_text().replace("stream:", "# stream:"))
    backtalk(*check, "--", ailing, cwd=tmp_path)


@pytest.mark.parametrize("guilty", [[999], [998], [0, 999], [3, 500, 990]])
def test_the_search_finds_the_guilty_cases_in_few_trials(guilty):
    history, trials = [case(str(number)) for number in range(1000)], []
    needed = [history[number] for number in guilty]

    def fails(whole):
        trials.append(whole)
        return set(needed) <= set(conversations(whole))

    assert needed_cases(history, fails) == needed
    assert len(trials) <= 6 + 20 * len(guilty)
    assert needed_cases(history, lambda whole: False) is None


def probes_in(paths, is_forked=False):
    suspicion = ProbeSchedule(is_forked)
    outcomes = (Outcome(Verdict.OK, [Exchange("", b"", b"", (s,)) for s in path]) for path in paths)
    return [n for n, outcome in enumerate(outcomes) if suspicion.is_due_after(outcome, [("220",)])]


def test_probes_come_soon_when_replies_turn_odd_and_else_rarely():
    varied = [("220", "200"), ("220", "500")] * 50
    assert probes_in(varied * 10) == [499, 999]
    assert probes_in(varied * 40, is_forked=True) == [1999, 3999]
    assert probes_in([*varied, ("421",)]) == [100]
    assert probes_in(varied + [("220", "421")] * 17) == [116]
    assert len(probes_in([("421",)] * 1000)) < 25


def _count_probes(process, by_clock):
    """Each look at the clock takes a second, so each probe seems slow."""
    server, seed, probes = LocalServer(process), case("SIZE"), []
    calibrated = calibrate(server, [Entry(1, seed)], print)
    watcher = supervisor.Supervisor(server, calibrated, print, by_clock)
    watcher._is_healthy = lambda: not probes.append(1)
    supervisor.time = SimpleNamespace(monotonic=count().__next__)
    for _ in range(100):
        watcher.run(seed)
    return len(probes)


@pytest.mark.live
def test_only_a_timed_run_spaces_the_probes_of_a_snapshot_by_their_cost(shapes, tmp_path):
    target = target_for(shapes, tmp_path, executor=ExecutorKind.SNAPSHOT)
    assert in_worker(target, _count_probes, True) == 1
    assert in_worker(target, _count_probes, False) > 3
