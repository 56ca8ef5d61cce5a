"""The coordinator alone, with reports written out in place of workers."""

from dataclasses import replace

import pytest

from backtalk._model.events import (
    Answered,
    Entry,
    Finding,
    Notice,
    Progress,
    Reproducer,
    Status,
    Transition,
)
from backtalk._model.settings.search import Method
from backtalk._model.settings.target import Limits
from backtalk._model.worker_messages import FIRST_PROVISIONAL_ID as OWN
from backtalk._model.worker_messages import (
    Batch,
    Covered,
    FindingUpdate,
    Instruction,
    KeptCase,
    ReadPosition,
    SharedCase,
)
from backtalk._workers import coordinator as coordinator_module
from tests.support import case
from tests.support.coordinator import ASAN, Team, features

FAULT = Finding(id=OWN, kind="crash", title="SIGSEGV after GO", case=case("GO"), exchanges=())
CONFIRMED = replace(FAULT, id=1, reproduced=5, attempts=5)


def find(request, *edges, id=OWN, parent=1):
    return KeptCase(Entry(id, case(request), parent), b"outcome", features(*edges))


def progress(execs=0, **details):
    return Progress(Status(execs=execs, fuzzing_execs=execs, phase="fuzzing"), **details)


def test_a_case_gets_a_lasting_id_and_reaches_each_other_worker_once():
    team = Team()
    one, two = team.join(2)
    assert not one.send(find("A", 1), find("B", 2, id=OWN + 1, parent=OWN)).shared
    stored = team.emitted(Entry)
    assert [(each.id, each.parent, each.worker) for each in stored] == [(3, 1, 5), (4, 3, 5)]
    assert two.send().shared == [SharedCase(each, (), b"outcome") for each in stored]
    assert not two.send().shared
    assert [each.entry for each in team.join(1)[0].send().shared] == stored


def test_what_another_worker_found_first_is_dropped_and_its_children_are_not():
    team = Team()
    one, two = team.join(2)
    one.send(find("A", 1, 2), progress())
    replies = {OWN: Answered((("1",),), False), OWN + 1: Answered((("2",),), False)}
    two.send(find("B", 2, parent=2), find("C", 2, 3, id=OWN + 1, parent=OWN))
    two.send(find("A", id=OWN + 2), find("D", id=OWN + 3), progress(replies=replies))
    kept = [(each.case, each.parent) for each in team.emitted(Entry)]
    assert kept == [(case("A"), 1), (case("C"), 2), (case("D"), 1)]
    assert team.status().corpus == 5
    assert team.events[-1].replies == {4: replies[OWN + 1]}


def test_lost_and_repeated_batches_change_nothing():
    team = Team()
    one, two = team.join(2)
    reports = [find("A", 1), FindingUpdate(OWN, 2, FAULT), progress(10), FindingUpdate(OWN, 3)]
    two.send(find("B", 2))
    answers = [
        team.coordinator.exchange(Batch(one.number, start, reports[start:end], ReadPosition()))
        for start, end in [(2, 4), (0, 2), (0, 2), (1, 4), (0, 3)]
    ]
    assert [update.received for update in answers] == [0, 2, 2, 4, 4]
    assert all(len(update.shared) == 1 for update in answers)
    status = team.status()
    assert (status.execs, status.corpus, team.emitted(Finding)[-1].hits) == (10, 4, 5)


def test_the_figures_are_the_union_and_another_builds_edges_are_not_in_it():
    team = Team(builds=(ASAN,), earlier=Status(execs=100))
    one, checker, two = team.join(3)
    one.send(Covered(features(1, 2, 3)), progress(5, transitions=[Transition("a", "b", ("X",))]))
    checker.send(Covered(features(7, 8), [7]), find("A", 1), progress(1))
    both = [Transition("a", "b", ("Y",)), Transition("b", "c", ("Z",))]
    two.send(Covered(features(3, 4), [4]), progress(7), progress(20, transitions=both))
    status = team.status()
    assert (status.execs, status.edges, status.states, status.transitions) == (126, 4, 2, 2)
    assert (status.stability, status.workers, status.corpus) == (0.75, 3, 3)
    assert Transition("a", "b", ("X", "Y")) in team.events[-1].transitions


