"""Making a finding's standalone reproducer, and trying it before it is handed out."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backtalk._campaign.findings.faults import FAULTS, describe_all, is_same_fault
from backtalk._campaign.findings.reproducer import player
from backtalk._campaign.findings.reproducer.source import Script
from backtalk._model.case import Case, Close, Echo, Length, Message, Open, Reference, Segment, Send
from backtalk._model.connections import replies_of
from backtalk._model.events import Finding, Kind, Reproducer
from backtalk._model.outcome import Exchange, Outcome, State
from backtalk._protocols.echoes import learn
from backtalk._target.client.connection import Address
from backtalk._target.interface import Server
from backtalk._target.server.failures import Failures

# Each value of unknown size multiplies the ways in which a match may be tried.
_MOST_BYTES_TO_ALIGN = 1 << 14

_ENDING_KINDS = Kind.CRASH, Kind.EXCEPTION, Kind.EXIT
_VISIBLE_KINDS = *_ENDING_KINDS, Kind.HANG, Kind.DEADLOCK, Kind.STATE
_SIGNS: dict[str, str] = {Kind.EXIT: player.DOWN, Kind.STATE: player.BAD_REPLY}
# No sanitizer looks up names here, so a dying server is soon gone.
_TIME_TO_DIE_S = 0.3
_HEADER_BYTES = 4
_UNTRIED = "It has not been tried."
_COMPRESSED = "The fault shows only in a compressed reply, which a plain client cannot read."
_FAILED = (
    "A plain client did not bring the fault about. It may take encryption, a value that is"
    " computed from a live one, or exact timing."
)


def with_echoes_only(case: Case, runs: Sequence[Sequence[Exchange]]) -> Case:
    """`runs` are the exchanges of this case on fresh servers. The first gives the values."""
    first, *others = runs
    steps = tuple(
        step.with_message(_as_sent(step.message, exchange.sent)) if type(step) is Send else step
        for step, exchange in zip(case, first[1:], strict=False)
    )
    recorded, *live = ([b"".join(replies_of(each)) for each in run] for run in (first, *others))
    return learn(steps, recorded, live).case


def _as_sent(message: Message, sent: bytes) -> Message:
    values = _values(message.segments, sent) if len(sent) <= _MOST_BYTES_TO_ALIGN else None
    if values is None:
        return Message.of(sent)
    segments: list[Segment] = []
    for segment, value in zip(message.segments, values, strict=True):
        if type(segment) is Echo:
            segments.append(replace(segment, default=value))
        else:
            segments.append(value if type(segment) is Reference else segment)
    live = Message.of(*segments)
    return live if live.with_defaults() == sent else Message.of(sent)


def _values(segments: Sequence[Segment], sent: bytes) -> Sequence[bytes] | None:
    """The bytes that each segment became. A value keeps its size if that fits, as most do."""
    for is_loose in (False, True):
        pattern = b"".join(b"(%b)" % _pattern(each, is_loose) for each in segments)
        unknown = sum(type(each) in (Reference, Echo) for each in segments)
        if (not is_loose or unknown <= 4) and (match := re.fullmatch(pattern, sent, re.S)):
            return match.groups()
    return None


def _pattern(segment: Segment, is_loose: bool) -> bytes:
    match segment:
        case bytes():
            return re.escape(segment)
        case Open() | Close():
            return b""
        case Length(form=form, width=width):
            return b".{%d}" % width if form in ("big", "little") else b".{%d,20}?" % min(width, 20)
        case Reference(default=default) | Echo(default=default):
            return b".{0,1024}?" if is_loose else b".{%d}" % len(default)


def reproducer_of(
    server: Server, finding: Finding, runs: Sequence[Sequence[Exchange]]
) -> Reproducer:
    """`runs` are the exchanges of the finding's case on fresh servers."""
    if obstacle := _obstacle(server, finding, runs[0]):
        return Reproducer(remark=obstacle)
    script = Script(server.protocol, with_echoes_only(finding.case, runs), runs[0])
    state, bad_reply = _bad_state(server, finding, runs[0][-1]), b""
    if state and not server.protocol.compresses_replies:
        script.fail_on_reply(bad_reply := _start_of(runs[0][-1].received, state, finding))
    elif state:
        if not (bad_reply := server.protocol.telltale(_heard_by(script, server), state)):
            return Reproducer(remark=_COMPRESSED if server.target.remote else _FAILED)
        script.fail_on_part(bad_reply)
    sign, address = "", Address(server.protocol.transport)

    def play(at: Address) -> None:
        nonlocal sign, address
        program = _loaded(script, at)
        client, address = program["new_client"](), at
        sign = program["play"](program["conversation"], client, _TIME_TO_DIE_S)

    may_end = finding.kind in _ENDING_KINDS
    if (outcome := server.serve(play, until_rest=may_end)) is None:
        sign = player.BAD_REPLY if bad_reply else player.DOWN if may_end else player.SILENT
        return Reproducer(script.source(finding.title, server.address, sign), _UNTRIED)
    if finding.kind == Kind.HANG and sign == player.ENDLESS:
        return Reproducer(script.source(finding.title, address, sign))
    if not _has_come_about(server, finding, outcome, sign):
        return Reproducer(remark=_FAILED)
    is_unanswered = sign in (player.HUNG_UP, player.SILENT) and script.ends_with_a_reply_due
    if not (is_unanswered or sign in (player.DOWN, player.BAD_REPLY)):
        return Reproducer(remark="The server goes on answering, so a client cannot see the fault.")
    return Reproducer(script.source(finding.title, address, sign))


