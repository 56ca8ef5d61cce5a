"""What holds for every protocol, on each of its transports, whatever the bytes."""

import pickle
from importlib import import_module
from random import Random

import pytest

from backtalk._model.case import Send
from backtalk._model.settings.target import Transport
from backtalk._search.mutate.havoc import Havoc
from tests.support.protocols import VARIANTS, WITH_SEEDS

each_protocol = pytest.mark.parametrize(
    "protocol", VARIANTS, ids=[f"{each.name}-{each.transport}" for each in VARIANTS]
)


def valid_requests(protocol):
    return [*protocol.sample_requests, *(request for seed in protocol.seeds for request in seed)]


def valid_replies(protocol):
    return import_module(f"tests.protocols.replies.{protocol.name}").REPLIES


def damaged(valid, count=300):
    """Valid messages end to end: whole, cut short or edited."""
    rng = Random(1)
    havoc = Havoc(lambda rng: rng.choice(valid)[: rng.randint(1, 12)])
    changes = (
        lambda data: data,
        lambda data: data[: rng.randrange(len(data))],
        lambda data: havoc.mutate(data, rng)[:2000],
        lambda data: havoc.mutate_in_place(data, rng),
        lambda data: rng.randbytes(rng.randrange(20)),
    )
    for _ in range(count):
        yield b"".join(rng.choice(changes)(rng.choice(valid)) for _ in range(rng.randint(1, 3)))


def heard(protocol, request, data, chunk_size):
    dialogue = protocol.start()
    if request:
        dialogue.send(protocol.mark(request))
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    states = [state for chunk in chunks for state in dialogue.receive(chunk)]
    return states + dialogue.pause(closed=True), dialogue.side_requests


@each_protocol
def test_any_reply_gives_readable_states_however_it_is_chunked(protocol):
    rng, requests = Random(2), [b"", *valid_requests(protocol)]
    for data in damaged(valid_replies(protocol)):
        request = rng.choice(requests)
        whole = heard(protocol, request, data, 1 << 20)
        assert all(state.isprintable() and 0 < len(state) <= 60 for state in whole[0])
        for state in whole[0]:
            protocol.accepts(state)  # must not raise; the verdicts are tested below
        if protocol.transport is Transport.TCP:
            assert heard(protocol, request, data, rng.choice((1, 2, 7, 50))) == whole, data


@each_protocol
def test_any_request_is_framed_marked_and_sent_without_loss(protocol):
    for stream in damaged(valid_requests(protocol) or [b"A b\r\n"]):
        requests, dialogue = protocol.frame(stream), protocol.start()
        assert all(requests)
        assert b"".join(requests) == stream
        assert all(protocol.frame_typed(stream))
        for request in (*requests, stream):
            message = protocol.mark(request)
            assert message.with_defaults() == request
            head, tail = protocol.margins(request)
            assert 0 <= head <= head + tail <= len(request)
            assert dialogue.send(message)[0].isprintable()


@each_protocol
def test_a_protocol_both_accepts_and_refuses(protocol):
    requests = [b"", *valid_requests(protocol)]
    replies = [*valid_replies(protocol), *damaged(valid_replies(protocol), 30)]
    heard_states = (heard(protocol, a, b, 1 << 20)[0] for a in requests[:4] for b in replies)
    verdicts = {protocol.accepts(state) for each in heard_states for state in each}
    assert verdicts == (set() if protocol.name == "syslog" else {True, False})


@each_protocol
def test_noise_is_not_recognised(protocol):
    rng = Random(3)
    for noise in (b"", *(rng.randbytes(rng.randrange(1, 300)) for _ in range(200))):
        assert not protocol.recognises_request(noise), noise
        assert not protocol.recognises_greeting(noise), noise


@pytest.mark.parametrize("protocol", WITH_SEEDS, ids=lambda each: each.name)
def test_damage_makes_recognition_fail_and_never_raise(protocol):
    openings = damaged([seed[0] for seed in protocol.seeds])
    assert {protocol.recognises_request(each) for each in openings} == {True, False}
    greets = any(list(map(protocol.recognises_greeting, damaged(valid_replies(protocol)))))
    assert greets == protocol.server_speaks_first


@each_protocol
def test_an_endless_reply_takes_bounded_memory(protocol):
    for reply in valid_replies(protocol)[:4]:
        for filler in (b"x", b"\xff"):
            dialogue = protocol.start()
            dialogue.receive(reply[: len(reply) // 2])
            for _ in range(12):
                dialogue.receive(filler * 60_000)
            assert len(pickle.dumps(dialogue)) < 1 << 18


@each_protocol
def test_a_copy_of_a_dialogue_is_independent(protocol):
    def talk(clone):
        for request in valid_requests(protocol):
            clone.send(protocol.mark(request))
        for reply in valid_replies(protocol):
            clone.receive(reply)

    # Dialogues may share what their protocol has seen, such as a bounded list of states.
    talk(protocol.start())
    dialogue = protocol.start()
    before = pickle.dumps(dialogue)
    talk(dialogue.copy())
    assert pickle.dumps(dialogue) == before


@each_protocol
def test_built_in_seeds_are_recognised_and_survive_a_raw_file(protocol):
    for seed in protocol.seeds:
        assert protocol.recognises_request(seed[0])
        steps = [step for step in protocol.case_of(seed) if isinstance(step, Send)]
        assert [step.message.with_defaults() for step in steps] == list(seed)
        if protocol.transport is Transport.TCP:
            assert protocol.frame_typed(b"".join(seed)) == list(seed)
