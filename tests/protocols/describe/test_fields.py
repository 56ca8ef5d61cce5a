import base64
import zlib

import pytest

from backtalk import describe as d
from backtalk._model.case import Echo, Message, Reference, Send
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.derived import digest_named
from backtalk._protocols.describe.description import value_of, with_value
from backtalk._protocols.describe.matching import Matcher
from backtalk._store.codec import decode_case, encode_case
from tests.support import PROTOCOLS
from tests.support.descriptions import MESSAGES, VAULT, converse, described, load

TEXT = d.string("hi", name="s")


def one(*fields):
    return d.Description([d.Request("M", *fields)])


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ([d.string("a", size=3, padding="."), d.string("b", encoding="utf-16-le")], b"a..b\0"),
        ([d.integer(-2, bits=12), d.integer(1, bits=16, form="little")], b"\x0f\xfe\1\0"),
        ([d.integer(7, form="decimal", digits=2), d.group(["x", "y"])], b"07x"),
        ([d.real(1.5), d.real(1.5, format=">f")], b"1.5\x3f\xc0\0\0"),
        ([d.length("s", bits=8, offset=1, inclusive=True), TEXT], b"\4hi"),
        ([d.length("s", form="decimal", math=lambda n: 8 * n), TEXT], b"16hi"),
        ([d.mirror("s"), TEXT, d.repeat("s", times=2)], b"hihihihi"),
        ([d.aligned(TEXT, modulus=5, pattern="ab")], b"hiaba"),
        ([d.length("b", bits=8), d.block(TEXT, name="b", encoder=base64.b64encode)], b"\4aGk="),
        (
            [TEXT, d.block("!", when=("s", b"hi".__eq__)), d.block("?", when=("s", b"".__eq__))],
            b"hi!",
        ),
        ([d.block(d.checksum("b", "sum8"), d.length("b", bits=8), "\1", name="b")], b"\4\3\1"),
        ([d.checksum("s", form="hex"), TEXT], b"%08xhi" % zlib.crc32(b"hi")),
        (
            [
                d.in_dep(d.string("0"), "count", "b"),
                d.block(TEXT, d.repeat("s", times=2), name="b"),
            ],
            b"3hihihi",
        ),
    ],
)
def test_rendering(fields, sent):
    description = one(*fields)
    (stored,) = decode_case(encode_case((Send(description.message("M")),)))
    assert converse(description, stored.message) == [sent] == [description.render("M")]


@pytest.mark.parametrize(
    ("name", "check"),
    [("crc32", "cbf43926"), ("crc32c", "e3069283"), ("crc16", "bb3d"), ("ipv4", "f62a")],
)
def test_check_values(name, check):
    assert digest_named(name)(b"123456789").hex() == check


def test_all_is_repaired_but_the_field_mutated_on_purpose():
    description = load(VAULT["vault.spec"])
    longer = with_value(description.message("HELLO"), "HELLO.user", b"somebody")
    lying = with_value(longer, "HELLO.size", b"\0\1")
    for message, frame in (longer, b"\1\0\x08somebody"), (lying, b"\1\0\1somebody"):
        assert converse(description, message) == [frame + zlib.crc32(frame).to_bytes(4)]
    assert converse(description, with_value(longer, "HELLO.crc", b"none"))[0].endswith(b"none")


def test_callbacks_replace_messages_and_their_state_is_copied():
    def note(context):
        context.variables.setdefault("seen", []).append(context.last_reply)
        context.variables["n"] = len(context.variables["seen"])
        return b"bye" if context.last_reply == b"421" else None

    request = d.Request("M", d.variable(d.integer(0, form="decimal"), "n"))
    description = d.Description([request], [d.Edge(None, "M"), d.Edge("M", "M", note)])
    assert converse(description, "M", b"200", "M", b"421", "M") == [b"0", b"1", b"bye"]
    dialogue, message = described(description).start(), description.message("M")
    dialogue.send(message), dialogue.send(message)
    assert [dialogue.copy().send(message)[1] for _ in range(2)] == [b"2", b"2"]


def test_the_protocol_still_supplies_its_values():
    description = one("PLAY rtsp://h RTSP/1.0\r\nSession: ", d.supplied("session", "x"), "\r\n\r\n")
    dialogue = described(description, "rtsp").start()
    dialogue.receive(b"RTSP/1.0 200 OK\r\nSession: live\r\n\r\n")
    assert b"Session: live\r\n" in dialogue.send(description.message("M"))[1]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import zlib\n1 / 0", "a.py, line 2: ZeroDivisionError"),
        ("import zlib", "gives no description"),
        ("from boofuzz import *", "backtalk.boofuzz"),
        ("from backtalk.describe import *\nRequest('M', length('b'))", "line 2: There is no field"),
    ],
)
def test_errors_in_programs(source, said):
    with pytest.raises(SetupError, match=said):
        load(source, "a.py")


def test_paths_take_every_edge_of_a_graph_with_loops():
    requests = [d.Request(name, name) for name in "ABCD"]
    description = d.Description(requests, [*d.path("A", "B", "C", "B"), d.Edge("A", "C")])
    assert sorted(map("".join, description.paths)) == ["ABC", "ACB", "D"]


def test_a_recording_keeps_its_values_and_echoes():
    matcher, echo = Matcher(load(MESSAGES)), Echo(b"id=(.)", b"42")
    fielded = matcher.fielded(Message.of(b"user bob", echo, b"\r\n"))
    assert value_of(fielded, "USER.#2") == b"bob42"
    assert fielded.with_echoes([b"id=7"]).with_defaults() == b"user bob7\r\n"
    for other in b"PASS x\r\n", b"USER a\r\nb\r\n", b"USER a", b"":
        assert matcher.fielded(Message.of(other)) is None


def test_a_recording_gains_the_dependencies():
    description, frame = load(VAULT["vault.spec"]), b"\2\0\x0dqwertyuipearl"
    matcher = Matcher(description)
    fielded = matcher.fielded(Message.of(frame + zlib.crc32(frame).to_bytes(4)))
    live = b"\2\0\x0dabcdefghpearl"
    assert converse(description, b"nonce=abcdefgh\n", fielded) == [
        live + zlib.crc32(live).to_bytes(4)
    ]
    assert matcher.fielded(Message.of(frame + b"\0\0\0\0")) is None


def test_a_recording_keeps_the_protocols_marks():
    description = one("PLAY ", d.string("/", name="url"), " RTSP/1.0\r\n", d.string("\r\n"))
    request = b"PLAY /a RTSP/1.0\r\nSession: old\r\nContent-Length: 2\r\n\r\nhi"
    fielded = Matcher(description).fielded(PROTOCOLS["rtsp"].mark(request))
    assert Reference("session", b"old") in fielded.segments
    assert with_value(fielded, "M.url", b"/bb").with_defaults() == request.replace(b"/a", b"/bb")
