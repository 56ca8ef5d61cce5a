"""MQTT, DICOM, SSH, TLS and DTLS: exact states, labels and boundaries."""

import pytest

from backtalk._model.case import Message
from backtalk._protocols.builtin.tls.samples import SEEDS as RECORDED_TLS
from backtalk._protocols.wire.binary import vector
from tests.protocols.replies import dicom, dtls, ssh, tls
from tests.support import PROTOCOLS

CONNECT, _, PUBLISH_AT_MOST_ONCE, PUBLISH, PUBACK, *_ = PROTOCOLS["mqtt"].seeds[0]
CONNECT_5 = PROTOCOLS["mqtt"].seeds[2][0]
ASSOCIATE, STORE, IMAGE, _, FIRST_HALF, SECOND_HALF, RELEASE = PROTOCOLS["dicom"].seeds[1]
BANNER, KEXINIT, KEXDH_INIT, NEWKEYS, *_ = PROTOCOLS["ssh"].seeds[0]
HELLO, KEY_EXCHANGE, CHANGE_CIPHER = RECORDED_TLS[0]
FIRST_HELLO, SECOND_HELLO, *_ = PROTOCOLS["dtls"].seeds[0]


def response(*numbers):
    return dicom.pdu(4, dicom.fragment(3, dicom.command(*numbers)))


def certificate(start, end):
    return dtls.record(22, dtls.fragment(11, bytes(30), start, end))


# A state that refuses its request begins with "!".
REPLIES = {
    "mqtt": {
        "reasons": (b"\x20\2\0\0\x20\2\0\5\x20\2\0\x63", "CONNACK 0, !CONNACK 5, !CONNACK other"),
        "after a long PUBLISH": (
            b"\x32\x80\x80\1\0\1t" + b"\xd0\0" * 8190 + b"x\x40\2\0\1",
            "PUBLISH QoS 1, PUBACK 0",
        ),
        "one filter refused": (b"\x90\4\0\1\2\x80", "!SUBACK 128"),
        "with properties": (b"\x40\4\0\1\x10\0\xe0\2\x82\0", "PUBACK 16, !DISCONNECT 130"),
        "a length of five bytes": (b"\x20\xff\xff\xff\xff\0\xd0\0", "!malformed"),
        "no reason": (b"\x20\0\xd0\0", "!malformed, PINGRESP"),
    },
    "dicom": {
        "later PDUs": (
            dicom.accept(3, 0) + response(0x8001, 0) + dicom.pdu(6, bytes(4)),
            "A-ASSOCIATE-AC, C-STORE-RSP success, A-RELEASE-RP",
        ),
        "no context": (dicom.accept(3, 4), "!A-ASSOCIATE-AC no context"),
        "rejected": (dicom.pdu(3, b"\0\1\1\7"), "!A-ASSOCIATE-RJ called title"),
        "aborted": (
            dicom.pdu(7, bytes(4)) + dicom.pdu(7, b"\0\0\2\2"),
            "!A-ABORT, !A-ABORT unexpected PDU",
        ),
        "statuses": (
            b"".join(response(0x8021, each) for each in (0xB000, 0xA801, 0xC123, 0x122, 0x7777)),
            "C-MOVE-RSP warning, !C-MOVE-RSP failure A8xx, !C-MOVE-RSP failure Cxxx, "
            "!C-MOVE-RSP failure 0122, !C-MOVE-RSP failure",
        ),
        "two fragments in a PDU": (dicom.REPLIES[2], "C-FIND-RSP pending, data set"),
        "a command in two PDUs": (b"".join(dicom.REPLIES[3:5]), "!C-STORE-RSP failure A7xx"),
        "a long data set": (
            response(1, 0, 1) + dicom.pdu(4, dicom.fragment(2, dicom.accept(0) * 500)),
            "C-STORE-RQ, data set",
        ),
        "another protocol": (b"HTTP/1.1 400 Bad Request\r\n", "!malformed"),
    },
    "ssh": {
        "lines first": (b"a\r\nSSH\n" * 50 + ssh.REPLIES[0], "!text, banner, KEXINIT"),
        "ciphertext": (
            ssh.BANNER + ssh.packet(b"\x15") + ssh.packet(b"\x14") + ssh.packet(b"\x34"),
            "banner, NEWKEYS, encrypted",
        ),
        "no MAC before NEWKEYS": (
            ssh.BANNER + ssh.packet(b"\3\0\0\0\1") + ssh.packet(b"\1\0\0\0\3"),
            "banner, !UNIMPLEMENTED, !DISCONNECT key_exchange_failed",
        ),
        "text for a packet": (ssh.BANNER + b"Invalid identification.\r\n", "banner, !malformed"),
    },
    "tls": {
        "three in a record": (tls.REPLIES[0], "ServerHello, Certificate, ServerHelloDone"),
        "one in two records": (tls.REPLIES[1], "ServerKeyExchange"),
        "alerts": (
            b"".join(tls.record(21, each) for each in (b"\2\x28", b"\2\x32", b"\2\xee", b"\1\0")),
            "!alert handshake_failure, !alert decode_error, !alert other, alert close_notify",
        ),
        "ciphertext": (
            tls.CHANGE_CIPHER + tls.REPLIES[0] + tls.record(21, b"\2\x28" * 13),
            "ChangeCipherSpec, encrypted, encrypted",
        ),
        "retry": (
            tls.retry_request(b"c")
            + tls.CHANGE_CIPHER
            + tls.record(22, tls.server_hello())
            + tls.record(23, tls.message(14)),
            "HelloRetryRequest, ChangeCipherSpec, ServerHello, encrypted",
        ),
        "empty records": (tls.record(22, b"") * 3 + tls.record(23, b""), "encrypted"),
        "another protocol": (b"HTTP/1.1 400 Bad Request\r\n", "!malformed"),
    },
    "dtls": {
        "records and fragments": (
            b"".join(dtls.REPLIES[1:3]),
            "ServerHello, Certificate, ServerHelloDone",
        ),
        "out of order": (
            certificate(20, 30) + certificate(0, 12) + certificate(8, 20),
            "Certificate",
        ),
        "a gap": (certificate(0, 15) * 2 + certificate(16, 30), ""),
        "empty records": (dtls.record(22, b"") * 2 + dtls.REPLIES[4], "!alert handshake_failure"),
        "a record within ciphertext": (dtls.record(22, dtls.REPLIES[4], epoch=1), "encrypted"),
        "cut short": (dtls.REPLIES[0] + dtls.REPLIES[0][:-1], "HelloVerifyRequest, !malformed"),
        "a fragment too long": (dtls.record(22, dtls.fragment(2, bytes(9))[:-1]), "!malformed"),
    },
}


