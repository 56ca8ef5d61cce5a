"""From the search settings to the parts that the loop runs on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Adaptive, Filter, Mutator, Persistent, Scheduler, Student
from backtalk._model.settings.search import Keep, MutatorKind, Search
from backtalk._search.methods.aflnet import RegionMutator
from backtalk._search.methods.build_building import state_scheduler
from backtalk._search.methods.build_campaign_spfuzz import spfuzz_parts
from backtalk._search.methods.legion.scheduler import TreeScheduler
from backtalk._search.methods.stateless import BlobMutator
from backtalk._search.methods.stateless_queue import QueueScheduler
from backtalk._search.mutate.cmplog import ComparingMutator
from backtalk._search.mutate.default import CaseMutator
from backtalk._search.mutate.material import Tokens
from backtalk._search.schedule.frontier import FrontierFirst


@dataclass(frozen=True, kw_only=True)
class Parts:
    scheduler: Scheduler
    mutator: Mutator
    keep: Keep = Keep.TRANSITIONS
    filter: Filter | None = None
    student: Student | None = None
    adaptive: Sequence[Adaptive] = ()
    first_turns: bool = True
    """Each of the user's seeds gets a round before the scheduler is asked."""
    persistent: Mapping[str, Persistent] = field(default_factory=dict)
    """By the name that their state is stored under, which no other kind of part shares."""


def build_parts(search: Search, protocol: Protocol, dictionary: Sequence[bytes]) -> Parts:
    scheduler: Scheduler
    mutator: Mutator
    compared = Tokens()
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
    filter = _filter(search) if search.filter else None
    student = ComparingMutator(mutator, protocol, compared) if search.comparisons else None
    named["comparisons"] = student
    if search.frontier:
        scheduler = named["frontier"] = FrontierFirst(scheduler)
    named[f"filter of size {search.hidden_size}"] = filter
    return Parts(
        scheduler=scheduler,
        mutator=student or mutator,
        keep=search.keep,
        filter=filter,
        student=student,
        adaptive=[e for e in named.values() if search.adaptive and isinstance(e, Adaptive)],
        first_turns=search.frontier,
        persistent={name: part for name, part in named.items() if isinstance(part, Persistent)},
    )


def _filter(search: Search) -> Filter:
    try:
        from backtalk._search.methods.satfuzz.filter.filter import LearnedFilter
    except ImportError as error:
        raise SetupError(
            f"The filter cannot be loaded: {error}.", "Install backtalk again, or give --no-filter."
        ) from None
    return LearnedFilter(search.hidden_size)
