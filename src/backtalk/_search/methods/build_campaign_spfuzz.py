"""SPFuzz's scheduler and mutator, which draw on one description."""

from collections.abc import Sequence

from backtalk._model.protocol import Protocol
from backtalk._model.roles import Mutator, Scheduler
from backtalk._search.methods.spfuzz.levels import Weights
from backtalk._search.methods.spfuzz.mutator import SpfuzzMutator
from backtalk._search.methods.spfuzz.scheduler import SpfuzzScheduler
from backtalk._search.methods.spfuzz.scheduler_repertoire import Repertoire


def spfuzz_parts(
    protocol: Protocol, dictionary: Sequence[bytes], content_only: bool = False
) -> tuple[Scheduler, Mutator]:
    weights = Weights(protocol, content_only)
    repertoire = Repertoire(protocol, weights.description)
    tokens = tuple(dict.fromkeys((*dictionary, *protocol.tokens)))
    return SpfuzzScheduler(weights, repertoire), SpfuzzMutator(weights, repertoire, tokens)
