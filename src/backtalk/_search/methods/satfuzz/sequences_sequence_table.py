"""SATFuzz's table of optimal test sequences, as XML."""

from collections import defaultdict
from collections.abc import Iterable
from xml.etree import ElementTree

from backtalk._model.outcome import State
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Seed
from backtalk._model.settings.search import Search, SeedSelector
from backtalk._model.text import printable
from backtalk._search.methods.satfuzz.priorities import Priorities
from backtalk._search.methods.satfuzz.sequences import SequencePool, high_share, suffix_of
from backtalk._search.schedule.seed_pools import Candidate
from backtalk._search.schedule.seed_pools_positions import first_visit


def sequence_table_xml(
    seeds: Iterable[Seed], protocol: Protocol, search: Search, server: str
) -> bytes:
    """For each state, its shortest prefix and fittest suffix. Any method's corpus will do."""
    priorities = Priorities(protocol, search.priorities)
    pools: dict[State, SequencePool] = defaultdict(
        lambda: SequencePool(priorities, SeedSelector.FITTEST_SUFFIX)
    )
    for seed in seeds:
        priorities.add(seed)
        for state, positions in first_visit(seed).items():
            pools[state].add(Candidate(seed, positions, found_here=False))
    root = ElementTree.Element(
        "TestFile", server=printable(server), protocol=printable(protocol.name)
    )
    for state, pool in pools.items():
        best = pool.best()[0]
        fields = {
            "StatusCode": printable(state),
            "Priority": "high" if priorities.is_high(state) else "low",
            "GuidingMesNum": best.positions[0],
            "BackMesNum": len(suffix_of(best)),
            "HiPriMesPro": f"{high_share(best, priorities):.3f}",
            "OptimSeqName": f"id:{best.seed.id:06}",
        }
        element = ElementTree.SubElement(root, "State")
        for name, value in fields.items():
            ElementTree.SubElement(element, name).text = str(value)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
