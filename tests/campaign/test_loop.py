"""The loop, with a fixed random seed and a budget of executions."""

from dataclasses import replace
from math import inf

import pytest

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.events import Count, Entry, Finding, Progress, Topic
from backtalk._model.roles import BOUNDARY, Choice
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import ExecutorKind, Limits
from backtalk._native import installed_file
from backtalk._search.methods.build import build_parts
from backtalk._workers.process import run_job
from tests.support import PROGRAMS, PROTOCOLS, case, compile_program, target_for
from tests.support.seeds import load_seeds

pytestmark = pytest.mark.live


def campaign(target, entries, **limits):
    events = []
    job = FuzzJob(entries=entries, limits=Limits(**limits), random_seed=1, round_s=inf)
    run_job(target, job, events.append)
    findings = {event.title: event for event in events if isinstance(event, Finding)}
    kept = [event for event in events if isinstance(event, Entry)]
    assert isinstance(events[-1], Progress)
    return events[-1].status, kept, findings


def demo(tmp_path, **options):
    seeds = load_seeds(installed_file("notes-seeds"), PROTOCOLS["lines"], print)
    return campaign(target_for(installed_file("notes-server"), tmp_path), seeds, **options)


def test_the_planted_faults_are_found_and_reproduce(tmp_path):
    status, _, findings = demo(tmp_path, execs=300_000, findings=3)
    assert {title: (each.reproduced, each.attempts) for title, each in findings.items()} == {
        "SIGSEGV in on_stats": (5, 5),
        "stack smashing in journal_rename": (5, 5),
        "failed assertion in on_rollback": (5, 5),
    }
    assert status.stability == 1


def test_a_fault_in_the_teardown_is_found_though_no_new_edge_leads_to_it(tmp_path):
    program = compile_program(tmp_path / "parting", PROGRAMS / "parting.c")
    seeds = [Entry(1, case("NAME guest"))]
    status, _, findings = campaign(target_for(program, tmp_path), seeds, execs=50_000, findings=1)
    assert (status.executor, list(findings)) == ("snapshot", ["SIGSEGV in say_goodbye"])


@pytest.mark.cold_start
def test_a_campaign_repeats_itself(tmp_path):
    (status, first, _), (_, second, _) = demo(tmp_path, execs=1200), demo(tmp_path, execs=1200)
    assert status.fuzzing_execs == 1200
    assert len(first) > 50
    assert [each.case for each in first] == [each.case for each in second]


def test_every_seed_gets_a_turn_before_any_mutant(program, tmp_path):
    verbs = ["COUNT", "ID", "TWICE", "ALARM", "PIPE", "FLAGS"]
    entries = [Entry(id, case(verb)) for id, verb in enumerate(verbs, 1)]
    events, limits = [], Limits(execs=900)
    job = FuzzJob(entries=entries, limits=limits, random_seed=1, round_s=inf, build=unasked_parts)
    run_job(target_for(program, tmp_path), job, events.append)
    reports = [event for event in events if isinstance(event, Progress)]
    assert list(reports[-1].saved["turns"]) == [1, 2, 3, 4, 5, 6]


def test_boundaries_do_not_wait_for_every_seeds_first_turn(program, tmp_path):
    entries = [Entry(id, case(f"COUNT {id}")) for id in range(1, 9)]
    events, limits, search = [], Limits(execs=150), Search(long_rounds=False)
    job = FuzzJob(entries=entries, limits=limits, random_seed=1, round_s=inf, search=search)
    run_job(target_for(program, tmp_path), job, events.append)
    counts = [key for event in events if isinstance(event, Progress) for key in event.counts]
    assert Count(Topic.MUTATION, (BOUNDARY,), "execs") in counts


def test_an_uninstrumented_server_is_fuzzed_on_its_states(tmp_path):
    program = compile_program(tmp_path / "plain", PROGRAMS / "server.c", compiler="cc")
    target = target_for(program, tmp_path, tracing=False)
    status, kept, _ = campaign(target, [Entry(1, case("COUNT"))], execs=500)
    assert status.edges == 0
    assert len(kept) > 3
    assert status.states > 4


def test_a_start_that_fails_now_and_then_does_not_end_the_campaign(program, tmp_path):
    target = target_for(program, tmp_path, "flaky", executor=ExecutorKind.RESTART)
    assert campaign(target, [Entry(1, case("COUNT"))], execs=80)[0].fuzzing_execs == 80


class Unasked:
    """Keeps to the first seed, so any other's turn is the loop's doing."""

    def __init__(self):
        self.seeds, self.turns = [], {}

    def add(self, seed, origin):
        self.seeds.append(seed)

    def choose(self, rng):
        return Choice(self.seeds[0], 0)

    def update(self, choice, outcome):
        self.turns[choice.seed.id] = None

    def save(self):
        return bytes(list(self.turns))


def unasked_parts(search, protocol, dictionary):
    parts, scheduler = build_parts(search, protocol, dictionary), Unasked()
    return replace(parts, scheduler=scheduler, persistent={"turns": scheduler})
