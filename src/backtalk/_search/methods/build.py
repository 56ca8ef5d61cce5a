"""Building the scheduler, mutator and filter that the search settings ask for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.roles import (
    Adaptive,
    Choice,
    ComparisonLearner,
    Filter,
    Mutator,
    Persistent,
    Scheduler,
)
from backtalk._model.settings.search import (
    FilterModel,
    Keep,
    MutatorKind,
    Search,
    SeedSelector,
    StateSelector,
)
from backtalk._search.methods.aflnet import selectors as aflnet
from backtalk._search.methods.aflnet.mutator import RegionMutator
from backtalk._search.methods.legion.scheduler import TreeScheduler
from backtalk._search.methods.satfuzz.filter.filter import LearnedFilter
from backtalk._search.methods.satfuzz.filter.words_model import WordsModel
from backtalk._search.methods.satfuzz.priorities import Priorities, PriorityStates
from backtalk._search.methods.satfuzz.sequences import SequencePool
from backtalk._search.methods.spfuzz.mutator import SpfuzzMutator
from backtalk._search.methods.spfuzz.scheduler import CorrectSequences, SpfuzzScheduler, Weights
from backtalk._search.methods.stateless import BlobMutator, QueueScheduler
from backtalk._search.mutate.clients import ClientsMutator
from backtalk._search.mutate.cmplog import ComparingMutator
from backtalk._search.mutate.default import CaseMutator
from backtalk._search.mutate.material import Tokens
from backtalk._search.mutate.payloads.mutator import PayloadMutator
from backtalk._search.mutate.payloads.placed import Payloads
from backtalk._search.mutate.tables import TableMutator
from backtalk._search.schedule.boundaries import BoundaryRounds
from backtalk._search.schedule.clients import ClientRounds
from backtalk._search.schedule.frontier import FrontierFirst
from backtalk._search.schedule.states import SeedPool, StatePolicy, StateScheduler, every_visit

_POOLS: dict[SeedSelector, Callable[[], SeedPool]] = {
    SeedSelector.RANDOM: aflnet.RandomPool,
    SeedSelector.ROUND_ROBIN: SeedPool,
    SeedSelector.FAVOR: aflnet.FavorPool,
}


def state_scheduler(search: Search, protocol: Protocol) -> StateScheduler:
    priorities = Priorities(protocol, search.priorities)
    policies: dict[StateSelector, StatePolicy] = {
        StateSelector.RANDOM: aflnet.RandomStates(),
        StateSelector.ROUND_ROBIN: aflnet.RoundRobinStates(),
        StateSelector.FAVOR: aflnet.FavorStates(),
        StateSelector.HIGH_PRIORITY: PriorityStates(priorities.is_high),
        StateSelector.LOW_PRIORITY: PriorityStates(priorities.is_low),
    }
    return StateScheduler(
        policies[search.state_selector],
        _POOLS.get(search.seed_selector, lambda: SequencePool(priorities, search.seed_selector)),
        aflnet.first_visit if search.mutator is MutatorKind.AFLNET else every_visit,
        priorities.add,
    )


def spfuzz_parts(
    protocol: Protocol, dictionary: Sequence[bytes], content_only: bool = False
) -> tuple[Scheduler, Mutator]:
    weights = Weights(protocol, content_only)
    sequences = CorrectSequences(protocol, weights.description)
    tokens = tuple(dict.fromkeys((*dictionary, *protocol.tokens)))
    return SpfuzzScheduler(weights, sequences), SpfuzzMutator(weights, sequences, tokens)


@dataclass(frozen=True, kw_only=True)
class Parts:
    scheduler: Scheduler
    mutator: Mutator
    keep: Keep = Keep.TRANSITIONS
    filter: Filter | None = None
    comparison_learner: ComparisonLearner | None = None
    adaptive: Sequence[Adaptive] = ()
    first_turns: bool = True
    """Each of the user's seeds gets a round before the scheduler is asked."""
    planned_round: Callable[[], Choice | None] = lambda: None
    """One that is due, and does not wait for those first turns to end."""
    persistent: Mapping[str, Persistent] = field(default_factory=dict)
    """The parts to save, by the name that campaigns store them under. Never reuse such a name."""


def build_parts(search: Search, protocol: Protocol, dictionary: Sequence[bytes]) -> Parts:
    scheduler: Scheduler
    mutator: Mutator
    compared, payloads = Tokens(), Payloads(protocol.is_text)
    if search.uses_descriptions:
        name = "spfuzz"
        content_only = search.mutator is MutatorKind.SPFUZZ_CONTENT
        scheduler, mutator = spfuzz_parts(protocol, dictionary, content_only)
    elif search.mutator is MutatorKind.BLOB:
        name, scheduler, mutator = "queue", QueueScheduler(), BlobMutator(protocol, dictionary)
    else:
        name = "tree" if search.uses_tree else "states"
        scheduler = TreeScheduler(search) if search.uses_tree else state_scheduler(search, protocol)
        if search.mutator is MutatorKind.AFLNET:
            mutator = RegionMutator(protocol, dictionary)
        else:
            mutator = CaseMutator(protocol, dictionary, compared)
    named: dict[str, object] = {name: scheduler, f"{search.mutator} mutator": mutator}
    if search.mutator is MutatorKind.BACKTALK:
        mutator = named["payloads"] = PayloadMutator(mutator, payloads, dictionary, compared)
    filter = _filter(search, protocol) if search.filter else None
    comparison_learner: ComparisonLearner | None = None
    if search.comparisons:
        comparing = named["comparisons"] = ComparingMutator(mutator, protocol, compared, payloads)
        mutator = comparison_learner = comparing
        if protocol.is_text:
            mutator = comparison_learner = TableMutator(comparing, protocol)
    if search.adds_clients:
        mutator = named["clients"] = ClientsMutator(mutator, protocol)
    if search.frontier:
        scheduler = named["frontier"] = FrontierFirst(scheduler)
    if search.adds_clients:
        scheduler = named["clients' rounds"] = ClientRounds(scheduler)
    boundaries = None
    if search.tries_boundaries:
        scheduler = boundaries = BoundaryRounds(scheduler, protocol, dictionary)
    named["boundaries"] = boundaries
    is_papers = search.filter_model is FilterModel.CHANGES
    named[f"filter of size {search.hidden_size}" if is_papers else "filter of words"] = filter
    return Parts(
        scheduler=scheduler,
        mutator=mutator,
        keep=search.keep,
        filter=filter,
        comparison_learner=comparison_learner,
        adaptive=[e for e in named.values() if search.adaptive and isinstance(e, Adaptive)],
        first_turns=search.frontier,
        planned_round=boundaries.next_due if boundaries else lambda: None,
        persistent={name: part for name, part in named.items() if isinstance(part, Persistent)},
    )


def _filter(search: Search, protocol: Protocol) -> Filter:
    if search.filter_model is FilterModel.WORDS:
        return LearnedFilter(WordsModel(protocol))
    try:
        from backtalk._search.methods.satfuzz.filter.changes_model import ChangesModel
    except ImportError as error:
        raise SetupError(
            f"The filter cannot be loaded: {error}.", "Install backtalk again, or give --no-filter."
        ) from None
    return LearnedFilter(ChangesModel(search.hidden_size))