def _loaded(script: Script, address: Address) -> dict[str, Any]:
    """The very text that is handed out, so that nothing else is what has been tried."""
    program: dict[str, Any] = {"__name__": player.__name__}
    exec(script.source("", address, player.DOWN), program)
    return program


def _heard_by(script: Script, server: Server) -> bytes:
    """All that a fresh server sends to the script."""
    replies: list[bytes] = []

    def play(at: Address) -> None:
        program = _loaded(script, at)
        client = program["new_client"]()
        try:
            program["conversation"](client)
        finally:
            replies[:] = client.replies
            for each in client.clients:
                each.close()

    server.serve(play, until_rest=False)
    return b"".join(replies)


def _bad_state(server: Server, finding: Finding, last: Exchange) -> State:
    """The state of the last reply that shows the fault, if one does."""
    failures = server.protocol.failure_states if finding.kind == Kind.EXCEPTION else ()
    shown = (
        e for e in last.states if e in failures or finding.title.startswith(f"state {e} after ")
    )
    return next(shown, "")


def _start_of(reply: bytes, state: State, finding: Finding) -> bytes:
    """What follows a code may change from run to run."""
    before, code, _ = reply.partition(state.encode())
    if code and finding.kind != Kind.EXCEPTION:
        return before + code
    # A length in a binary header may pass for a line's end.
    header = b"" if reply[:1].isascii() else reply[:_HEADER_BYTES]
    return max(reply.partition(b"\n")[0].rstrip(), header, key=len)


def _has_come_about(server: Server, finding: Finding, outcome: Outcome, sign: str) -> bool:
    if finding.kind not in (Kind.CRASH, Kind.EXCEPTION):
        return sign == _SIGNS.get(finding.kind, player.SILENT)
    # Which status it was does not matter to an exception that has ended the server.
    outcome = replace(outcome, exchanges=[*finding.exchanges], exit_status=sign == player.DOWN)
    outcome = Failures(server.target).judge(outcome)
    faults = describe_all(outcome, ()) if outcome.verdict in FAULTS else []
    return any(is_same_fault(each, finding) for each in faults)


def _obstacle(server: Server, finding: Finding, exchanges: Sequence[Exchange]) -> str:
    protocol = server.protocol
    said = {(each.label, state) for each in exchanges for state in each.states}
    if finding.kind not in _VISIBLE_KINDS:
        return "A client cannot see a fault of this kind."
    if obstacle := protocol.replay_obstacle(exchanges):
        return obstacle
    # Exchanges hold the plain text, and only a trial would show whether that is what was sent.
    may_encrypt = server.target.remote and protocol.encrypts
    if may_encrypt or protocol.is_in_tls or not said.isdisjoint(protocol.tls_upgrades):
        return "The conversation is encrypted."
    if server.determinism_settings.intersection(finding.needs):
        return "The fault needs the randomness or the clock that backtalk gives the server."
    return ""
