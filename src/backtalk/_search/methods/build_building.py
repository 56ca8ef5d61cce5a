"""From the search settings to a scheduler."""

from collections.abc import Callable

from backtalk._model.protocol import Protocol
from backtalk._model.settings.search import MutatorKind, Search, SeedSelector, StateSelector
from backtalk._search.methods.satfuzz.priorities import Priorities
from backtalk._search.methods.satfuzz.sequences import SequencePool
from backtalk._search.schedule import states
from backtalk._search.schedule.seed_pools import FavorPool, Pool, RandomPool
from backtalk._search.schedule.seed_pools_positions import every_visit, first_visit

_POOLS: dict[SeedSelector, Callable[[], Pool]] = {
    SeedSelector.RANDOM: RandomPool,
    SeedSelector.ROUND_ROBIN: Pool,
    SeedSelector.FAVOR: FavorPool,
}


def state_scheduler(search: Search, protocol: Protocol) -> states.StateScheduler:
    priorities = Priorities(protocol, search.priorities)
    policies: dict[StateSelector, states.StatePolicy] = {
        StateSelector.RANDOM: states.RandomStates(),
        StateSelector.ROUND_ROBIN: states.RoundRobinStates(),
        StateSelector.FAVOR: states.FavorStates(),
        StateSelector.HIGH_PRIORITY: states.PriorityStates(priorities.is_high),
        StateSelector.LOW_PRIORITY: states.PriorityStates(priorities.is_low),
    }
    return states.StateScheduler(
        policies[search.state_selector],
        _POOLS.get(search.seed_selector, lambda: SequencePool(priorities, search.seed_selector)),
        first_visit if search.mutator is MutatorKind.AFLNET else every_visit,
        priorities.add,
    )
