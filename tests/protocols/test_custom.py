"""Protocols that backtalk does not know: raw, described in TOML, or programmed."""

import json
import tomllib
from random import Random

import pytest

from backtalk._model.case import Message
from backtalk._model.errors import SetupError
from backtalk._protocols.custom.length_prefix import LengthPrefix, infer_prefix
from backtalk._protocols.custom.protocol import MAX_STATES
from backtalk._protocols.custom.reply_states import Reply, study
from backtalk._protocols.registry import load_protocol

PROGRAM = """
import struct, zlib

SEEDS = [[b"\\0\\1A\\x8b"]]

def request_length(data):
    return 3 + struct.unpack_from("!H", data)[0]

reply_length = request_length

def state(reply):
    return ["ok", "refused"][reply[2]]

def accepts(state):
    return state == "ok"

def repair(request):
    body = request[2:-1]
    return struct.pack("!H", len(body)) + body + bytes([zlib.crc32(body) & 255])
"""


def described(text):
    return load_protocol("described", json.dumps(tomllib.loads(text)))


def states(protocol, reply, request=b"", chunk_size=1 << 20):
    dialogue = protocol.start()
    dialogue.send(Message.of(request))
    chunks = (reply[start : start + chunk_size] for start in range(0, len(reply), chunk_size))
    return [state for each in chunks for state in dialogue.receive(each)] + dialogue.pause(False)


@pytest.mark.parametrize(
    ("request_bytes", "reply", "state"),
    [
        (b"PUT k v\n", b"OK 17 items\n", "OK * items"),
        (b"Frob nicate\n", b"ERR unknown command 'FROB'\r\n", "ERR unknown command"),
        (b"GET averylongkey\n", b"missing averylo\n", "missing"),
        (b"LOGIN bob\n", b"Welcome bob, session 9f3a77c1\n", "Welcome * session"),
        (b"x\n", b"ERR 13 at 1700000000\n", "ERR 13 at"),
        (b"a7 NOOP\n", b"a7 done\n", "* done"),
        (b"x\n", b"404 gone\nmore lines\n", "404 gone"),
        (b'{"op":"put"}', b'{"status":"ok","seq":5}', "status ok seq"),
        (b"\1hello", b"\x81hello", "@0=81"),
    ],
)
def test_raw_masks_counters_ids_and_echoes(request_bytes, reply, state):
    assert states(load_protocol("raw"), reply, request_bytes) == [state]


def test_raw_learns_what_varies_in_binary_replies():
    rng = Random(1)

    def exchange(count, kind, status=0):
        id, body = rng.randbytes(2), rng.randbytes(8) if kind == 2 else b""
        head = b"BT" + id + bytes([count, 0x80 | kind, status, len(body)])
        return Reply(b"BT" + id + bytes([kind]), head + body)

    def run(*kinds):
        return [exchange(count, kind) for count, kind in enumerate(kinds)]

    shapes = study([[run(1, 2, 3, 4), run(1, 2, 3, 4)], [run(1, 1, 2, 2, 3, 3)]])
    names = {
        (kind, status): {
            shapes.name(reply.data, reply.request, reply.request)
            for reply in (exchange(count, kind, status) for count in range(50))
        }
        for kind, status in ((1, 0), (2, 0), (3, 7))
    }
    assert names == {(1, 0): {"@5=81"}, (2, 0): {"@5=82"}, (3, 7): {"@5=83 @6=07"}}


def test_states_are_bounded_and_noise_leaves_room_for_others():
    protocol, rng = load_protocol("raw"), Random(1)
    noisy = {states(protocol, b"\x81\x82\x83" + rng.randbytes(4))[0] for _ in range(500)}
    words = {states(protocol, b"ERR " + bytes(rng.choices(b"ghijk", k=5)))[0] for _ in range(500)}
    assert (len(noisy), len(words)) == (1, 13)
    assert states(protocol, b"OK new") == ["OK new"]
    everything = {states(protocol, rng.randbytes(6))[0] for _ in range(5000)}
    assert len(everything | noisy | words) <= MAX_STATES


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (lambda size: b"\7" + size.to_bytes(2), LengthPrefix(1, 2)),
        (lambda size: (size + 5).to_bytes(4, "little") + b"\7", LengthPrefix(0, 4, "little", -4)),
        (lambda size: b"BT" + bytes([size, 7]), LengthPrefix(2, 1, "big", 1)),
        (lambda size: b"\7\7", None),
    ],
)
def test_a_length_prefix_is_inferred(header, expected):
    assert infer_prefix(header(size) + b"x" * size for size in (0, 3, 20)) == expected


