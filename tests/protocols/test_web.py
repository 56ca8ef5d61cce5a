"""WebSocket and HTTP/2: what goes on the wire, and what is made of replies and recordings."""

import zlib
from random import Random

import hpack
import pytest

from backtalk._model.case import Message
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.builtin.http2.frames import PREFACE, Frame, frames_in
from backtalk._protocols.builtin.http2.headers import literal
from backtalk._protocols.echoes import learn
from backtalk._protocols.registry import builtin_description, load_protocol
from backtalk._protocols.websocket.frames import masked
from backtalk._search.mutate.default import CaseMutator
from tests.support import PROTOCOLS

HTTP, HTTP2 = PROTOCOLS["http"], PROTOCOLS["http2"]
UPGRADE = HTTP.seeds[-1][0]
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"
SETTINGS = Frame(4, 0, 0, b"").encode()


def upgraded():
    dialogue = HTTP.start()
    dialogue.send(HTTP.mark(UPGRADE))
    assert dialogue.receive(SWITCHING) == ["101"]
    return dialogue


def edited(message, old, new):
    return Message.of(*(e.replace(old, new) if type(e) is bytes else e for e in message.segments))


@pytest.mark.parametrize(
    ("size", "length"),
    [(0, b"\x80"), (125, b"\xfd"), (126, b"\xfe\0\x7e"), (1 << 16, b"\xff\0\0\0\0\0\1\0\0")],
)
def test_an_edited_frame_goes_out_masked_and_with_its_length(size, length):
    message = edited(HTTP.mark(b"\x81\x85\0\0\0\0Hello"), b"Hello", b"a" * size)
    label, wire = upgraded().send(message)
    key, payload = wire[1 + len(length) :][:4], wire[5 + len(length) :]
    assert (label, wire[: 1 + len(length)]) == ("TEXT", b"\x81" + length)
    assert any(key)
    assert bytes(byte ^ key[n % 4] for n, byte in enumerate(payload)) == b"a" * size


@pytest.mark.parametrize(
    ("reply", "states"),
    [
        (b"\x01\3Hel\x89\0\x80\2lo", ["PING", "TEXT"]),
        (b"\x82\x7e\1\0" + bytes(256), ["BINARY"]),
        (b"\x88\5\x03\xeabad", ["CLOSE 1002"]),
        (b"\x88\2\x0f\xa1\x88\2\0\7\x88\0", ["CLOSE 4xxx", "CLOSE other", "CLOSE"]),
        (b"\x80\1a\x83\0", ["malformed", "malformed"]),
    ],
)
def test_frames_become_states(reply, states):
    assert upgraded().receive(reply) == states


def test_a_pong_repeats_the_servers_ping():
    dialogue = upgraded()
    dialogue.receive(b"\x89\3now")
    wire = dialogue.send(HTTP.mark(b"\x8a\x86\0\0\0\0before"))[1]
    assert dialogue.readable(wire) == b"\x8a\x83\0\0\0\0now"


def test_a_recording_is_unmasked_and_inflated_with_the_window_of_earlier_messages():
    stream, turns = zlib.compressobj(wbits=-15), [(True, UPGRADE), (False, SWITCHING)]
    for _ in range(2):
        data = (stream.compress(b"Hello, you") + stream.flush(zlib.Z_SYNC_FLUSH))[:-4]
        turns.append((True, bytes([0xC1, 0x80 | len(data)]) + b"key!" + masked(data, b"key!")))
    decoded = list(HTTP.decoded(turns))
    assert decoded[2:] == [(True, b"\x81\x8a\0\0\0\0Hello, you")] * 2
    assert list(HTTP.decoded(decoded)) == decoded


@pytest.mark.parametrize(
    ("protocol", "around"),
    [
        (HTTP, lambda text: b"\x81%c%b" % (len(text), text)),
        (HTTP2, lambda text: Frame(0, 1, 1, text).encode()),
    ],
)
def test_a_token_in_a_frame_is_told_from_later_replies_of_the_same_shape(protocol, around):
    recorded = around(b'{"token": "0123456789abcdef"}')
    steps = protocol.case_of([b"login", b"use 0123456789abcdef"])
    message = learn(steps, [b"", recorded, b""]).case[1].message
    live = around(b'{"token": "fedcba9876543210"}'), around(b'{"order": "5555555555555555"}')
    assert message.with_echoes(live).with_defaults() == b"use fedcba9876543210"


def request(stream, *more, flags=5):
    headers = (b":method", b"GET"), (b":path", b"/"), *more
    return Frame(1, flags, stream, b"".join(literal(*each) for each in headers)).encode()


def test_the_header_table_stays_right_when_requests_are_edited_dropped_and_repeated():
    first, second = HTTP2.case_of([request(n, (b"cookie", b"VALUE")) for n in (1, 3)])
    dialogue, decoder, sizes = HTTP2.start(), hpack.Decoder(), []
    values = b"a", b"a", b"b" * 3000, b"c" * 3000, b"a", b"", b"b" * 3000
    for number, value in enumerate(values):
        message = edited((first if number == 3 else second).message, b"VALUE", value)
        frame = Frame.parse(dialogue.send(message)[1])
        assert frame.stream == 3 + 2 * number
        assert decoder.decode(frame.payload, raw=True)[-1] == (b"cookie", value)
        sizes.append(len(frame.payload))
    assert sizes[1] == 3, "it has an index for each header"


