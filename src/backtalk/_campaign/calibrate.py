"""Playing some seeds before a campaign, and telling from the replies what is set up wrongly."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from backtalk._campaign.findings.faults import FAULTS
from backtalk._campaign.login_advice import advice_for
from backtalk._campaign.one_way import seems_one_way
from backtalk._model.case import Case
from backtalk._model.connections import half_closed
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import (
    CONNECTION_LABELS,
    GREETING_LABEL,
    SKIPPED_LABEL,
    TRANSFER_LABEL,
    Exchange,
    Outcome,
    State,
    Verdict,
)
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.detect import recognise
from backtalk._protocols.registry import DESCRIBED
from backtalk._protocols.tls_client.names import ALERT, CLIENT_HELLO, NOT_TLS
from backtalk._target.interface import Server

_QUOTED_BYTES, _HEX_BYTES = 80, 12
_NAMED_SEEDS = 3
# Where the protocol names no login, a refusal is taken for one only this early in a seed.
_OPENING_STEPS = 4
_OF_A_LOGIN = re.compile(
    rb"auth|\blog(ged)?[ -]?[io]n|sign[ -]?[io]n|\b(user(name)?|pass(w(or)?d)?)\b|credential", re.I
)
_SHOWN_ALERT = re.compile(rb"\(TLS (alert \w+)\)")
_HANDSHAKE_FIX = (
    "Have it allow TLS 1.2 or 1.3 with AES-GCM and an X25519, X448, P-256, P-384 or P-521 key"
    " exchange, for the name localhost."
)
_WRONG_VERSION = "alert protocol_version"
_CERTIFICATE_FIX = "Have it accept clients that have no certificate."

_SAMPLE_SIZE = 4


def shown(data: bytes) -> str:
    line = data.strip().split(b"\n")[0].strip()[:_QUOTED_BYTES]
    if not data:
        return "nothing"
    if line and line.isascii() and line.decode().isprintable():
        return f"`{line.decode()}`"
    more = " ..." if len(data) > _HEX_BYTES else ""
    return f"`{data[:_HEX_BYTES].hex(' ')}{more}`"


def answers(outcomes: Sequence[Outcome]) -> list[State]:
    """The replies to requests, without the greetings."""
    return [state for each in outcomes for step in each.exchanges[1:] for state in step.states]


def accepted(protocol: Protocol, outcomes: Sequence[Outcome]) -> int:
    return sum(map(protocol.accepts, answers(outcomes)))


def no_replies(server: Server, first: Outcome) -> SetupError:
    """Why a server that has started answers no seed."""
    if first.verdict is Verdict.COULD_NOT_RUN:
        return SetupError(
            f"No seed could be played: {first.output.decode()}.",
            "Have the server listen on 127.0.0.1, and give its port with --port.",
        )
    if failure := _failed_handshake(first):
        return SetupError(*failure, first.output)
    said = f"It said {shown(b''.join(exchange.received for exchange in first.exchanges))}."
    hangs_up = first.is_final and not first.steps_run
    symptom = f"gave no {server.protocol.name} reply to any seed"
    fix = "Give -p the protocol that the server speaks, and -i seeds in that protocol."
    if server.protocol.name == DESCRIBED:
        symptom = "gave no whole reply to any seed"
        fix = "Correct [protocol] in backtalk.toml: replies may need a framing of their own."
    elif server.protocol.name == "lines":
        fix = (
            "-p lines needs replies that begin with three digits. For others, give -p raw, or"
            " describe them under [protocol] in backtalk.toml."
        )
    elif server.protocol.name.endswith(".py"):
        symptom = "gave no whole reply to any seed"
        fix = f"See that the seeds are for this server, and correct {server.protocol.name}."
    if hangs_up:
        symptom = "ended the connection at once"
        fix = "Let it serve this client: see its access rules, and its log."
    problem = f"The server on {server.address} {symptom}. {said}"
    if advice := _tls_advice(server.protocol, first):
        fix = advice
    elif not hangs_up and (other := _other_protocol(server, first)):
        problem, fix = f"{problem} {other[0]}", other[1]
    elif sandbox_refusal := server.sandbox_refusal():
        problem, fix = (
            f"{problem} {sandbox_refusal[0]}",
            f"{sandbox_refusal[1]} If that does not help: {fix}",
        )
    return SetupError(problem, f"{fix} {server.other_endpoints()}".strip(), first.output)


def _failed_handshake(outcome: Outcome) -> tuple[str, str] | None:
    """With --tls or after an upgrade, if an alert is the last that the server sent."""
    for step in reversed(outcome.exchanges):
        if found := _SHOWN_ALERT.search(step.received):
            return _handshake_failure(found[1].decode())
        if step.states:
            break
    return None


def _turned_away(outcomes: Sequence[Outcome]) -> tuple[str, str] | None:
    """With `-p tls`, if no seed's first hello gets anything but an alert."""
    hellos = [step for each in outcomes for step in each.exchanges[1:2]]
    states = [state for step in hellos if step.label == CLIENT_HELLO for state in step.states]
    is_refused = states and all(state.startswith("alert ") for state in states)
    return _handshake_failure(states[0]) if is_refused else None


