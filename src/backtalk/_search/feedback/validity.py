"""Which steps of a mutant are new, and whether the server accepted them."""

from backtalk._model.case import Case, Send
from backtalk._model.outcome import Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice


def mutated_steps(choice: Choice, case: Case) -> list[int]:
    """The indexes of the steps that the seed lacks; failing those, the first after the prefix."""
    # By identity, which is quick: mutators pass on the very steps that they leave alone.
    unchanged = set(map(id, choice.seed.case[choice.start :]))
    indexes = range(choice.start, len(case))
    return [index for index in indexes if id(case[index]) not in unchanged] or list(indexes[:1])


def is_valid(protocol: Protocol, choice: Choice, case: Case, outcome: Outcome) -> bool:
    """Every mutated request that was sent got a reply, and no reply refused it."""
    mutated = mutated_steps(choice, case)
    if mutated and mutated[0] >= outcome.steps_run:
        return False
    for index in mutated:
        if index >= outcome.steps_run:
            break
        states = outcome.exchanges[index + 1].states
        if not (all(map(protocol.accepts, states)) if states else type(case[index]) is not Send):
            return False
    return True
