"""The fuzzing loop: choose, mutate, run, and keep what is new."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from time import monotonic

from backtalk._campaign.calibrate import calibrate, login_notices
from backtalk._campaign.checkpoint import Checkpointer
from backtalk._campaign.corpus import Corpus
from backtalk._campaign.jobs.job import Link
from backtalk._campaign.peers import peers_of
from backtalk._campaign.random_streams import Streams
from backtalk._campaign.rounds import Meter, Mutant, Rounds, mutants_of
from backtalk._campaign.supervisor import CannotRecover, Supervisor
from backtalk._campaign.trim import Trimmer
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Finding, Notice, Progress, Status
from backtalk._model.outcome import Features, Outcome, Verdict
from backtalk._model.protocol import Protocol
from backtalk._model.roles import PROBE, Choice, Seed
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import ExecutorKind, Limits
from backtalk._model.worker_messages import WorkerRole
from backtalk._search.feedback.statistics import SearchCounters, is_valid
from backtalk._search.methods.build import Parts, build_parts
from backtalk._target.health_probe import Replies
from backtalk._target.interface import Server
from backtalk._target.server.shared_memory import SharedMemory, logged_comparisons

# Hit counts and transitions are found all the time, and mostly lead nowhere.
_GAIN_WITHOUT_NEW_EDGES = 0.03
_FIRST_TURNS_S = 30.0
_STABILITY_RERUNS = 2
_SEEDS_FOR_EACH_STREAM = 4
_REPORT_EVERY_S = 0.25


@dataclass(frozen=True, kw_only=True)
class FuzzJob:
    entries: list[Entry]
    """The user's seeds, and whatever an earlier run kept."""
    dictionary: tuple[bytes, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    earlier: Status = field(default_factory=Status)
    limits: Limits
    random_seed: int
    search: Search = field(default_factory=Search)
    saved: Mapping[str, bytes] = field(default_factory=dict)
    """The parts' state, from an earlier run."""
    build: Callable[[Search, Protocol, Sequence[bytes]], Parts] = build_parts
    round_s: float = 2.0
    """A seed that makes the server slow must not hold up the others for longer."""
    place: WorkerRole | None = None
    """None for a campaign's only worker."""

    def run(self, server: Server, link: Link) -> None:
        memory = server.process.memory if server.process else None
        _Campaign(self, server, link, memory).run()


class _Finished(Exception):
    pass


class _Campaign:
    def __init__(
        self, job: FuzzJob, server: Server, link: Link, memory: SharedMemory | None
    ) -> None:
        self._job = job
        self._memory = memory
        self._protocol = server.protocol
        self._started = self._next_report = monotonic()
        self._execs = self._fuzzing_execs = self._loaded = 0
        self._must_stop = False
        self._last_find_s = job.earlier.last_find_s
        self._entry_count = len(job.entries)
        self._phase = "loading"
        # A resumed campaign must not repeat the mutations of its first run.
        self._rng = Random(f"{job.random_seed}/{job.earlier.execs}")
        # A server that backtalk did not start shows nothing of what it compares.
        search = job.search if memory else replace(job.search, comparisons=False)
        self._parts = job.build(search, server.protocol, job.dictionary)
        by_clock = job.limits.execs is None and job.round_s < math.inf
        self._meter = Meter(by_clock)
        stream_seeds = job.place.stream_seeds if job.place else (job.random_seed, job.earlier.execs)
        self._streams = Streams(*stream_seeds, by_clock)
        self._has_streams = "fix_randomness" in server.determinism_settings
        self._first_features: list[tuple[Case, Features]] = []
        """What some of the seeds covered with the first stream."""
        server.random_key = self._streams.first_key
        self._rounds = Rounds(by_cost=search.long_rounds)
        self._corpus = Corpus(self._parts)
        self._link = link = peers_of(link, job.entries, job.place, self._corpus)
        self._next_id = self._link.first_id
        self._counters = SearchCounters(self._corpus.machine)
        self._checkpointer = Checkpointer(self._parts.persistent)

        given = [entry for entry in job.entries if entry.parent is None]
        calibrated = calibrate(server, given, link.emit)
        self._initial = calibrated.seeds
        self._trimmer = Trimmer([e.case for e in given], self._protocol.margins, self._execute)
        for entry in set(self._initial) - set(given):
            link.emit(entry)
        self._supervisor = Supervisor(server, calibrated, job.findings, link.emit, self._elapsed_s)
        self._findings = self._supervisor.findings
        self._link.begin(self._findings)
        self._enough_findings = job.limits.findings or math.inf
        self._deadline = math.inf

    def run(self) -> None:
        is_cut_short = False
        try:
            self._report()
            self._supervisor.begin()
            self._load()
            self._fuzz()
        except (_Finished, CannotRecover) as reason:
            is_cut_short = isinstance(reason, CannotRecover)
        finally:
            self._report(last=True)
        self._link.finish()
        if is_cut_short and not self._findings.any_stands:
            raise SetupError(
                "The server stopped serving, so the campaign ended early.",
                "Bring the server back, then go on with --resume.",
            )

    def _load(self) -> None:
        """Coverage is measured anew, not stored, so a campaign can go on with a rebuilt server."""
        kept = [entry for entry in self._job.entries if entry.parent is not None]
        played = []
        for seed in self._initial:
            played.append((seed, self._admit(seed, _STABILITY_RERUNS * (not kept))))
            self._loaded += 1
        self._supervisor.report_sampled_faults()
        for notice in login_notices(self._protocol, played):
            self._link.emit(notice)
        well = [
            (seed.case, run.features) for seed, run in played if run.steps_run == len(seed.case)
        ]
        self._first_features = well[:: len(well) // _SEEDS_FOR_EACH_STREAM + 1]
        # Stream by stream, as each change is a restart.
        first_ids = {entry.random_key: entry.id for entry in reversed(kept)}
        for entry in sorted(kept, key=lambda entry: first_ids[entry.random_key]):
            self._supervisor.use_random_key(entry.random_key)
            self._admit(entry, reruns=0)
            self._loaded += 1
        self._supervisor.use_random_key(self._streams.key)
        self._checkpointer.restore(self._job.saved, self._link.emit)
        self._phase = "fuzzing"
        self._deadline = monotonic() + (self._job.limits.seconds or math.inf)
        if not self._corpus.seeds:
            text = "The server fails even on an empty conversation, so there is nothing to mutate."
            self._link.emit(Notice(text, warning=True))
            raise _Finished

    def _admit(self, entry: Entry, reruns: int) -> Outcome:
        # What leads up to a fault is still a good place to start from.
        while True:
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

    def _fuzz(self) -> None:
        initial = [seed for seed in self._corpus.seeds if seed.initial and self._parts.first_turns]
        for seed in initial:
            self._round(
                self._any_position(seed), min(self._job.round_s, _FIRST_TURNS_S / len(initial))
            )
        while True:
            self._keep_to_limits()
            self._corpus.favourites.refresh()
            self._round(self._parts.scheduler.choose(self._rng), self._job.round_s)

    def _any_position(self, seed: Seed) -> Choice:
        return Choice(seed, self._rng.randrange(max(1, len(seed.replies) - seed.is_final)))

    def _move_stream_on(self) -> None:
        """Hit counts that follow the random bytes would else be news with each stream."""
        with self._streams.moving_on(self._fuzzing_execs):
            self._supervisor.use_random_key(self._streams.key)
            for case, features in self._first_features:
                if (outcome := self._execute(case, 0)).verdict is Verdict.OK:
                    self._corpus.coverage.ignore_counts(features, outcome.features)

    def _round(self, choice: Choice, seconds: float) -> None:
        if self._has_streams and self._streams.is_due(self._fuzzing_execs):
            self._move_stream_on()
        deadline = monotonic() + seconds
        self._counters.selected(choice.state)
        count, began = self._rounds.begin(choice.start), self._meter.read()
        for mutant in mutants_of(self._parts, choice, count, self._rng, self._counters):
            new = self._try(mutant, choice)
            cost = self._meter.read() - began
            gain = self._consider(mutant, choice, new) if new else 0
            for part in self._parts.adaptive:
                part.credit(choice, mutant.mutation, gain, self._rounds.bounded(cost))
            if not self._rounds.goes_on_after(cost) or monotonic() > deadline:
                break
            began = self._meter.read()
        self._take_in_others_cases()

    def _take_in_others_cases(self) -> None:
        for entry, outcome in self._link.arrivals(self._report_when_due):
            if outcome:
                self._corpus.add(entry, outcome, None)
            else:
                self._supervisor.use_random_key(entry.random_key)
                self._admit(entry, reruns=0)
        self._supervisor.use_random_key(self._streams.key)

    def _try(self, mutant: Mutant, choice: Choice) -> Outcome | None:
        """The outcome, if it looks new."""
        case, expected = mutant.case, choice.seed.replies[: choice.start + 1]
        if mutant.mutation == PROBE and self._memory and self._parts.comparison_learner:
            with logged_comparisons(self._memory) as comparisons:
                outcome = self._execute(case, choice.start, expected)
            self._parts.comparison_learner.study(choice, case, comparisons, self._rng)
        else:
            outcome = self._execute(case, choice.start, expected)
        if outcome.verdict is Verdict.COULD_NOT_RUN:
            return None
        valid = is_valid(self._protocol, choice, case, outcome)
        new = outcome.verdict is Verdict.OK and self._corpus.looks_new(outcome)
        self._counters.ran(mutant.mutation, outcome, valid)
        self._parts.scheduler.update(choice, outcome)
        if self._parts.filter:
            self._parts.filter.learn(choice, case, outcome, valid=valid, new=new)
        return outcome if new else None

    def _consider(self, mutant: Mutant, choice: Choice, outcome: Outcome) -> float:
        """Keep the case if a rerun confirms it, and return the gain."""
        case = mutant.case[: outcome.steps_run]
        rerun = self._execute(case, choice.start)
        if not (self._may_learn(rerun) and self._corpus.confirms(outcome, rerun)):
            return 0
        if self._job.search.trim:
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
        self._counters.found(choice.state, mutant.mutation)
        seed = self._corpus.add(entry, rerun, choice)
        self._measure_stability(seed, choice.start, rerun, _STABILITY_RERUNS)
        return 1 if seed.has_new_edges or not rerun.features else _GAIN_WITHOUT_NEW_EDGES

    def _free_steps(self, prefix: int) -> int:
        """How much of a prefix is not played again for each case."""
        return prefix if self._supervisor.executor.name == ExecutorKind.SNAPSHOT else 0

    def _may_learn(self, outcome: Outcome) -> bool:
        return self._supervisor.may_learn(self._corpus.machine.has_new_state(outcome))

    def _measure_stability(self, seed: Seed, prefix: int, first: Outcome, reruns: int) -> None:
        for _ in range(reruns if first.features else 0):
            rerun = self._execute(seed.case, prefix, seed.replies)
            if rerun.verdict is Verdict.OK:
                self._corpus.coverage.compare(first.features, rerun.features)

    def _execute(self, case: Case, prefix: int, expected: Replies = ()) -> Outcome:
        self._supervisor.triage(self._report_when_due)
        self._keep_to_limits()
        outcome = self._supervisor.run(case, prefix, expected)
        self._meter.count(case, self._free_steps(prefix), outcome)
        if outcome.verdict is not Verdict.COULD_NOT_RUN:
            self._execs += 1
            self._fuzzing_execs += self._phase == "fuzzing"
        return outcome

    def _report_when_due(self) -> bool:
        """True if the user has asked to stop."""
        if (now := monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_EVERY_S
            self._report()
            self._must_stop = self._link.stop_requested()
        return self._must_stop

    def _keep_to_limits(self) -> None:
        limits = self._job.limits
        if self._report_when_due() or (
            (limits.execs is not None and self._fuzzing_execs >= limits.execs)
            or self._link.is_over
            or monotonic() >= self._deadline
            or self._findings.confirmed_count >= self._enough_findings
        ):
            raise _Finished

    def _elapsed_s(self) -> float:
        return self._job.earlier.elapsed_s + monotonic() - self._started

    def _report(self, last: bool = False) -> None:
        corpus, earlier = self._corpus, self._job.earlier
        # Until the corpus is loaded, the last run's figures are the truer ones.
        floor = earlier if self._phase == "loading" else Status()
        status = Status(
            execs=earlier.execs + self._execs,
            elapsed_s=self._elapsed_s(),
            edges=max(floor.edges, corpus.coverage.edge_count),
            states=max(floor.states, corpus.machine.state_count),
            transitions=max(floor.transitions, corpus.machine.transition_count),
            corpus=self._entry_count,
            findings=len(self._findings),
            # An earlier run's reruns count too: its corpus is only loaded, not rerun.
            stability=min(earlier.stability, corpus.coverage.stability),
            executor=self._supervisor.executor.name,
            last_find_s=self._last_find_s,
            phase=self._phase,
            mutants=earlier.mutants + self._counters.mutants,
            invalid=earlier.invalid + self._counters.invalid,
            loaded=self._loaded,
            to_load=len(self._job.entries),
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
