"""The cases worth keeping, and all that is known from them."""

from backtalk._model.events import Answered, Entry, requests_of
from backtalk._model.outcome import Outcome, State, Verdict
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.search import Keep
from backtalk._search.feedback.coverage import Coverage, edges_of
from backtalk._search.feedback.favoured import Favourites
from backtalk._search.feedback.state_machine import StateMachine
from backtalk._search.methods.build import Parts

_HEARD_BYTES = 2048


class Corpus:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._unreported: dict[int, Answered] = {}
        self.has_edges = False
        self.coverage = Coverage()
        self.machine = StateMachine()
        self.favourites = Favourites()
        self.seeds: list[Seed] = []

    def looks_new(self, outcome: Outcome) -> bool:
        return self.coverage.has_new(outcome.features) or bool(self._new_transitions(outcome))

    def goes_further(self, outcome: Outcome) -> bool:
        """Whether more is new than a hit count."""
        return bool(
            len(self.coverage.new_edges(outcome.features)) or self._new_transitions(outcome)
        )

    def _new_transitions(self, outcome: Outcome) -> set[tuple[State, State]]:
        """Those that a case is kept for. Without edges, there is nothing else to go by."""
        if self._parts.keep is Keep.EDGES and (outcome.features or self.has_edges):
            return set()
        return self.machine.new_transitions(outcome)

    def confirms(self, first: Outcome, rerun: Outcome, is_partial: bool = False) -> bool:
        """Whether a rerun showed again something that was new in the first run."""
        if rerun.verdict is not Verdict.OK:
            return False
        new_edges = self.coverage.confirms(
            first.features, rerun.features, is_partial, first.has_teardown
        )
        new_transitions = self._new_transitions(first) & self._new_transitions(rerun)
        return new_edges or bool(new_transitions)

    def add(self, entry: Entry, outcome: Outcome, origin: Choice | None) -> Seed:
        replies = tuple(exchange.states for exchange in outcome.exchanges)
        seed = Seed(entry.id, entry.case, replies, outcome.is_final, initial=entry.parent is None)
        seed.new_edges = self.coverage.new_edges(outcome.features).tolist()
        seed.has_new_edges = self.coverage.add(outcome.features)
        self.has_edges |= seed.has_new_edges
        if seed.has_new_edges or seed.initial:
            answered = outcome.exchanges if seed.initial else outcome.exchanges[-1:]
            seed.heard = b"\n".join(each.received[:_HEARD_BYTES] for each in answered)
            seed.labels = [each.label for each in outcome.exchanges]
        self.machine.add(outcome)
        self.favourites.add(seed, edges_of(outcome.features))
        self._parts.scheduler.add(seed, origin)
        self._parts.mutator.add(seed)
        self.seeds.append(seed)
        requests = requests_of(outcome.exchanges)
        self._unreported[seed.id] = Answered(replies, outcome.is_final, requests)
        return seed

    def take_new_replies(self) -> dict[int, Answered]:
        new, self._unreported = self._unreported, {}
        return new
