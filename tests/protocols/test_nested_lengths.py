"""Lengths within lengths stay right when a value changes, and are sometimes broken on purpose."""

from random import Random
from struct import pack

import pytest

from backtalk._model.case import Close, Message, Open
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.wire.binary import vector
from backtalk._search.mutate.default import CaseMutator
from tests.protocols.replies import dicom, dtls, ssh, tls
from tests.support import PROTOCOLS


def varint(*parts):
    size = sum(map(len, parts))
    return bytes([size] if size < 128 else [size & 127 | 128, size >> 7]) + b"".join(parts)


def little(width, *parts):
    return sum(map(len, parts)).to_bytes(width, "little") + b"".join(parts)


def user_property(value):
    return varint(b"\x26", vector(2, b"key"), vector(2, value))


def association(kind, item):
    return dicom.pdu(1, b"\0\1" + bytes(66) + bytes([kind, 0]) + vector(2, item))


def command(value):
    elements = pack("<HH", 0, 2) + little(4, value) + dicom.command(0x30, 0)
    return dicom.pdu(4, dicom.fragment(3, pack("<HHI", 0, 0, 4) + little(4, elements)))


def sequence(value):
    item = b"\xfe\xff\0\xe0" + little(4, b"\x10\0\x10\0PN", little(2, value))
    return dicom.pdu(4, dicom.fragment(2, b"\x08\0\x40\x11SQ\0\0" + little(4, item)))


def hello(value, cookie=b""):
    server_name = b"\0\0" + vector(2, vector(2, b"\0", vector(2, value)))
    return bytes(35) + cookie + b"\0\2\x13\1\1\0" + vector(2, server_name)


# Each builds a request around a value, with lengths worked out here and not by the protocol.
BUILDERS = {
    "mqtt will": lambda value: (
        b"\x10" + varint(b"\0\4MQTT\5\6\0\0\0\0\1c", user_property(value), b"\0\1t\0\1m")
    ),
    "mqtt password": lambda value: (
        b"\x10" + varint(b"\0\4MQTT\4\xc2\0\0\0\1c\0\1u", vector(2, value))
    ),
    "mqtt payload": lambda value: b"\x30" + varint(b"\0\1t", value),
    "mqtt property": lambda value: b"\x32" + varint(b"\0\1t\0\1", user_property(value), b"data"),
    "mqtt filter": lambda value: b"\x82" + varint(b"\0\1", vector(2, value), b"\1"),
    "mqtt filter of 5": lambda value: b"\x82" + varint(b"\0\1\0", vector(2, value), b"\1"),
    "dicom syntax": lambda value: association(0x20, b"\1\0\0\0\x40\0" + vector(2, value)),
    "dicom role": lambda value: association(0x50, b"\x54\0" + vector(2, vector(2, value), b"\1\1")),
    "dicom command": command,
    "dicom sequence": sequence,
    "ssh names": lambda value: ssh.packet(b"\x14" + bytes(52) + vector(4, value) + bytes(5)),
    "tls name": lambda value: tls.record(22, tls.message(1, hello(value))),
    "tls second message": lambda value: tls.record(
        22, tls.message(16, vector(1, b"key")) + tls.message(11, vector(3, vector(3, value)))
    ),
    "dtls name": lambda value: dtls.record(22, dtls.fragment(1, hello(value, cookie=b"\1c"))),
    "dtls identity": lambda value: dtls.record(22, dtls.fragment(16, vector(2, value))),
}


def sent(protocol, message):
    return protocol.start().send(message)[1]


@pytest.mark.parametrize("row", BUILDERS)
def test_every_length_around_a_value_follows_it(row):
    protocol, build = PROTOCOLS[row.split()[0]], BUILDERS[row]
    segments = protocol.mark(build(b"VALUE")).segments
    for value in (b"", b"v" * 300):
        edited = (
            each.replace(b"VALUE", value) if type(each) is bytes else each for each in segments
        )
        assert sent(protocol, Message.of(*edited)) == build(value)


@pytest.mark.parametrize("row", ["mqtt password", "dicom syntax", "tls name", "dtls identity"])
def test_an_empty_last_field_lies_within_those_around_it(row):
    protocol, build = PROTOCOLS[row.split()[0]], BUILDERS[row]
    segments = list(protocol.mark(build(b"")).segments)
    last_open = max(index for index, each in enumerate(segments) if type(each) is Open)
    assert type(segments[last_open + 1]) is Close
    segments.insert(last_open + 1, b"value")
    assert sent(protocol, Message.of(*segments)) == build(b"value")


@pytest.mark.parametrize("name", ["mqtt", "dicom", "ssh", "tls", "dtls"])
def test_mutants_mostly_keep_their_lengths_right(name):
    protocol, rng = PROTOCOLS[name].in_sandbox(), Random(1)
    request = protocol.seeds[0][name == "ssh"]
    seed, mutator = Seed(0, protocol.case_of([request]), (), False), CaseMutator(protocol, ())
    mutator.add(seed)
    mutants = (mutator.mutate(Choice(seed, 0), rng) for _ in range(1500))
    results = {sent(protocol, each[0].message) for each in mutants if each}
    resized = [each for each in results if len(each) != len(request)]
    # A request with the right length ends just where the next one begins.
    is_whole = {each: protocol.frame(each + request)[-2:] == [each, request] for each in results}
    assert sum(map(is_whole.get, resized)) > 0.8 * len(resized) > 100
    assert not all(is_whole[each] for each in results if each[0] == request[0])