def _handshake_failure(alert: str) -> tuple[str, str]:
    fix = f"{_HANDSHAKE_FIX} {_CERTIFICATE_FIX}"
    problem = f"The TLS handshake failed: the server sent {alert}."
    if alert == _WRONG_VERSION:
        return f"{problem} It lacks each version of TLS that was offered.", _HANDSHAKE_FIX
    return problem, _CERTIFICATE_FIX if alert == "alert certificate_required" else fix


def _tls_advice(protocol: Protocol, outcome: Outcome) -> str:
    said = b"".join(exchange.received for exchange in outcome.exchanges)
    if said.startswith(NOT_TLS):
        return "It does not begin with TLS: leave --tls out. An upgrade needs no option."
    if protocol.is_in_tls and not said:
        return (
            "If its log shows a failed TLS handshake, or it does not begin with TLS, correct that."
            " Or else give -p the protocol that it speaks inside TLS."
        )
    return "That is a TLS alert: give --tls." if said.startswith(bytes([ALERT, 3])) else ""


def _other_protocol(server: Server, outcome: Outcome) -> tuple[str, str] | None:
    greeting, address = outcome.exchanges[0].received, server.address
    if not greeting or server.protocol.recognises_greeting(greeting):
        return None
    names = [each.name for each in recognise([], greeting, address.port, address.transport)]
    flags = " or ".join(f"-p {name}" for name in names)
    return (f"Its greeting is that of {' or '.join(names)}.", f"Give {flags}.") if names else None


def _sandbox_notice(
    protocol: Protocol, refusal: tuple[str, str], outcomes: Sequence[Outcome]
) -> Notice:
    """Only a warning if the server also refused some request."""
    return Notice(" ".join(refusal), warning=accepted(protocol, outcomes) < len(answers(outcomes)))


def refusal_notices(server: Server, outcomes: Sequence[Outcome]) -> list[Notice]:
    """What may keep a server that answers from accepting its seeds' requests."""
    protocol, notices = server.protocol, []
    refused = len(answers(outcomes)) - accepted(protocol, outcomes)
    if sandbox_refusal := server.sandbox_refusal():
        notices.append(_sandbox_notice(protocol, sandbox_refusal, outcomes))
    if failure := next(filter(None, map(_failed_handshake, outcomes)), _turned_away(outcomes)):
        notices.append(Notice(" ".join(failure), warning=True))
    elif refused > accepted(protocol, outcomes):
        other = outcomes[0].exchanges and _other_protocol(server, outcomes[0])
        advice = "See them with `backtalk check`, and give -i seeds that it accepts."
        if other and protocol.server_speaks_first:
            advice = " ".join(other)
        text = "The server refuses most of the seeds' requests, so little of it will be reached."
        notices.append(Notice(f"{text} {advice} {server.other_endpoints()}".strip(), warning=True))
    return notices