@pytest.mark.parametrize(
    ("name", "row"), [(name, row) for name in REPLIES for row in REPLIES[name]]
)
def test_states(name, row):
    protocol, (data, expected) = PROTOCOLS[name], REPLIES[name][row]
    for size in (len(data),) if name == "dtls" else (len(data), 1):
        dialogue = protocol.start()
        chunks = [data[start : start + size] for start in range(0, len(data), size)]
        states = [state for chunk in chunks for state in dialogue.receive(chunk)]
        states += dialogue.pause(closed=False)
        assert ", ".join("!" * (not protocol.accepts(each)) + each for each in states) == expected


def send(dialogue, name, request):
    return dialogue.send(PROTOCOLS[name].mark(request))


# A request that is owed a reply ends with "?".
@pytest.mark.parametrize(
    ("name", "requests", "expected"),
    [
        ("mqtt", [CONNECT, PUBLISH_AT_MOST_ONCE, PUBLISH], "CONNECT?, PUBLISH, PUBLISH?"),
        ("mqtt", [PUBLISH[:-1], b"\0", PUBACK], "PUBLISH, (other)?, PUBACK"),
        ("dicom", [ASSOCIATE, STORE, IMAGE], "A-ASSOCIATE-RQ?, C-STORE-RQ, data set?"),
        ("dicom", [STORE, FIRST_HALF, SECOND_HALF], "C-STORE-RQ, data set, data set?"),
        ("dicom", [IMAGE, RELEASE, RELEASE[:-1]], "data set, A-RELEASE-RQ?, A-RELEASE-RQ"),
        ("ssh", [BANNER, KEXINIT, KEXDH_INIT], "banner, KEXINIT?, KEXDH_INIT?"),
        ("ssh", [BANNER, NEWKEYS, KEXDH_INIT], "banner, NEWKEYS, encrypted"),
        ("tls", [HELLO, KEY_EXCHANGE, HELLO[:-1]], "ClientHello?, ClientKeyExchange, (partial)"),
        ("tls", [CHANGE_CIPHER, HELLO], "ChangeCipherSpec, encrypted?"),
        ("dtls", PROTOCOLS["dtls"].seeds[2], "ClientHello?, ClientHello, ClientHello?"),
    ],
)
def test_labels_and_which_requests_await_a_reply(name, requests, expected):
    dialogue = PROTOCOLS[name].start()
    labels = [send(dialogue, name, each)[0] + "?" * dialogue.awaits_reply for each in requests]
    assert ", ".join(labels) == expected


