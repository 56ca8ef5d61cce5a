"""What a campaign's conversations show to be holding it back. This needs no coverage."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from backtalk._model.case import Message, Send
from backtalk._model.outcome import State
from backtalk._protocols.registry import protocol_without_code
from backtalk._report.masked_reader import MaskedReader

_MANY_STATES, _FEW_EDGES_A_STATE = 50, 10


class Advice(NamedTuple):
    kind: str
    text: str


def advice_from_replies(store: MaskedReader) -> Iterator[Advice]:
    # Without its code, which is not run here, a protocol in Python cannot judge a reply.
    if not store.settings().target.protocol.endswith(".py"):
        yield from _refused_requests(store)
    status = store.status()
    if status.states >= _MANY_STATES and 0 < status.edges < _FEW_EDGES_A_STATE * status.states:
        yield Advice(
            "states",
            f"There are {status.states:,} states for only {status.edges:,} edges, so states"
            " probably hold text that varies, and the search spends its time on them. Give -p a"
            " protocol that takes only the reply's code for its state.",
        )


def _refused_requests(store: MaskedReader) -> Iterator[Advice]:
    protocol = protocol_without_code(store.settings().target)

    @cache
    def label_of(message: Message) -> str:
        return protocol.start().send(message)[0]

    known = {label_of(protocol.mark(each)) for each in protocol.sample_requests}
    accepted, last_logins = set[str](), set[str]()
    refusals = defaultdict[str, Counter[State]](Counter)
    for seed in store.seeds_as_stored():
        steps = zip(seed.case, seed.replies[1:], strict=False)
        played = [(label_of(step.message), states) for step, states in steps if type(step) is Send]
        for label, states in played:
            refused = [each for each in states if not protocol.accepts(each)]
            if refused:
                refusals[label][refused[0]] += 1
            elif states:
                accepted.add(label)
        if seed.initial:
            known.update(label for label, _ in played)
            last_logins.update(
                [label for label, _ in played if label in protocol.login_labels][-1:]
            )
    never = {
        label: store.mask.text(refusals[label].most_common(1)[0][0])
        for label in sorted(known & refusals.keys() - accepted)
        if not label.startswith("(")
    }
    if last_logins and last_logins <= never.keys():
        label = min(last_logins)
        yield Advice(
            "login",
            f"No case logs in: {label} gets {never[label]}. Give -i seeds with a name and password"
            " that the server accepts, or add that account to the server.",
        )
    elif never:  # without a login, most requests are refused for that one reason
        by_state = defaultdict[State, list[str]](list)
        for label, state in never.items():
            by_state[state].append(store.mask.label(label))
        listed = "; ".join(f"{', '.join(own)} (mostly {state})" for state, own in by_state.items())
        yield Advice(
            "refused",
            f"No kept case gets these requests accepted: {listed}. If the server has them, turn"
            " them on in its configuration, or add a seed in which they succeed.",
        )
