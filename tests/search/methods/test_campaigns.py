"""The methods on the loop, on a server where one reply code hides two histories."""

import json
import signal
import subprocess
from collections import Counter
from dataclasses import replace
from math import inf
from random import Random
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._cli.main import app
from backtalk._model.events import Entry, Progress, Topic
from backtalk._model.roles import Seed
from backtalk._model.settings.search import PRESETS, Method, Search
from backtalk._model.settings.target import Limits
from backtalk._search.methods.build import build_parts
from backtalk._search.methods.satfuzz.sequences import sequence_table_xml
from backtalk._store.reader import CampaignReader
from backtalk._triage.shrinking import size_of
from backtalk._workers.process import run_job
from testbed import histories
from tests.support import BACKTALK, PROTOCOLS, backtalk, backtalk_json, wait_until, write_seeds
from tests.support.methods import scheduler_with

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return histories.build(tmp_path_factory.mktemp("histories"))


def selections_by_history(saved_tree):
    paths, selections = [], {}
    for parent, state, count, *_ in json.loads(saved_tree):
        paths.append(f"{paths[parent]} {state}".strip() if paths else "")
        selections[paths[-1]] = count
    return selections


def test_the_tree_keeps_apart_the_two_histories_that_flat_selection_takes_for_one(target):
    events = histories.campaign(target, PRESETS[Method.LEGION], 1, Limits(execs=40))
    replies = {id: r for e in events if isinstance(e, Progress) for id, r in e.replies.items()}
    seeds = [
        Seed(each.id, each.case, *replies[each.id][:2], initial=True) for each in histories.SEEDS
    ]

    def owners_share_at_230(method):
        scheduler, rng = scheduler_with(method, *seeds), Random(1)
        choices = [each for _ in range(2000) if (each := scheduler.choose(rng)).state == "230"]
        return sum(each.seed is seeds[-1] for each in choices) / len(choices)

    assert owners_share_at_230("legion") > 2 * owners_share_at_230("aflnet") > 0


class EveryTenth:
    batch_size = 10

    def __init__(self):
        self.counts, self.selected = Counter(), None

    def select(self, choice, mutants, rng):
        self.counts["offered"] += len(mutants)
        self.selected = mutants[3]
        return [3]

    def learn(self, choice, mutant, outcome, *, valid, new):
        self.counts.update(taught=mutant is self.selected, invalid=not valid)

    def take_counts(self):
        counts, self.counts = self.counts, Counter()
        return counts


def filtered_parts(search, protocol, dictionary):
    return replace(build_parts(search, protocol, dictionary), filter=EveryTenth())


def test_a_filter_learns_from_what_it_passes_and_the_rest_are_no_executions(target):
    job = FuzzJob(
        entries=histories.SEEDS,
        limits=Limits(execs=150),
        random_seed=1,
        round_s=inf,
        build=filtered_parts,
    )
    events, figures = [], Counter()
    run_job(target, job, events.append)
    for report in (each for each in events if isinstance(each, Progress)):
        figures.update({c.figure: n for c, n in report.counts.items() if c.topic is Topic.FILTER})
    status = events[-1].status
    assert (figures["taught"], figures["invalid"]) == (status.mutants, status.invalid)
    assert 0 < status.invalid < status.mutants <= status.fuzzing_execs == 150
    assert figures["offered"] // 10 - status.mutants in (0, 1)


def _stored(folder, read):
    if (folder / "campaign.sqlite").exists():
        with CampaignReader(folder) as store:
            return read(store)
    return None


def test_state_and_counters_survive_sigkill_and_a_change_of_method(target, tmp_path):
    seeds = write_seeds(tmp_path, ["GUEST", "LIST"], ["USER owner", "PASS sesame", "LIST"])
    command = [BACKTALK, "fuzz", "-o", "out", "--method", "legion", "--variant", "UR", *seeds]
    folder = tmp_path / "out"
    with subprocess.Popen([*command, "--time", "90", "--", *target.command], cwd=tmp_path) as first:
        wait_until(lambda: _stored(folder, CampaignReader.saved_parts))
        first.send_signal(signal.SIGKILL)
    rounds = selections_by_history(_stored(folder, CampaignReader.saved_parts)["tree"])[""]

    budget = _stored(folder, CampaignReader.status).corpus + 100
    backtalk("fuzz", "--resume", folder, "--execs", budget, cwd=tmp_path, expect=(0, 1))
    tree = _stored(folder, CampaignReader.saved_parts)["tree"]
    assert 0 < rounds < selections_by_history(tree)[""]
    shown = CliRunner().invoke(app, ["status", str(folder)]).output
    assert "legion --seed-selector random" in shown

    changed = ("--method", "aflnet", "--execs", budget + 50)
    backtalk("fuzz", "--resume", folder, *changed, cwd=tmp_path, expect=(0, 1))
    status = backtalk_json("status", folder)
    assert (status["search"]["method"], status["search"]["seed_selector"]) == ("aflnet", "favor")
    assert _stored(folder, CampaignReader.saved_parts)["tree"] == tree

    def total(table, figure):
        return sum(row[figure] for row in status[table].values())

    assert total("by_mutation", "execs") == status["mutants"] == status["by_state"]["220"]["visits"]
    assert total("by_mutation", "invalid") / status["mutants"] == status["invalid_rate"]
    assert total("by_state", "finds") == total("by_mutation", "finds") > 0
    visits = {(each["source"], each["target"]): each["visits"] for each in status["state_machine"]}
    assert 0 < visits["220", "530"] <= visits["start", "220"] == status["mutants"]
    assert visits["331", "230"] < status["mutants"]
    with CampaignReader(folder) as store:
        assert store.timeline()[-1].status.execs == status["execs"]
        xml = sequence_table_xml(store.seeds(), PROTOCOLS["lines"], store.settings().search, "")
    assert ElementTree.fromstring(xml).findtext("*[StatusCode='230']/GuidingMesNum") == "1"


def test_trimming_shortens_what_a_campaign_keeps(target):
    def sizes(trim):
        events = histories.campaign(target, Search(trim=trim), 1, Limits(execs=600))
        return [size_of(each.case) for each in events if isinstance(each, Entry)]

    # The two campaigns are the same up to the first case that is trimmed.
    pairs = zip(sizes(trim=True), sizes(trim=False), strict=False)
    trimmed, whole = next((one, other) for one, other in pairs if one != other)
    assert trimmed < whole
