"""AFLNetLegion: Monte Carlo tree search for the history of replies to fuzz from."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TypeVar

from backtalk._model.outcome import Outcome, State
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.search import MutatorKind, Search, SeedSelector, StateSelector
from backtalk._search.methods.legion.tree import Arm, Node, Prefix, Trace, Tree

# Of more arms than this, only a random stretch is scored, to bound the cost of a selection.
_MAX_SCORED = 256
_RUNS_TO_JUDGE, _MOST_STRAYS = 32, 0.9

AnyArm = TypeVar("AnyArm", bound=Arm)


def uct(arm: Arm, parent_selections: int, exploration: float) -> float:
    if not arm.selections:
        return math.inf
    uncertainty = math.sqrt(2 * math.log(parent_selections) / arm.selections)
    return arm.discoveries / arm.selections + exploration * uncertainty


class TreeScheduler:
    def __init__(self, search: Search, tree: Tree | None = None) -> None:
        self._search = search
        self.tree = tree or Tree()

    def add(self, seed: Seed, origin: Choice | None) -> None:
        """Expansion and propagation."""
        trace = self.tree.extend(seed.replies)
        if seed.initial or not self.tree.root.simulation:
            self.tree.attach(Prefix(seed, 0, self.tree.root))
        if trace.known_ends is not None and not seed.initial:
            # Attach it where it left the known tree, since a mutant may branch off there again.
            node, length = trace.ends[trace.known_ends - 1]
            self.tree.attach(Prefix(seed, length, node, discoveries=1))
        self._attach_to_seedless(seed, trace.ends)
        if origin and _is_discovery(trace, seed, origin):
            arms: list[Arm | None] = [*trace.nodes]
            if isinstance(chosen := origin.target, Prefix):
                arms += [chosen, chosen.node.simulation]
            for arm in filter(None, arms):
                arm.discoveries += 1

    def _attach_to_seedless(self, seed: Seed, ends: Sequence[tuple[Node, int]]) -> None:
        # AFLNet's mutator needs a request to work on; ours can also add to the end.
        ends_closed = seed.is_final or self._search.mutator is MutatorKind.AFLNET
        for node, length in ends:
            if not node.simulation and length < len(seed.replies) - ends_closed:
                self.tree.attach(Prefix(seed, length, node))

    def choose(self, rng: Random) -> Choice:
        """Selection."""
        nodes_by_uct = self._search.state_selector is StateSelector.TREE_UCT
        self.tree.root.selections += 1
        arm = self._select(self.tree.root.arms(), self.tree.root, nodes_by_uct, rng)
        while isinstance(arm, Node):
            arm = self._select(arm.arms(), arm, nodes_by_uct, rng)
        seeds_by_uct = self._search.seed_selector is SeedSelector.UCT
        prefix = self._select(arm.prefixes, arm, seeds_by_uct, rng)
        to_the_end = self._search.mutate_rest or prefix.node is self.tree.root
        return Choice(
            prefix.seed, prefix.length, prefix, len(prefix.seed.case) if to_the_end else None
        )

    def _select(self, arms: Sequence[AnyArm], parent: Arm, by_uct: bool, rng: Random) -> AnyArm:
        if by_uct and len(arms) > 1:
            if len(arms) > _MAX_SCORED:
                first = rng.randrange(len(arms))
                arms = [arms[first - offset] for offset in range(_MAX_SCORED)]
            scores = [uct(each, parent.selections, self._search.exploration) for each in arms]
            best = max(scores)
            arms = [each for each, score in zip(arms, scores, strict=True) if score == best]
        arm = rng.choice(arms)
        arm.selections += 1
        return arm

    def update(self, choice: Choice, outcome: Outcome) -> None:
        """Move a seed that no longer leads to its node to where it does lead."""
        prefix = choice.target
        if not isinstance(prefix, Prefix) or prefix.node is self.tree.root:
            return
        replies = tuple(each.states for each in outcome.exchanges[: choice.start + 1])
        strayed = _strays(replies, choice)
        prefix.runs += 1
        prefix.strays += strayed
        if prefix.runs < _RUNS_TO_JUDGE:
            return
        if strayed and prefix.strays > _MOST_STRAYS * prefix.runs:
            self.tree.detach(prefix)
            if len(replies) > choice.start:
                seed = replace(prefix.seed, replies=replies + prefix.seed.replies[len(replies) :])
                self._attach_to_seedless(seed, self.tree.extend(replies).ends[-1:])
        prefix.runs = prefix.strays = 0

    def save(self) -> bytes:
        return json.dumps(list(self.tree.rows()), separators=(",", ":")).encode()

    def restore(self, data: bytes) -> None:
        self.tree.restore(json.loads(data))


def _strays(replies: tuple[tuple[State, ...], ...], choice: Choice) -> bool:
    """Whether the prefix, which no mutation touches, got other replies than before."""
    return replies[: choice.start + 1] != choice.seed.replies[: choice.start + 1]


def _is_discovery(trace: Trace, seed: Seed, origin: Choice) -> bool:
    """A sequence that is new because the server's replies vary is not the choice's doing."""
    return trace.known_ends is not None and not _strays(seed.replies, origin)