def test_one_worker_triages_a_bug_and_all_count_its_hits():
    team = Team(Limits(findings=1))
    one, two = team.join(2)
    (first,) = one.send(FindingUpdate(OWN, 1, FAULT), progress()).assignments
    (second,) = two.send(FindingUpdate(OWN, 1, FAULT), FindingUpdate(OWN, 4)).assignments
    assert [(e.provisional_id, e.finding.id, e.is_yours) for e in (first, second)] == [
        (OWN, 1, True),
        (OWN, 1, False),
    ]
    assert two.send(Notice(f"It was wedged (finding {OWN}).")).instruction is Instruction.FUZZ
    assert team.events[-1] == Notice("It was wedged (finding 1).")
    one.send(FindingUpdate(1, 0, CONFIRMED))
    update = two.send(FindingUpdate(1, 1, replace(CONFIRMED, reproduced=0)))
    assert (update.shared[0].reproduced, update.instruction) == (5, Instruction.FINISH)
    assert team.status().findings == 1
    assert (team.emitted(Finding)[-1].hits, team.emitted(Finding)[-1].reproduced) == (7, 5)


def test_unfinished_triage_falls_to_another_worker_on_the_same_build():
    done = replace(CONFIRMED, id=2, title="SIGFPE", reproducer=Reproducer())
    team = Team(builds=(ASAN,), findings=[replace(FAULT, id=1), done])
    one, checker, two = team.join(3)
    assert not checker.send().assignments
    assert [(each.finding.id, each.is_yours) for each in one.send().assignments] == [(1, True)]
    assert not two.send().assignments
    one.leave()
    assert [(each.finding.id, each.is_yours) for each in two.send().assignments] == [(1, True)]


def test_a_new_worker_takes_the_vacant_role_and_other_mutations():
    team = Team(builds=(ASAN,), methods=(Method.LEGION,))
    workers = team.join(4)
    workers[1].leave()
    workers += team.join(1)
    assert [(each.target.command[0], each.job.search.method) for each in workers] == [
        ("./server", "auto"),
        ("./server-asan", "auto"),
        ("./server", "legion"),
        ("./server", "auto"),
        ("./server-asan", "auto"),
    ]
    assert len({each.job.random_seed for each in workers}) == 5


@pytest.mark.parametrize("limits", [Limits(seconds=10), Limits(execs=30)])
def test_at_a_limit_another_build_goes_on_until_it_has_had_every_case(limits):
    team = Team(limits, builds=(ASAN,))
    one, checker = team.join(2)
    team.now = 100
    one.send(progress(10))
    assert checker.send(progress(10)).instruction is Instruction.FUZZ
    team.now = 110
    assert (one.send(progress(20)).instruction, checker.send().instruction) == (
        Instruction.FINISH,
        Instruction.CHECK,
    )
    one.send(find("LAST", 1))
    one.leave()
    update = checker.send()
    assert (len(update.shared), update.instruction) == (1, Instruction.FINISH)
    team.now = 170
    assert team.status().elapsed_s == 110


def test_update_and_the_outcomes_that_are_kept_are_bounded(monkeypatch):
    monkeypatch.setattr(coordinator_module, "_MOST_OUTCOME_BYTES", 100 * len(b"outcome"))
    one, two = Team().join(2)
    one.send(*(find(str(n), n, id=OWN + n) for n in range(600)))
    first, rest = two.send().shared, two.send().shared
    assert (len(first), len(rest)) == (512, 88)
    assert [bool(each.outcome) for each in first + rest] == [False] * 500 + [True] * 100
