"""Servers that never answer. Only coverage can show that such a server takes in what it is sent."""

from collections.abc import Sequence

from backtalk._model.case import Case, Send
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Executor
from backtalk._protocols.builtin.lines import Lines
from backtalk._protocols.custom.protocol import Custom
from backtalk._target.interface import Server

Played = Sequence[tuple[Case, Outcome]]

_WRONG_PROTOCOL = "If it should answer, give -p its protocol, and -i seeds in that protocol."


def seems_one_way(server: Server, played: Played) -> bool:
    """It has taken the seeds in silence, and nothing known of the protocol speaks against that."""
    protocol, outcomes = server.protocol, [outcome for _, outcome in played]
    is_generic = isinstance(protocol, Custom) or protocol.name == Lines.name
    return (
        (is_generic or not _expects_reply(protocol, played))
        and all(each.verdict is Verdict.OK for each in outcomes)
        and any(each.steps_run and (each.key_log or not protocol.is_in_tls) for each in outcomes)
        and not any(step.received for each in outcomes for step in each.exchanges)
    )


def _expects_reply(protocol: Protocol, played: Played) -> bool:
    for case, _ in played:
        dialogue = protocol.start()
        for step in case:
            if type(step) is Send:
                dialogue.send(step.message)
                if dialogue.awaits_reply:
                    return True
    return protocol.server_speaks_first


def confirm_one_way(server: Server, executor: Executor, played: Played) -> Notice:
    """Raises SetupError unless a seed runs code that a client with nothing to say does not."""
    # Imported late, as it loads NumPy.
    from backtalk._search.feedback.coverage import edges_of

    def edges(cases: Sequence[Case]) -> set[int]:
        return {edge for case in cases for edge in edges_of(executor.run(case).features).tolist()}

    # Twice, as a server that lives on runs some code for its first client only.
    idle, reached = edges([(), ()]), edges([case for case, _ in played])
    executor.stop()
    if not reached - idle:
        raise _untestable(server, played[0][1])
    text = "The server answers no seed, so it is fuzzed as a one-way receiver, on coverage alone."
    if _expects_reply(server.protocol, played):
        return Notice(f"{text} {_WRONG_PROTOCOL}", warning=True)
    return Notice(text)


def is_still_one_way(server: Server, seeds: Sequence[Entry]) -> bool:
    """For seeds that got no reply in their campaign. Raises SetupError if they are not read now."""
    played = [(seed.case, server.play(seed.case)) for seed in seeds]
    if not (played and seems_one_way(server, played)):
        return False
    server.watch_edges()
    confirm_one_way(server, server.executor(seeds, lambda notice: None), played)
    return True


def _untestable(server: Server, first: Outcome) -> SetupError:
    fix = (
        "A server that never answers is fuzzed on its coverage. Let backtalk start it, without"
        " --no-tracing, or build it with `backtalk build`. See that it reads this port."
    )
    return SetupError(
        f"The server on {server.address} gave no reply to any seed, and no coverage shows that it"
        " reads them, so nothing would be tested.",
        f"{_WRONG_PROTOCOL} {fix} {server.other_endpoints()}".strip(),
        first.output,
    )
