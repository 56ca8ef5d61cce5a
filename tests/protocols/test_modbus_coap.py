"""Modbus and CoAP: lengths that stay right, and what is filled in from replies."""

import pytest

from backtalk._model.case import Form, Length, Message
from backtalk._protocols.builtin.coap.wire import parse
from backtalk._protocols.describe.fields import Number
from backtalk._protocols.describe.matching import Matcher
from backtalk._protocols.registry import builtin_description
from tests.support import PROTOCOLS

MODBUS, COAP = PROTOCOLS["modbus"], PROTOCOLS["coap"]


def changed(protocol, request, old, new):
    segments = protocol.mark(request).segments
    assert old in segments
    return Message.of(*(new if each == old else each for each in segments)).with_defaults()


def test_modbus_keeps_the_length_and_the_byte_count():
    request = bytes.fromhex("0001 0000 0009 01 10 0000 0001 02") + b"ab"
    longer = bytes.fromhex("0001 0000 000b 01 10 0000 0001 04") + b"abcd"
    assert changed(MODBUS, request, b"ab", b"abcd") == longer


def test_modbus_awaits_no_reply_to_half_a_request_or_to_another_protocols():
    read, dialogue, due = bytes.fromhex("0001 0000 0006 01 03 0000 0001"), MODBUS.start(), []
    for data in (read[:9], read[9:], read[:3] + b"\1" + read[4:]):
        dialogue.send(Message.of(data))
        due.append(dialogue.awaits_reply)
    assert due == [False, True, False]


@pytest.mark.parametrize(
    ("size", "header"),
    [(0, "d0 16"), (12, "dc 16"), (13, "dd 16 00"), (268, "dd 16 ff"), (269, "de 16 0000")],
)
def test_a_coap_option_keeps_its_number_as_its_value_grows(size, header):
    request = b"\x41\1\0\1t\xd3\x16uri\x41x\xffbody"
    expected = b"\x41\1\0\1t" + bytes.fromhex(header) + b"v" * size + b"\x41x\xffbody"
    assert changed(COAP, request, b"uri", b"v" * size) == expected
    assert [each.number for each in parse(expected).options] == [35, 39]
    assert Number(form=Form.COAP).decode(Length("", Form.COAP, 35).encode(size)) == size


def test_a_recorded_coap_request_is_matched_to_its_description():
    description = builtin_description("coap")
    fielded = Matcher(description).fielded(COAP.mark(b"\x41\1\0\1t\xbd\1a-longer-path!"))
    assert description.request_of(fielded).name == "GET"


def test_coap_never_repeats_a_message_id_and_answers_the_servers():
    dialogue, get = COAP.start(), b"\x40\1\xff\xff\x44etag"

    def send(request):
        return dialogue.send(COAP.mark(request))

    assert [send(get)[1][2:4] for _ in range(3)] == [b"\xff\xff", b"\0\0", b"\0\1"]
    notification = b"\x40\x45id\x42v2\x21\7"
    assert dialogue.receive(notification) == ["2.05 Content observed"]
    assert dialogue.receive(notification) == []
    assert send(b"\x60\0\0\0") == ("ACK", b"\x60\0id")
    assert not dialogue.awaits_reply
    assert send(get)[1].endswith(b"\x42v2")
    assert dialogue.awaits_reply


def test_a_secret_in_a_coap_query_ends_with_its_option():
    request = b'\x40\2\0\1\xdd\2\0token=hunter2\3a=b\xff{"password": "swordfish"}'
    found = [request[start:end] for start, end in COAP.credentials(request)]
    assert found == [b"hunter2", b"swordfish"]


def test_modbus_reads_back_what_a_request_has_written():
    write = bytes.fromhex("0009 0000 0006 11 06 0102 abcd")
    read = bytes.fromhex("0009 0000 0006 11 03 0102 0001")
    assert (MODBUS.read_back(write), MODBUS.read_back(read)) == (read, b"")


def test_an_exception_whose_bit_has_overflowed_is_no_success():
    dialogue = MODBUS.start()
    dialogue.send(Message.of(bytes.fromhex("0001 0000 0002 01 94")))
    assert dialogue.receive(bytes.fromhex("0001 0000 0003 01 14 01")) == [
        "exception illegal function"
    ]
