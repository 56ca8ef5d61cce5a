"""Where in a seed a round can begin."""

from collections.abc import Callable

from backtalk._model.case import Send
from backtalk._model.outcome import START, State
from backtalk._model.roles import Seed

Positions = Callable[[Seed], dict[State, list[int]]]
"""For each state, the lengths of the seed's prefixes that leave the server in it."""


def every_visit(seed: Seed) -> dict[State, list[int]]:
    """For a mutator that can also add to the end."""
    positions: dict[State, list[int]] = {}
    for length, states in enumerate(seed.replies[: len(seed.replies) - seed.is_final]):
        # An unanswered request leaves no state to aim at.
        if states or not length:
            positions.setdefault(states[-1] if states else START, []).append(length)
    return positions


def first_visit(seed: Seed) -> dict[State, list[int]]:
    """AFLNet's M1: it ends at the first visit, is answered throughout, and leaves an M2."""
    positions: dict[State, list[int]] = {}
    for length, states in enumerate(seed.replies[:-1]):
        if states or not length:
            positions.setdefault(states[-1] if states else START, [length])
        elif type(seed.case[length - 1]) is Send:
            break
    return positions