def _version_notices(played: Sequence[tuple[Entry, Outcome]]) -> list[Notice]:
    """With `-p tls` or `-p dtls`. If it is so for every seed, calibration has said it."""
    names = [seed.name for seed, outcome in played if _WRONG_VERSION in outcome.path]
    if len(names) in (0, len(played)):
        return []
    listed = ", ".join(names[:_NAMED_SEEDS] + ["..."] * (len(names) > _NAMED_SEEDS))
    text = f"The server lacks the version of TLS in {len(names)} of the {len(played)} seeds"
    return [Notice(f"{text} ({listed}). To fuzz that version too, have the server allow it.")]


def _login_notices(protocol: Protocol, played: Sequence[tuple[Entry, Outcome]]) -> list[Notice]:
    refusals = [
        (seed, refusal, advice_for(protocol, outcome))
        for seed, outcome in played
        if (refusal := _refused_login(protocol, len(seed.case), outcome))
    ]
    # With none of its own, a seed shows nothing of what lies beyond the login.
    trying = [
        outcome
        for _, outcome in played
        if not protocol.login_labels or protocol.login_labels & {e.label for e in outcome.exchanges}
    ]
    is_dire = len(refusals) == len(trying)
    what = "its login" if protocol.login_labels else "what seems to be its login"
    notices = [
        Notice(
            f"Seed {seed.name} is refused at {what}: {_request(refusal)} gets {_reply(refusal)}.",
            warning=True,
        )
        for seed, refusal, _ in refusals[:_NAMED_SEEDS]
    ]
    if refusals:
        text = f"{len(refusals)} of the {len(played)} seeds cannot log in."
        if is_dire:
            text = "No seed gets past the login, so only what comes before it is fuzzed."
        fix = " ".join(dict.fromkeys(advice for _, _, advice in refusals[:_NAMED_SEEDS]))
        notices.append(Notice(f"{text} {fix}", warning=is_dire))
    return notices


def _request(exchange: Exchange) -> str:
    text = shown(exchange.sent)
    return text if exchange.label.lower() in text.lower() else f"{exchange.label} ({text})"


def _reply(exchange: Exchange) -> str:
    text, state = shown(exchange.received), exchange.states[-1]
    return text if state in text else f"{state} ({text})"


def _seems_a_login(step: Exchange) -> bool:
    """By the request's name or the reply's first line. Its headers may offer a login anyway."""
    return bool(_OF_A_LOGIN.search(step.label.encode() + b" " + step.received.partition(b"\n")[0]))


def _refused_login(protocol: Protocol, length: int, outcome: Outcome) -> Exchange | None:
    def is_refused(step: Exchange) -> bool:
        return bool(step.states) and not protocol.accepts(step.states[-1])

    if outcome.verdict is not Verdict.OK or _WRONG_VERSION in outcome.path:
        return None
    no_requests = TRANSFER_LABEL, SKIPPED_LABEL, *CONNECTION_LABELS
    steps = [step for step in outcome.exchanges[1:] if step.label not in no_requests]
    if protocol.login_labels:
        # A client may well be turned down once, or challenged, before it gets in.
        logins = [step for step in steps if step.label in protocol.login_labels]
        last_run = [step for n, step in enumerate(logins) if all(map(is_refused, logins[n:]))]
        return last_run[0] if last_run else None
    for index, step in enumerate(steps[:_OPENING_STEPS]):
        if is_refused(step) and _seems_a_login(step):
            later, unsent = steps[index + 1 :], length - outcome.steps_run
            if any(each.label == step.label and not is_refused(each) for each in later):
                return None  # it was a challenge, or just one request for what is not there
            failed = sum(map(is_refused, later)) + unsent
            return step if failed and 2 * failed >= len(later) + unsent else None
    return None