@pytest.mark.parametrize(
    ("name", "requests"),
    [
        ("mqtt", [b"\x30\x80\1" + bytes(128), b"\xc0\0", b"\x30\x7fcut"]),
        ("ssh", [b"hello\r\n" + BANNER, ssh.packet(b"\2"), NEWKEYS, b"\xa7cipher" + KEXINIT]),
        ("ssh", [BANNER, NEWKEYS, KEXDH_INIT + b"m" * 32, KEXINIT + b"m" * 32]),
        ("dtls", [dtls.record(23, FIRST_HELLO, epoch=1), dtls.record(22, b""), FIRST_HELLO]),
    ],
)
def test_boundaries(name, requests):
    assert PROTOCOLS[name].frame(b"".join(requests)) == requests


@pytest.mark.parametrize(("connect", "state"), [(CONNECT, "SUBACK 2"), (CONNECT_5, "SUBACK 1")])
def test_mqtt_replies_are_read_in_the_clients_version(connect, state):
    dialogue = PROTOCOLS["mqtt"].start()
    send(dialogue, "mqtt", connect)
    assert dialogue.receive(b"\x90\6\0\1\2\1\0\1") == [state]


def test_mqtt_acknowledges_the_id_that_the_server_chose():
    dialogue = PROTOCOLS["mqtt"].start()
    dialogue.receive(b"\x32\6\0\1t\x12\x34x")
    assert send(dialogue, "mqtt", PUBACK)[1] == b"\x40\2\x12\x34"


def test_the_cookie_of_a_tls_retry_is_sent_back():
    def hello(cookie):
        extensions = vector(2, b"\0\x2c", vector(2, vector(2, cookie)))
        return tls.record(22, tls.message(1, bytes(35) + b"\0\2\x13\1\1\0" + extensions))

    dialogue = PROTOCOLS["tls"].start()
    dialogue.receive(tls.retry_request(b"the live one"))
    assert send(dialogue, "tls", hello(b"old"))[1] == hello(b"the live one")


@pytest.mark.parametrize("live", [b"c", b"c" * 255])
@pytest.mark.parametrize("recorded", [b"", b"an old cookie"])
@pytest.mark.parametrize("tail_sizes", [[], [4], [4, 2]])
def test_the_dtls_cookie_is_filled_in_with_all_lengths_around_it(live, recorded, tail_sizes):
    def records(cookie):
        hello = b"\xfe\xfd" + bytes(33) + vector(1, cookie) + b"\0\2\xc0\xa8\1\0"
        cuts = [0, *(len(hello) - size for size in tail_sizes), len(hello)]
        fragments = map(dtls.fragment, [1] * 3, [hello] * 3, cuts, cuts[1:])
        return [dtls.record(22, each) for each in fragments]

    dialogue = PROTOCOLS["dtls"].start()
    dialogue.receive(dtls.verify_request(live))
    steps = PROTOCOLS["dtls"].split(b"".join(records(recorded)))
    assert [dialogue.send(step.message)[1] for step in steps] == [
        each[:5] + number.to_bytes(6) + each[11:] for number, each in enumerate(records(live))
    ]


def test_dtls_leaves_encrypted_records_as_they_are():
    dialogue, encrypted = PROTOCOLS["dtls"].start(), dtls.record(22, SECOND_HELLO[13:], epoch=1)
    send(dialogue, "dtls", FIRST_HELLO)
    dialogue.receive(dtls.verify_request(b"cookie"))
    assert send(dialogue, "dtls", encrypted) == ("encrypted", encrypted)


def test_ssh_pads_an_edited_packet_to_whole_blocks():
    segments = PROTOCOLS["ssh"].mark(ssh.packet(b"\2" + vector(4, b"old"))).segments
    for text in (b"x" * size for size in range(20)):
        edited = Message.of(*(text if each == b"old" else each for each in segments))
        assert PROTOCOLS["ssh"].start().send(edited)[1] == ssh.packet(b"\2" + vector(4, text))