def test_a_smaller_table_of_the_servers_is_respected():
    dialogue, decoder = HTTP2.start(), hpack.Decoder()
    dialogue.receive(Frame(4, 0, 0, b"\0\1\0\0\0\0").encode())
    decoder.max_allowed_table_size = 0
    for _ in range(2):
        wire = dialogue.send(HTTP2.mark(request(1, (b"a", b"b"))))[1]
        assert decoder.decode(wire[9:], raw=True)[-1] == (b"a", b"b")


def test_mutants_mostly_keep_their_frames_and_headers_readable():
    seed = Seed(0, HTTP2.case_of(HTTP2.seeds[0][:4]), (), False)
    mutator, rng, results = CaseMutator(HTTP2, ()), Random(1), []
    mutator.add(seed)
    for _ in range(500):
        dialogue, decoder = HTTP2.start(), hpack.Decoder(1 << 20)
        wire = b"".join(dialogue.send(e.message)[1] for e in mutator.mutate(Choice(seed, 3), rng))
        *found, last = (frame for _, frame in frames_in(wire + SETTINGS))
        try:
            for each in found:
                decoder.decode(each.content if each.kind == 1 else b"", raw=True)
            results.append(last.encode() == SETTINGS)
        except hpack.HPACKError:
            results.append(False)
    assert 0.75 < sum(results) / len(results) < 0.99


def test_content_length_and_the_length_of_a_grpc_message_follow_an_edit():
    def post(body):
        data = b"\0" + len(body).to_bytes(4) + body
        head = request(1, (b"content-length", b"%d" % len(data)), flags=4)
        return head + Frame(0, 1, 1, data).encode()

    dialogue = HTTP2.start()
    wire = dialogue.send(edited(HTTP2.mark(post(b"abc")), b"abc", b"x" * 300))[1]
    assert dialogue.readable(wire) == post(b"x" * 300)


def test_a_recording_is_decompressed_and_a_late_body_joins_its_headers():
    encoder, headers = (
        hpack.Encoder(),
        [(":method", "GET"), (":path", "/"), ("content-length", "2")],
    )
    heads = [Frame(1, 4, n, encoder.encode(headers)).encode() for n in (1, 3)]
    body, reply = Frame(0, 1, 1, b"hi").encode(), SETTINGS + Frame(1, 4, 1, b"\x88").encode()
    turns = [(True, PREFACE), (True, heads[0]), (False, reply), (True, body), (True, heads[1])]
    decoded = HTTP2.decoded(turns)
    plain = [request(n, (b"content-length", b"2"), flags=4) for n in (1, 3)]
    assert [data for from_client, data in decoded if from_client][1:] == [plain[0] + body, plain[1]]
    assert decoded[2][1].endswith(literal(b":status", b"200"))
    assert HTTP2.decoded(decoded) == decoded


def test_only_a_whole_request_awaits_a_reply():
    dialogue, description, awaited = HTTP2.start(), builtin_description("http2"), []
    for name in ("PREFACE", "SETTINGS_ACK", "POST_BEGUN", "DATA", "DATA_FINAL", "PRIORITY", "PING"):
        dialogue.send(description.message(name))
        awaited += [name] * dialogue.awaits_reply
    assert awaited == ["PREFACE", "DATA_FINAL", "PING"]


@pytest.mark.parametrize(
    ("frame", "state", "is_accepted"),
    [
        ((1, 5, 1, b"\x8d"), "404", False),
        ((1, 5, 1, b"\x88" + literal(b"grpc-status", b"0")), "gRPC OK", True),
        ((1, 5, 1, b"\x88" + literal(b"grpc-status", b"5")), "gRPC NOT_FOUND", False),
        ((1, 5, 1, b"\xff\x10"), "malformed", False),
        ((3, 0, 1, b"\0\0\0\7"), "RST_STREAM REFUSED_STREAM", False),
        ((7, 0, 0, bytes(8)), "GOAWAY NO_ERROR", True),
        ((7, 0, 0, bytes(7) + b"\x09"), "GOAWAY COMPRESSION_ERROR", False),
    ],
)
def test_states_of_http2(frame, state, is_accepted):
    assert HTTP2.start().receive(SETTINGS + Frame(*frame).encode()) == ["SETTINGS", state]
    assert HTTP2.accepts(state) == is_accepted


def test_the_bytes_of_a_status_are_told_from_the_date_that_follows():
    stream = SETTINGS + Frame(1, 5, 1, b"\x8e" + literal(b"date", b"today")).encode()
    assert HTTP2.telltale(stream, "500") == b"\1\5\0\0\0\1\x8e"
    assert HTTP2.telltale(stream, "200") == b""


def test_headers_that_could_not_be_decompressed_count_as_a_credential():
    block = b"\xbf" + hpack.Encoder().encode([("authorization", "Bearer secret")])
    assert list(HTTP2.credentials(Frame(1, 5, 1, block).encode())) == [(9, 9 + len(block))]


@pytest.mark.parametrize(("given", "name"), [("websocket", "http"), ("gRPC", "http2")])
def test_they_go_by_their_own_names_too(given, name):
    assert load_protocol(given).name == name
