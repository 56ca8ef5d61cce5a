"""Learning from the seeds and the live server: its tokens, and the shapes of unknown replies."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from backtalk._campaign.jobs.inspect_server import RehearsalJob
from backtalk._model.case import Case, Send, Transfer
from backtalk._model.connections import replies_of
from backtalk._model.events import Notice
from backtalk._model.outcome import Ending
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Target, Transport
from backtalk._protocols.custom.from_toml import LEARNED
from backtalk._protocols.custom.length_prefix import infer_prefix
from backtalk._protocols.custom.reply_states import Reply, Run, kind_offset, kind_pattern, study
from backtalk._protocols.echoes import Learned, issuers, learn
from backtalk._protocols.registry import DESCRIBED, RAW, protocol_of
from backtalk._seeds.load import LoadedSeed
from backtalk._workers.process import run_job

_RUNS = 2
_ROUNDS = 3
_STUDIED_SEEDS = 6
_MOST_LISTED = 12
_MOST_ISSUERS = 8


def with_tokens(
    target: Target, seeds: Sequence[LoadedSeed], notify: Callable[[Notice], None]
) -> list[LoadedSeed]:
    """Each value that the client only sent back is made to follow the live server."""
    protocol = protocol_of(target)
    # A client that takes a new socket for each request leaves a token's issue in another seed.
    if protocol.reconnects or (is_unknown(target) and protocol.transport is Transport.UDP):
        seeds = _after_their_issuers(seeds)
    recorded = [_recorded_replies(seed) for seed in seeds]
    results = [learn(seed.case, each) for seed, each in zip(seeds, recorded, strict=True)]
    unsettled = [n for n, result in enumerate(results) if result.has_candidates]
    # A token that is issued in return for another shows only once that other one works.
    for _ in range(_ROUNDS):
        runs = _rehearse(target, [results[n].case for n in unsettled for _ in range(_RUNS)])
        for n, live in zip(list(unsettled), _groups(runs, _RUNS), strict=False):
            replies = [[reply.data for reply in run] for run in live]
            tried, results[n] = results[n], learn(seeds[n].case, recorded[n], replies)
            if results[n].learned == tried.learned or not results[n].learned:
                unsettled.remove(n)
    texts = dict.fromkeys(
        _described(each, result.case, protocol) for result in results for each in result.learned
    )
    for text in list(texts)[:_MOST_LISTED]:
        notify(Notice(text))
    if len(texts) > _MOST_LISTED:
        notify(Notice(f"Learned {len(texts) - _MOST_LISTED} more such values."))
    return [replace(seed, case=each.case) for seed, each in zip(seeds, results, strict=True)]


def _after_their_issuers(seeds: Sequence[LoadedSeed]) -> list[LoadedSeed]:
    needs = issuers([[(each.request, each.data) for each in _recorded_run(s)[1:]] for s in seeds])
    joined = []
    for seed, earlier in zip(seeds, needs, strict=True):
        parts = [*(seeds[number] for number in earlier[-_MOST_ISSUERS:]), seed]
        turns = tuple(turn for part in parts for turn in part.turns)
        joined.append(
            LoadedSeed(seed.name, turns, tuple(step for part in parts for step in part.case))
        )
    return joined


def is_unknown(target: Target) -> bool:
    """Unless an earlier campaign has learned it."""
    return target.protocol in (RAW, DESCRIBED) and LEARNED not in json.loads(
        target.protocol_source or "{}"
    )


def with_request_layout(target: Target, seeds: Sequence[LoadedSeed]) -> Target:
    """Where the requests of an unknown protocol have their length and kind, and how they travel."""
    requests = [turn.data for seed in seeds for turn in seed.turns if turn.from_client]
    prefix = infer_prefix(requests)
    offset = kind_offset(requests, prefix)
    label = kind_pattern(requests) if offset is None else [offset, offset + 1]
    target = _noting(target, prefix=prefix, label=label)
    return _noting(target, reconnect=_closes_after_each_reply(target, seeds))


def _closes_after_each_reply(target: Target, seeds: Sequence[LoadedSeed]) -> bool:
    protocol = protocol_of(target)
    if protocol.reconnects or protocol.transport is Transport.UDP:
        return False
    # The server is asked only if the recorded client took a connection for each request.
    if len(seeds) < 2 or any(len(seed.case) != 1 for seed in seeds):
        return False
    job = RehearsalJob([seed.case for seed in seeds[:_STUDIED_SEEDS]])
    return all(each.ending is Ending.CLOSED for each in run_job(target, job, lambda event: None))


def with_reply_shapes(target: Target, seeds: Sequence[LoadedSeed]) -> Target:
    if "state" in json.loads(target.protocol_source or "{}"):
        return target
    sample = seeds[:: -(-len(seeds) // _STUDIED_SEEDS)]
    # With each request sent twice, a counter goes up where a reply's kind does not.
    doubled = [tuple(step for step in seed.case for _ in range(2)) for seed in sample]
    runs = _rehearse(target, [*(seed.case for seed in sample for _ in range(_RUNS)), *doubled])
    repeats = _groups(runs[: _RUNS * len(sample)], _RUNS)
    shapes = study([*repeats, *_groups(runs[_RUNS * len(sample) :], 1)])
    # Bytes do not say what they mean, but a real client's requests were mostly accepted.
    accepted = {
        shapes.name(reply.data, reply.request, reply.request)
        for seed in seeds
        for reply in _recorded_run(seed)
        if reply.data and shapes.text is False
    }
    return _noting(target, shapes=asdict(shapes), accepted=sorted(accepted))


def _noting(target: Target, **facts: object) -> Target:
    table = json.loads(target.protocol_source or "{}")
    table[LEARNED] = table.get(LEARNED, {}) | facts
    return replace(target, protocol_source=json.dumps(table))


def _rehearse(target: Target, cases: Sequence[Case]) -> list[Run]:
    outcomes = run_job(target, RehearsalJob(cases), lambda event: None) if cases else []
    return [[Reply(e.sent, b"".join(replies_of(e))) for e in run.exchanges] for run in outcomes]


def _groups(runs: list[Run], size: int) -> list[list[Run]]:
    return [runs[start : start + size] for start in range(0, len(runs), size)]


def _recorded_run(seed: LoadedSeed) -> Run:
    """The greeting, then each step with all that came back before the next."""
    requests, replies = [b""], [list[bytes]()]
    for turn in seed.turns:
        if turn.from_client or turn.event:
            requests.append(turn.data)
            replies.append([])
        else:
            replies[-1].append(turn.data)
    return list(map(Reply, requests, map(b"".join, replies)))


def _recorded_replies(seed: LoadedSeed) -> list[bytes]:
    """The greeting, then one for each step, though no upload was recorded."""
    replies = (reply.data for reply in _recorded_run(seed))
    return [next(replies), *(b"" if type(s) is Transfer else next(replies, b"") for s in seed.case)]


def _described(learned: Learned, case: Case, protocol: Protocol) -> str:
    def label(step: int) -> str:
        return protocol.start().send(case[step].message)[0]

    value = learned.echo.default
    shown = value[:24].decode() if value.isascii() and value.decode().isprintable() else ""
    is_reply = learned.source >= 0 and type(case[learned.source]) is Send
    source = f"reply to {label(learned.source)}" if is_reply else "greeting"
    return (
        f"Learned a reference: {label(learned.step)} sends back {len(value)} bytes of the {source}"
        f" (recorded as {shown or value[:12].hex()})."
    )