@dataclass(frozen=True)
class Calibrated:
    seeds: list[Entry]
    """In the spelling that this server takes."""
    played: list[tuple[Case, Outcome]]
    """A sample of them."""
    labels: frozenset[str]
    """Those of well-formed requests."""
    sandbox_refusal: tuple[str, str] | None
    """What the user has been told that the sandbox refused."""
    is_one_way: bool = False
    """It has answered nothing, so `confirm_one_way` must be called once there is an executor."""


def calibrate(server: Server, seeds: list[Entry], notify: Callable[[Notice], None]) -> Calibrated:
    protocol, outcomes = server.protocol, _play_sample(server, seeds)
    if not answers(outcomes) and _answers_after_half_close(server, outcomes, _sample(seeds)):
        notify(Notice("The server answers only after a half-close, so each case ends with one."))
        seeds = [replace(seed, case=half_closed(seed.case)) for seed in seeds]
        outcomes = _play_sample(server, seeds)
    respelt = [replace(seed, case=protocol.respell(seed.case)) for seed in seeds]
    requests = sum(outcome.steps_run for outcome in outcomes)
    if respelt != seeds and accepted(protocol, outcomes) < requests:
        other_outcomes = _play_sample(server, respelt)
        if accepted(protocol, other_outcomes) > accepted(protocol, outcomes):
            notify(Notice("The server accepts more requests that end in LF, so CR is left out."))
            seeds, outcomes = respelt, other_outcomes
    played = list(zip(_sample(seeds), outcomes, strict=True))
    is_one_way = seems_one_way(server, played)
    if not (is_one_way or answers(outcomes) or FAULTS & {each.verdict for each in outcomes}):
        raise no_replies(server, outcomes[0])
    for notice in server.observations(outcomes) + refusal_notices(server, outcomes):
        notify(notice)
    labels = _labels(protocol, seeds)
    return Calibrated(seeds, played, labels, server.sandbox_refusal(), is_one_way)


def _answers_after_half_close(
    server: Server, outcomes: Sequence[Outcome], cases: Sequence[Case]
) -> bool:
    """One seed is tried, as each of its requests is waited for in vain."""
    waiting = [
        case
        for case, outcome in zip(cases, outcomes, strict=True)
        if outcome.verdict is Verdict.OK and not outcome.is_final
    ]
    if server.address.transport is Transport.UDP or not waiting:
        return False
    with server.learning(server.target.timeout_s):
        return bool(answers([server.play(half_closed(min(waiting, key=len)))]))


def seed_notices(
    server: Server, calibrated: Calibrated, played: Sequence[tuple[Entry, Outcome]]
) -> list[Notice]:
    """What shows only once every seed has been played, and not just the calibration's sample."""
    notices = _version_notices(played) + _login_notices(server.protocol, played)
    if (refusal := server.sandbox_refusal()) and refusal != calibrated.sandbox_refusal:
        notices.append(_sandbox_notice(server.protocol, refusal, [run for _, run in played]))
    return notices


def _sample(seeds: list[Entry]) -> list[Case]:
    return [seed.case for seed in seeds[:: -(-len(seeds) // _SAMPLE_SIZE)]]


def _play_sample(server: Server, seeds: list[Entry]) -> list[Outcome]:
    with server.learning(server.target.timeout_s):
        return list(map(server.play, _sample(seeds)))


def _labels(protocol: Protocol, seeds: list[Entry]) -> frozenset[str]:
    cases = [*(seed.case for seed in seeds), protocol.case_of(protocol.sample_requests)]
    labels = {protocol.start().send(step.message)[0] for case in cases for step in case}
    return frozenset({*labels, GREETING_LABEL, TRANSFER_LABEL, *CONNECTION_LABELS})
