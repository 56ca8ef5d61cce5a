"""Deciding which of a capture's services is the user's."""

from collections.abc import Sequence

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Transport
from backtalk._seeds.pcap.services import Service
from backtalk._seeds.wanted import Wanted

_MOST_LISTED = 8
# Names, addresses, the time and discovery: any machine's capture has some.
_BACKGROUND_UDP_PORTS = frozenset({53, 67, 123, 137, 138, 546, 547, 1900, 3702, 5353, 5355})


def chosen(services: Sequence[Service], wanted: Wanted, name: str) -> list[Service]:
    """Empty if there is plainly none of this protocol."""
    if protocol := wanted.protocol:
        fitting = [
            each
            for each in services
            if each.is_wanted_protocol or (each.port in protocol.usual_ports and not each.protocol)
        ]
        if fitting:
            return fitting
        if protocol.usual_ports:
            services = [each for each in services if not each.protocol]
    foreground = [each for each in services if not _is_background(each)]
    candidates = foreground if protocol and protocol.usual_ports else foreground or list(services)
    if _port_count(candidates) > 1 and not wanted.port:
        live_port = wanted.live_port()
        candidates = [each for each in services if each.port == live_port] or candidates
    candidates = [each for each in candidates if each.has_answered] or candidates
    if _port_count(candidates) <= 1:
        return candidates
    recognised = [each for each in candidates if each.protocol]
    if not protocol and len({each.protocol for each in recognised}) == 1:
        return recognised
    raise SetupError(
        f"{name} holds several services: {listed(candidates)}.",
        "Give --port the port that your server had in the capture"
        + (
            ". To fuzz it on another, run `backtalk import` first." if protocol else ", or give -p."
        ),
    )


def _port_count(services: Sequence[Service]) -> int:
    return len({each.port for each in services})


def _is_background(service: Service) -> bool:
    return service.transport is Transport.UDP and service.port in _BACKGROUND_UDP_PORTS


def listed(services: Sequence[Service]) -> str:
    more = len(services) - _MOST_LISTED
    return ", ".join(map(str, services[:_MOST_LISTED])) + f" and {more:,} more" * (more > 0)
