"""Which mutants with added connections are worth a place in the corpus.

Such a case is slow, and so are its mutants. On a server whose clients share nothing they would
spread through the corpus, as a second greeting is a new transition, and a second login a new hit
count.
"""

from collections.abc import Callable, Iterator, Sequence

from backtalk._campaign.corpus import Corpus
from backtalk._model.case import Case, count_connections
from backtalk._model.connections import each_alone
from backtalk._model.outcome import START, Outcome, Verdict
from backtalk._search.feedback.coverage import edges_of, holds, words_of


class AddedClients:
    def __init__(
        self, corpus: Corpus, seeds: Sequence[Case], run: Callable[[Case], Outcome]
    ) -> None:
        self._corpus = corpus
        self._run = run
        self._most_given = max(map(count_connections, seeds), default=1)

    def are_in(self, case: Case) -> bool:
        """Whether it has more connections than any of the user's seeds."""
        return count_connections(case) > self._most_given

    def add_nothing(self, case: Case, outcome: Outcome) -> bool:
        """Whether an outcome that looks new is so only because there were more clients."""
        return self.are_in(case[: outcome.steps_run]) and not self._reaches_further(outcome)

    def worth_keeping(self, case: Case, outcome: Outcome) -> Iterator[tuple[Case, Outcome]]:
        """Each client that reaches further alone, and then the case if it still does.

        The caller adds each to the corpus before it asks for the next.
        """
        if self.are_in(case):
            for alone in dict.fromkeys(filter(None, reversed(each_alone(case)))):
                run = self._run(alone)
                if run.verdict is Verdict.OK and self._reaches_further(run):
                    yield alone[: run.steps_run], run
                    if not self._reaches_further(outcome):
                        return
        yield case, outcome

    def _reaches_further(self, outcome: Outcome) -> bool:
        features, coverage = outcome.features, self._corpus.coverage
        is_new = holds(coverage.new_edges(features), edges_of(features))
        return (
            # An edge that comes only by chance is never covered, but is soon marked as seen.
            coverage.has_new(words_of(features)[is_new].tobytes())
            or self._corpus.machine.has_new_state(outcome)
            or self._has_new_push(outcome)
        )

    def _has_new_push(self, outcome: Outcome) -> bool:
        """A new transition counts where one client's request made the server send to another."""
        previous, machine = START, self._corpus.machine
        for each in outcome.exchanges:
            for state in each.states:
                if each.pushed and each.sent and not machine.has_transition((previous, state)):
                    return True
                previous = state
        return False
