"""The fuzzing loop: choose, mutate, run, judge, keep, and hand findings on.

`Loop._fuzz` and `Loop._round` are the whole of it. Faults are stored as findings after the mutant
that met them, and are confirmed and shrunk between rounds, so no mutant's cost includes triage.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from random import Random
from time import monotonic

from backtalk._campaign.calibrate import calibrate, seed_notices
from backtalk._campaign.checkpoint import Checkpointer
from backtalk._campaign.corpus import Corpus
from backtalk._campaign.findings.queue import FindingQueue
from backtalk._campaign.job import FuzzPlan, Link
from backtalk._campaign.peers import peers_of
from backtalk._campaign.random_streams import Streams
from backtalk._campaign.rounds import Meter, Mutant, Mutants, Rounds
from backtalk._campaign.several_clients import AddedClients
from backtalk._campaign.supervisor import CannotRecover, Supervisor
from backtalk._campaign.trim import Trimmer
from backtalk._model.case import Case, has_several_connections
from backtalk._model.deadline import Deadline
from backtalk._model.errors import SetupError
from backtalk._model.events import CALIBRATING, Entry, Notice, Phase, Progress, Status
from backtalk._model.outcome import Features, Outcome, Verdict
from backtalk._model.roles import PROBE, Choice, Seed
from backtalk._search.feedback.statistics import SearchCounters, is_valid
from backtalk._search.methods.build import build_parts
from backtalk._target.health_probe import Replies
from backtalk._target.interface import Server
from backtalk._target.server.shared_memory import logged_comparisons
from backtalk._target.server.upcoming import Upcoming

# Hit counts and transitions are found all the time, and mostly lead nowhere.
_GAIN_WITHOUT_NEW_EDGES = 0.03
_FIRST_TURNS_S = 30.0
_SEED_RERUNS = 2
# With traps, a run that shows all edges is slow, so only one kept case in so many gets a third.
_STABILITY_SAMPLE = 16
_SEEDS_FOR_EACH_STREAM = 4
_REPORT_EVERY_S = 0.25


class _Finished(Exception):
    """A limit is reached, or the user has asked to stop."""


class Loop:
    def __init__(self, plan: FuzzPlan, server: Server, link: Link) -> None:
        self._plan = plan
        self._server = server
        self._protocol = server.protocol
        self._memory = server.process.memory if server.process else None
        self._all_edges = server.process.all_edges if server.process else nullcontext
        self._is_partial = False
        """A mutant's first outcome may lack the edges that are known."""
        self._started = self._next_report = monotonic()
        self._execs = self._fuzzing_execs = self._loaded = 0
        self._must_stop = False
        self._last_find_s, self._last_edge_s = plan.earlier.last_find_s, plan.earlier.last_edge_s
        self._entry_count = len(plan.entries)
        self._phase = "loading"
        self._max_execs = math.inf if plan.limits.execs is None else plan.limits.execs
        self._deadline, self._ended = Deadline(plan.limits), math.inf
        # A resumed campaign must not repeat the mutations of its first run.
        self._rng = Random(f"{plan.random_seed}/{plan.earlier.execs}")
        # A server that backtalk did not start shows nothing of what it compares.
        search = plan.search if self._memory else replace(plan.search, comparisons=False)
        self._parts = (plan.build or build_parts)(search, server.protocol, plan.dictionary)
        by_clock = plan.limits.execs is None and plan.round_s < math.inf
        self._meter = Meter(by_clock)
        seeds = plan.role.stream_seeds if plan.role else (plan.random_seed, plan.earlier.execs)
        self._streams = Streams(*seeds, by_clock)
        self._first_features: list[tuple[Case, Features]] = []
        """What some of the seeds covered with the first stream."""
        server.random_key = self._streams.first_key
        self._rounds = Rounds(search.long_rounds, by_clock)
        self._corpus = Corpus(self._parts)
        self._link = link = peers_of(link, plan.entries, plan.role, self._corpus)
        self._next_id = self._link.first_id
        self._counters = SearchCounters(self._corpus.machine)
        self._mutants = Mutants(self._parts, self._rounds, self._rng, self._counters)
        self._checkpointer = Checkpointer(self._parts.persistent)

        given = [entry for entry in plan.entries if entry.parent is None]
        link.emit(Phase(CALIBRATING, "playing some seeds on a fresh server"))
        self._calibrated = calibrated = calibrate(server, given, link.emit)
        cases = [entry.case for entry in given]
        self._trimmer = Trimmer(cases, self._protocol.margins, self._rerun)
        self._added_clients = AddedClients(self._corpus, cases, partial(self._rerun, prefix=0))
        for entry in set(calibrated.seeds) - set(given):
            link.emit(entry)
        link.emit(Phase(CALIBRATING, "choosing how to reset the server"))
        self._supervisor = Supervisor(server, calibrated, link.emit, by_clock)
        self._executor = self._supervisor.executor
        self._findings = FindingQueue(
            server, self._executor, plan.findings, calibrated.labels, link.emit
        )
        self._link.begin(self._findings)

    def run(self) -> None:
        is_cut_short = False
        try:
            self._report()
            self._load()
            self._fuzz()
        except (_Finished, CannotRecover) as reason:
            is_cut_short = isinstance(reason, CannotRecover)
        finally:
            # A run can end between a fault and the end of its mutant.
            for fault in () if is_cut_short else self._supervisor.faults:
                self._findings.add(fault, self._elapsed_s())
            self._report(last=True)
        self._ended, has_triage = monotonic(), self._findings.has_work
        self._link.finish(self._plan.limits.seconds)
        if has_triage and not self._plan.role:  # confirming a finding can bring out another
            self._report(last=True)
        if is_cut_short and not self._findings.any_stands:
            raise SetupError(
                "The server stopped serving, so the campaign ended early.",
                "Bring the server back, then go on with --resume.",
            )

    def _fuzz(self) -> None:
        if self._server.process and self._server.has_traps:
            self._server.process.known_edges = self._corpus.coverage.known
            self._is_partial = True
        for choice, seconds in self._choices():
            self._round(choice, seconds)
            with self._all_edges():
                self._take_in_others_cases()
            self._triage()

    def _choices(self) -> Iterator[tuple[Choice, float]]:
        """Where each round mutates, and for how long at most. The user's seeds come first."""
        round_s = self._plan.round_s
        initial = [seed for seed in self._corpus.seeds if seed.initial and self._parts.first_turns]
        for seed in initial:
            start = self._rng.randrange(max(1, len(seed.replies) - seed.is_final))
            yield Choice(seed, start), min(round_s, _FIRST_TURNS_S / len(initial))
            while choice := self._parts.planned_round():
                yield choice, round_s
        while True:
            self._corpus.favourites.refresh()
            yield self._parts.scheduler.choose(self._rng), round_s

    def _round(self, choice: Choice, seconds: float) -> None:
        self._change_stream_when_due()
        deadline = min(self._deadline.at, monotonic() + seconds)
        self._counters.selected(choice.state)
        began = self._meter.read()
        for mutant, upcoming in self._mutants.of(choice):
            outcome = self._run_mutant(mutant, upcoming, choice)
            looks_new = self._judge(mutant, choice, outcome)
            cost = self._meter.since(began, upcoming[0])
            gain = 0.0
            if looks_new:
                # One that is new only in its replies is not worth a run with every trap armed.
                has_new_edges = self._corpus.coverage.has_new(outcome.features)
                with self._all_edges() if has_new_edges else nullcontext():
                    played = mutant.case[: outcome.steps_run]
                    for case, first in self._added_clients.worth_keeping(played, outcome):
                        gain = max(gain, self._keep(case, mutant.mutation, choice, first))
            # A case that a snapshot cannot serve is slow each time, and not by mishap.
            charged = cost if has_several_connections(mutant.case) else self._rounds.bounded(cost)
            for part in () if choice.planned else self._parts.adaptive:
                part.credit(choice, mutant.mutation, gain, charged)
            # With --stop-on-finding, a new finding is confirmed at once.
            if self._supervisor.faults and self._hand_on_faults() and self._plan.limits.findings:
                return
            if (now := monotonic()) >= self._next_report:
                self._check_limits()
            if not self._rounds.goes_on_after(cost) or now > deadline:
                return
            began = self._meter.read()

    def _run_mutant(self, mutant: Mutant, upcoming: list[Upcoming], choice: Choice) -> Outcome:
        if not (process := self._server.process):
            return self._run_or_probe(mutant, choice)
        process.upcoming, process.may_skip_teardown = upcoming, not upcoming[0].has_teardown
        try:
            return self._run_or_probe(mutant, choice)
        finally:
            process.upcoming, process.may_skip_teardown = (), False

    def _run_or_probe(self, mutant: Mutant, choice: Choice) -> Outcome:
        case, expected = mutant.case, choice.seed.replies[: choice.start + 1]
        if not (mutant.mutation == PROBE and self._memory and self._parts.comparison_learner):
            return self._execute(case, choice.start, expected)
        with logged_comparisons(self._memory) as comparisons:
            outcome = self._execute(case, choice.start, expected)
        self._parts.comparison_learner.study(choice, case, comparisons, self._rng)
        return outcome

    def _judge(self, mutant: Mutant, choice: Choice, outcome: Outcome) -> bool:
        """Give the outcome to the parts that learn from every case. True if it looks new."""
        if outcome.verdict is Verdict.COULD_NOT_RUN:
            return False
        valid = is_valid(self._protocol, choice, mutant.case, outcome)
        new = outcome.verdict is Verdict.OK and self._corpus.looks_new(outcome)
        # A boundary raises hit counts by its mere size, and would be slow to mutate.
        new = new and (not choice.planned or self._corpus.goes_further(outcome))
        new = new and not self._added_clients.add_nothing(mutant.case, outcome)
        self._counters.ran(mutant.mutation, outcome, valid)
        self._parts.scheduler.update(choice, outcome)
        if self._parts.filter:
            self._parts.filter.learn(choice, mutant.case, outcome, valid=valid, new=new)
        return new

    def _keep(self, case: Case, mutation: str, choice: Choice, outcome: Outcome) -> float:
        """Add the case to the corpus if a rerun confirms it, and return the gain."""
        rerun = self._rerun(case, choice.start)
        if not (self._may_learn(rerun) and self._corpus.confirms(outcome, rerun, self._is_partial)):
            return 0
        if self._plan.search.trim:
            edges = self._corpus.coverage.new_edges(rerun.features)
            case, rerun = self._trimmer.trim(case, self._free_steps(choice.start), rerun, edges)
        self._last_find_s = self._elapsed_s()
        entry = Entry(
            self._next_id,
            case,
            choice.seed.id,
            found_s=self._last_find_s,
            random_key=self._streams.key,
        )
        self._next_id += 1
        self._entry_count += 1
        self._link.found(entry, rerun)
        self._counters.found(choice.state, mutation)
        seed = self._corpus.add(entry, rerun, choice)
        if is_progress := seed.has_new_edges or not self._corpus.has_edges:
            self._last_edge_s = self._last_find_s
            self._deadline.note_new_edge(monotonic())
        if seed.has_new_edges and (not self._is_partial or entry.id % _STABILITY_SAMPLE == 0):
            self._measure_stability(seed, choice.start, rerun, reruns=1)
        return 1 if is_progress else _GAIN_WITHOUT_NEW_EDGES

    def _hand_on_faults(self) -> bool:
        """Store the supervisor's faults as findings. True if any of them is new."""
        known, faults = len(self._findings), self._supervisor.faults
        while faults:
            self._supervisor.recover(self._findings.add(faults.popleft(), self._elapsed_s()))
        return len(self._findings) > known

    def _triage(self) -> None:
        """Between rounds, and between the cases that are loaded."""
        self._hand_on_faults()
        if self._findings.work(self._report_when_due):
            self._supervisor.restart()
        self._check_limits()

    def _take_in_others_cases(self) -> None:
        for entry, outcome in self._link.arrivals(self._report_when_due):
            if outcome:
                self._corpus.add(entry, outcome, None)
            else:
                self._supervisor.use_random_key(entry.random_key)
                self._admit(entry, reruns=0)
        self._supervisor.use_random_key(self._streams.key)

    def _change_stream_when_due(self) -> None:
        """Some seeds are played again, to learn which hit counts follow the random bytes."""
        has_streams = "fix_randomness" in self._server.determinism_settings
        if not (has_streams and self._streams.is_due(self._fuzzing_execs)):
            return
        with self._streams.moving_on(self._fuzzing_execs), self._all_edges():
            self._supervisor.use_random_key(self._streams.key)
            for case, features in self._first_features:
                if (outcome := self._rerun(case, 0)).verdict is Verdict.OK:
                    self._corpus.coverage.ignore_counts(features, outcome.features)

    def _load(self) -> None:
        """Coverage is measured anew, not stored, so a campaign can go on with a rebuilt server."""
        self._supervisor.adopt_calibration()
        self._hand_on_faults()
        self._supervisor.tune_probes()
        kept = [entry for entry in self._plan.entries if entry.parent is not None]
        self._load_seeds(reruns=0 if kept else _SEED_RERUNS)
        # Stream by stream, as each change is a restart.
        first_ids = {entry.random_key: entry.id for entry in reversed(kept)}
        for entry in sorted(kept, key=lambda entry: first_ids[entry.random_key]):
            self._supervisor.use_random_key(entry.random_key)
            self._admit(entry, reruns=0)
            self._loaded += 1
        self._supervisor.use_random_key(self._streams.key)
        self._checkpointer.restore(self._plan.saved, self._link.emit)
        self._triage()
        self._phase = "fuzzing"
        self._deadline.begin(monotonic())
        if not self._corpus.seeds:
            text = "The server fails even on an empty conversation, so there is nothing to mutate."
            self._link.emit(Notice(text, warning=True))
            raise _Finished

    def _load_seeds(self, reruns: int) -> None:
        played = []
        for seed in self._calibrated.seeds:
            played.append((seed, self._admit(seed, reruns)))
            self._loaded += 1
        self._supervisor.collect_calibration_faults()
        for notice in seed_notices(self._server, self._calibrated, played):
            self._link.emit(notice)
        whole = [(e.case, run.features) for e, run in played if run.steps_run == len(e.case)]
        self._first_features = whole[:: len(whole) // _SEEDS_FOR_EACH_STREAM + 1]

    def _admit(self, entry: Entry, reruns: int) -> Outcome:
        """Add a stored case to the corpus. Of one that fails, add the steps before the fault."""
        while True:
            self._triage()
            outcome = self._execute(entry.case, 0)
            if outcome.verdict is Verdict.OK and self._may_learn(outcome):
                seed = self._corpus.add(entry, outcome, None)
                self._link.loaded(outcome)
                self._measure_stability(seed, 0, outcome, reruns)
                return outcome
            if outcome.verdict is Verdict.COULD_NOT_RUN and not outcome.exchanges:
                continue  # until it has been played, or the supervisor gives up
            if not outcome.steps_run:
                return outcome
            entry = replace(entry, case=entry.case[: outcome.steps_run - 1])

    def _free_steps(self, prefix: int) -> int:
        """How much of a prefix is not played again for each case."""
        return prefix if self._executor.skips_prefix else 0

    def _may_learn(self, outcome: Outcome) -> bool:
        return self._supervisor.may_learn(self._corpus.machine.has_new_state(outcome))

    def _measure_stability(self, seed: Seed, prefix: int, first: Outcome, reruns: int) -> None:
        for _ in range(reruns if first.features else 0):
            rerun = self._rerun(seed.case, prefix, seed.replies)
            if rerun.verdict is Verdict.OK:
                self._corpus.coverage.compare(first.features, rerun.features)

    def _rerun(self, case: Case, prefix: int, expected: Replies = ()) -> Outcome:
        """One kept case can take a dozen reruns, which must not delay Ctrl-C on a slow server."""
        self._check_limits()
        return self._execute(case, prefix, expected)

    def _execute(self, case: Case, prefix: int, expected: Replies = ()) -> Outcome:
        if self._fuzzing_execs >= self._max_execs:  # here, so that --execs is exact
            raise _Finished
        outcome = self._supervisor.run(case, prefix, expected)
        self._meter.count(case, self._free_steps(prefix), outcome)
        if outcome.verdict is not Verdict.COULD_NOT_RUN:
            self._execs += 1
            self._fuzzing_execs += self._phase == "fuzzing"
        return outcome

    def _check_limits(self) -> None:
        if (
            self._report_when_due()
            or self._link.is_over
            or self._fuzzing_execs >= self._max_execs
            or monotonic() >= self._deadline.at
            or self._findings.confirmed_count >= (self._plan.limits.findings or math.inf)
        ):
            raise _Finished

    def _report_when_due(self) -> bool:
        """True if the user has asked to stop."""
        if (now := monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_EVERY_S
            self._report()
            self._must_stop = self._link.stop_requested()
        return self._must_stop

    def _elapsed_s(self) -> float:
        """The triage after the run's end does not count."""
        return self._plan.earlier.elapsed_s + min(monotonic(), self._ended) - self._started

    def _report(self, last: bool = False) -> None:
        corpus, earlier = self._corpus, self._plan.earlier
        # Until the corpus is loaded, the last run's figures are the truer ones.
        floor = earlier if self._phase == "loading" else Status()
        status = Status(
            execs=earlier.execs + self._execs,
            elapsed_s=self._elapsed_s(),
            edges=max(floor.edges, corpus.coverage.edge_count),
            coverage=floor.coverage or self._server.reach(corpus.coverage.edges),
            states=max(floor.states, corpus.machine.state_count),
            transitions=max(floor.transitions, corpus.machine.transition_count),
            corpus=self._entry_count,
            findings=len(self._findings),
            # An earlier run's reruns count too: its corpus is only loaded, not rerun.
            stability=min(earlier.stability, corpus.coverage.stability),
            executor=self._executor.name,
            last_find_s=self._last_find_s,
            last_edge_s=self._last_edge_s,
            phase=self._phase,
            mutants=earlier.mutants + self._counters.mutants,
            invalid=earlier.invalid + self._counters.invalid,
            loaded=self._loaded,
            to_load=len(self._plan.entries),
            fuzzing_execs=self._fuzzing_execs,
        )
        self._findings.emit_hit_counts()
        if self._parts.filter:
            self._counters.filtered(self._parts.filter.take_counts())
        self._link.emit(
            Progress(
                status,
                transitions=corpus.machine.take_changes(),
                counts=self._counters.take(),
                replies=corpus.take_new_replies(),
                saved=self._checkpointer.take(everything=last),
            )
        )
