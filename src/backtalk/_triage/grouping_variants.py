"""The unlike cases that a finding keeps. No grouping is perfect, so one may be another bug."""

from collections.abc import Iterable
from dataclasses import replace

from backtalk._model.events import Finding, Kind

_MOST_VARIANTS = 6
# Or the many spellings of one request would leave no room for another stack.
_MOST_WITH_ONE_STACK = 3
_COMPARED_FRAMES = 6

Route = tuple[str, tuple[tuple[str, int], ...]]


def route_of(fault: Finding) -> Route:
    """The name of the last request, and the calls that led to the fault."""
    # A hang is caught at any line of its loop.
    frames = () if fault.kind == Kind.HANG else fault.stack[:_COMPARED_FRAMES]
    label = fault.exchanges[-1].label if fault.exchanges else ""
    return label, tuple((each.name, each.line or each.offset) for each in frames)


def adds_variety(finding: Finding, fault: Finding) -> bool:
    route, known = route_of(fault), list(map(route_of, (finding, *finding.variants)))
    return (
        len(finding.variants) < _MOST_VARIANTS
        and route not in known
        and sum(stack == route[1] for _, stack in known) < _MOST_WITH_ONE_STACK
    )


def with_variants(finding: Finding, faults: Iterable[Finding]) -> Finding:
    for fault in faults:
        if adds_variety(finding, fault):
            finding = replace(finding, variants=(*finding.variants, fault))
    return finding
