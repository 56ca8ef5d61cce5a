"""Settling the protocol and its transport, where the user has not."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from backtalk._campaign.jobs.inspect_server import GreetingJob
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording
from backtalk._model.settings.target import Target, Transport
from backtalk._protocols.detect import recognise
from backtalk._protocols.load import RAW, protocol_of
from backtalk._protocols.registry import BUILTIN_NAMES
from backtalk._workers.process import run_job


def with_protocol(
    target: Target, recordings: Sequence[Recording], notify: Callable[[Notice], None]
) -> Target:
    recorded = {each.transport for each in recordings} - {None}
    transport = target.transport or (recorded.pop() if len(recorded) == 1 else None)
    if target.protocol:
        protocol = protocol_of(target)
        if transport not in protocol.transports:
            transport = (recognise(recordings, among=[protocol]) or [protocol])[0].transport
        return replace(target, transport=transport)

    port = target.remote.port if target.remote else target.port
    candidates, evidence = recognise(recordings, b"", port, transport), "the seeds"
    greeting = b""
    if len(candidates) != 1 or not recordings:
        probe = replace(target, protocol=RAW, transport=transport)
        heard = run_job(probe, GreetingJob(), lambda event: None)
        greeting, port, transport = heard.data, heard.port, transport or heard.transport
        candidates = recognise(recordings, greeting, port, transport)
        evidence = "its greeting" if greeting else f"port {port}"
    if len(candidates) == 1:
        name, transport = candidates[0].name, candidates[0].transport
        over = " over UDP" * (transport is Transport.UDP)
        notify(Notice(f"Taking the protocol for {name}{over}, from {evidence}; -p names another."))
        return replace(target, protocol=name, transport=transport)
    if candidates or not recordings or any(r.boundaries is Boundaries.TYPED for r in recordings):
        raise _unclear(candidates, greeting, port)
    text = "The protocol is unclear: the seeds fit none that backtalk knows. Going on with -p raw."
    notify(Notice(text, warning=not target.specs))
    return replace(target, protocol=RAW, transport=transport)


def _unclear(candidates: Sequence[Protocol], greeting: bytes, port: int | None) -> SetupError:
    heard = f"greets with {greeting[:60]!r}" if greeting else "says nothing unasked"
    names = [each.name for each in candidates]
    return SetupError(
        f"The protocol is unclear. The server{f' on port {port}' if port else ''} {heard}"
        + (f", and that fits {' and '.join(names)}." if names else "."),
        f"Give -p one of: {', '.join(names or BUILTIN_NAMES)}."
        + " For any other protocol, give -p raw and a recording with -i." * (not names),
    )