@pytest.mark.parametrize("chunk_size", [1, 3, 4096])
@pytest.mark.parametrize(
    ("text", "reply", "expected"),
    [
        ("delimiter = '\\r\\n'\nstate = '^(\\S+)'", b"+OK a\r\n-ERR b\r\n+O", ["+OK", "-ERR"]),
        ('delimiter = "\\n"\nstate = [0, 2]', b"OK a\nNO b\n", ["OK", "NO"]),
        ("delimiter = '\\xff'\nstate = 'code=(\\d+)'", b"a code=17\xffb\xff", ["17", "(other)"]),
        ("length = {offset = 1, size = 2}\nstate = [0, 1]", b"A\0\2xxB\0\0C\0\1", ["41", "42"]),
        (
            "length = {size = 2, endian = 'little', adjust = -2}\nstate = [2, 3]",
            b"\3\0\1\4\0\2x",
            ["01", "02"],
        ),
        ("delimiter = ';'\nreply_length = {size = 1}\nstate = [1, 3]", b"\2ok\2no", ["ok", "no"]),
        ("state = [0, 2]", b"OK all of it", ["OK"]),
    ],
)
def test_described_replies(text, reply, expected, chunk_size):
    assert states(described(text), reply, chunk_size=chunk_size) == expected


@pytest.mark.parametrize("text", ["delimiter = 'ab'", "length = {size = 3}", "length = {size = 1}"])
def test_described_framing_holds_for_any_bytes(text):
    rng = Random(1)
    for _ in range(60):
        pieces = [b"a", b"b", b"\0", b"\0\0\1", b"\1\0\0", b"x" * 30_000]
        data = b"".join(rng.choices(pieces, [9, 9, 9, 9, 1, 2], k=rng.randrange(30)))
        protocol = described(f"{text}\nstate = [0, 4]")
        assert states(protocol, data, chunk_size=997) == states(protocol, data)
        assert b"".join(protocol.frame(data)) == data


def test_described_requests_keep_their_length_and_line_ends():
    (step, _) = described("length = {offset = 1, size = 2}").split(b"A\0\2xxB\0\0")
    assert Message.of(*step.message.segments[:-1], b"y", step.message.segments[-1]).render({}) == (
        b"A\0\3xxy"
    )
    assert described('delimiter = "\\r\\n"').frame_typed(b"A\nB") == [b"A\r\n", b"B\r\n"]
    assert not described("rejected = '^(NO|05)'").accepts("05")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("delimeter = ';'", "Did you mean delimiter?"),
        ("delimiter = ''", "some text"),
        ("delimiter = ';'\nlength = {size = 1}", "both delimiter and length"),
        ("length = 2", "offset = 1, size = 2"),
        ("length = {size = 2, endian = 'network'}", '"big" or "little"'),
        ("length = {width = 2}", "offset, size, endian, adjust"),
        ("state = '('", "unterminated subpattern"),
        ("state = [3, 1]", "range of bytes"),
        ("reconnect = 'yes'", "true or false"),
    ],
)
def test_mistakes_in_a_description(text, words):
    with pytest.raises(SetupError) as raised:
        described(text)
    assert words in str(raised.value)


def test_a_python_file_defines_a_protocol():
    protocol = load_protocol("mine.py", PROGRAM)
    assert states(protocol, b"\0\1\0c\0\1\1c\0\1\7c", chunk_size=1) == [
        *("ok", "refused", "(malformed)")
    ]
    assert (protocol.accepts("ok"), protocol.accepts("refused")) == (True, False)
    assert protocol.frame(b"\0\1A\x8b\0\0\0") == [b"\0\1A\x8b", b"\0\0\0"]
    assert protocol.start().send(protocol.mark(b"\0\0A?"))[1] == protocol.seeds[0][0]
    assert protocol.start().send(Message.of(b"\0\0A?"))[1] == b"\0\0A?"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def state(:\n", "mine.py, line 1: SyntaxError"),
        ("\nimport nowhere\n", "mine.py, line 2: ModuleNotFoundError"),
        ("x = 1\n", "defines no protocol"),
        ("def states(reply): pass\n", "Did you mean state?"),
        ("def state(reply):\n    return repl\n", "mine.py, line 2: NameError"),
        ("def state(reply): return reply\n", "Have it return str"),
        ("def state(reply): return 1\nSEEDS = [b'a']\n", "SEEDS or TOKENS"),
    ],
)
def test_mistakes_in_a_python_file(source, words):
    with pytest.raises(SetupError) as raised:
        states(load_protocol("mine.py", source), b"reply")
    assert words in str(raised.value)


def test_a_package_registers_a_protocol(tmp_path, monkeypatch):
    (tmp_path / "acme_wire.py").write_text(PROGRAM)
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        "[backtalk.protocols]\nacme = acme_wire\nbroken = no_such_module\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert states(load_protocol("acme"), b"\0\1\1c") == ["refused"]
    with pytest.raises(SetupError, match="cannot be loaded from no_such_module"):
        load_protocol("broken")
    with pytest.raises(SetupError, match="Did you mean acme"):
        load_protocol("acm")
