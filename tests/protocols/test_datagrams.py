"""DNS, TFTP, DHCP, NTP, SNTP and SNMP. The tables include what AFLNet's parsers get wrong."""

from copy import copy
from random import Random
from struct import pack

import pytest

from backtalk._model.case import Close, Length, Message, Open, resolve
from backtalk._model.protocol import Listen
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.target import Transport
from backtalk._protocols.wire.ber import encode
from backtalk._search.mutate.default import CaseMutator
from tests.protocols.replies import dhcp, dns, ntp, snmp
from tests.support import PROTOCOLS

DNS, TFTP, DHCP, NTP, SNTP, SNMP = ALL = [
    PROTOCOLS[name] for name in ("dns", "tftp", "dhcp", "ntp", "sntp", "snmp")
]
DNS_TCP = DNS.over(Transport.TCP)
QUERY, TIME, GET = DNS.seeds[0][0], NTP.seeds[0][0], SNMP.seeds[0][0]
READ, WRITE = b"\0\1a\0octet\0", b"\0\2a\0octet\0"


def name_of(value):
    return f"{value.name}-{value.transport}" if hasattr(value, "transport") else ""


def block(number, data):
    return pack("!HH", 3, number) + data


def ack(number):
    return pack("!HH", 4, number)


def sent(dialogue, protocol, request):
    return dialogue.send(protocol.mark(request))[1]


@pytest.mark.parametrize(
    ("protocol", "reply", "state", "accepts"),
    [
        (DNS, dns.reply(0x8180, [dns.ADDRESS] * 3, [dns.edns()]), "QUERY NOERROR", True),
        (DNS, dns.reply(0x8500, [dns.ADDRESS]), "QUERY NOERROR", True),
        (DNS, dns.reply(0x8180), "QUERY NOERROR empty", True),
        (DNS, dns.reply(0x8380), "QUERY NOERROR truncated", True),
        (DNS, dns.reply(0x8183), "QUERY NXDOMAIN", True),
        (DNS, dns.reply(0x8000, [dns.ADDRESS], [dns.edns(1)]), "QUERY BADVERS", False),
        (DNS, dns.reply(0xA805), "UPDATE REFUSED", False),
        (DNS, dns.reply(0xF80F), "(other) (other)", False),
        (DNS, dns.reply(0x8181)[:12], "QUERY FORMERR", False),
        (DNS, QUERY, "malformed", False),
        (DNS_TCP, dns.prefixed(dns.reply(0x8182)), "QUERY SERVFAIL", False),
        (TFTP, block(1, bytes(512)), "DATA", True),
        (TFTP, block(513, b""), "DATA last", True),
        (TFTP, ack(7), "ACK", True),
        (TFTP, b"\0\6tsize\x009\0", "OACK", True),
        (TFTP, b"\0\5\0\1gone\0", "ERROR file not found", False),
        (TFTP, b"\0\5\1\1\0", "ERROR (other)", False),
        (TFTP, b"\0\3\0", "malformed", False),
        (DHCP, dhcp.reply(b"\x0c\3\x35\1\6\0\x35\1\2"), "OFFER", True),
        (DHCP, dhcp.reply(b"\x35\1\6"), "NAK", False),
        (DHCP, dhcp.reply(b"\x34\1\1", boot_file=b"\x35\1\5\xff"), "ACK", True),
        (DHCP, dhcp.reply(b"\xff\x35\1\5"), "BOOTP", True),
        (DHCP, DHCP.seeds[0][0], "malformed", False),
        (NTP, ntp.reply(), "server", True),
        (NTP, ntp.reply(stratum=1, reference=b"RATE"), "server", True),
        (NTP, ntp.reply(0xE4, 0, bytes(4)), "server unsynchronised", True),
        (NTP, ntp.reply(0xE4, 0, b"RATE"), "server RATE", False),
        (NTP, ntp.reply(0xE4, 0, b"XYZW"), "server (other)", False),
        (NTP, ntp.reply() + bytes(4), "server crypto-NAK", False),
        (NTP, ntp.reply(0x22), "passive", True),
        (NTP, ntp.control(0x82, data=b"leap=0"), "control READVAR", True),
        (NTP, ntp.control(0xC2, status=0x0500), "control error variable", False),
        (NTP, b"\x97\0\3\0\x40\0\0\0", "private error", False),
        (SNTP, ntp.reply(0x1C, 0, b"DENY"), "server DENY", False),
        (SNTP, ntp.reply()[:47], "malformed", False),
        (SNMP, snmp.v2c(snmp.pdu(value=encode(4, bytes(300)))), "Response noError", True),
        (SNMP, snmp.v2c(snmp.pdu(status=2)), "Response noSuchName", False),
        (SNMP, snmp.v2c(snmp.pdu(value=b"\x81\0")), "Response noSuchInstance", False),
        (SNMP, snmp.v3(snmp.pdu(status=17)), "Response notWritable", False),
        (SNMP, snmp.REPLIES[0], "Report unknownEngineID", True),
        (SNMP, snmp.v3(snmp.pdu(0xA8, name="1.3.6.1.6.3.15.1.1.5.0")), "Report wrongDigest", False),
        (SNMP, snmp.v3(snmp.pdu(), flags=3), "encrypted", True),
        (SNMP, snmp.v2c(snmp.pdu())[:-1], "malformed", False),
    ],
    ids=name_of,
)
def test_a_reply_is_one_state(protocol, reply, state, accepts):
    assert protocol.start().receive(reply) == [state]
    assert protocol.accepts(state) is accepts


@pytest.mark.parametrize(
    ("protocol", "request_", "label", "awaits_reply"),
    [
        (DNS, QUERY, "QUERY A", True),
        (DNS, QUERY[:-1], "QUERY", False),
        (DNS, QUERY[:12] + b"\xc0\x0c\0\x0f\0\1", "QUERY MX", True),  # a name that points at itself
        (DNS, dns.reply(0x8180), "(other)", False),
        (DNS_TCP, dns.prefixed(QUERY), "QUERY A", True),
        (DNS_TCP, b"\1\0" + QUERY, "QUERY A", False),
        (TFTP, READ, "RRQ", True),
        (TFTP, ack(1), "ACK", False),
        (DHCP, DHCP.seeds[0][0], "DISCOVER", True),
        (DHCP, DHCP.seeds[0][-1], "RELEASE", False),
        (NTP, TIME, "client", True),
        (NTP, TIME[:-1], "client", False),
        (NTP, ntp.reply(0x25), "broadcast", False),
        (SNMP, GET, "Get", True),
        (SNMP, snmp.v2c(snmp.pdu(0xA7)), "TrapV2", False),
        (SNMP, GET[:-1], "(other)", False),
    ],
    ids=name_of,
)
def test_requests_are_named_and_some_are_owed_a_reply(protocol, request_, label, awaits_reply):
    dialogue = protocol.start()
    assert dialogue.send(Message.of(request_)) == (label, request_)
    assert dialogue.awaits_reply is awaits_reply


@pytest.mark.parametrize("protocol", [*ALL, DNS_TCP], ids=name_of)
def test_a_raw_file_is_cut_into_its_datagrams(protocol):
    for seed in protocol.seeds:
        assert protocol.frame(b"".join(seed)) == list(seed)
    # A short TFTP block has no end of its own.
    samples = [each for each in protocol.sample_requests if (protocol, each[:2]) != (TFTP, b"\0\3")]
    assert protocol.frame(b"".join(samples)) == samples


@pytest.mark.parametrize(
    ("protocol", "requests"),
    [
        (TFTP, [WRITE, block(1, READ.ljust(512, b"\0")), block(2, b"\0\4\0\0"), READ, ack(1)]),
        (TFTP, [WRITE + b"BlkSize\x008\0", block(1, bytes(8)), block(2, b""), b"\0\5\0\0no\0"]),
        (DHCP, [dhcp.reply(b"\1\4\xff\xff\xff\0"), dhcp.reply(b"") + bytes(99), dhcp.reply(b"")]),
        (NTP, [TIME + pack("!I20x", 7), TIME + pack("!I16x", 32), TIME, TIME]),
    ],
    ids=name_of,
)
def test_contents_do_not_pass_for_boundaries(protocol, requests):
    assert protocol.frame(b"".join(requests)) == requests


@pytest.mark.parametrize("protocol", [*ALL, DNS_TCP], ids=name_of)
def test_no_other_protocol_claims_the_seeds(protocol):
    rivals = [each for each in PROTOCOLS.values() if protocol.transport in each.transports]
    rivals = [each.over(protocol.transport) for each in rivals]
    for first, *_ in protocol.seeds:
        assert [each.name for each in rivals if each.recognises_request(first)] == [protocol.name]
    for rival in rivals:
        claimed = [seed for seed in rival.seeds if protocol.recognises_request(seed[0])]
        assert rival.name == protocol.name or not claimed


def test_deep_nesting_is_marked_only_so_far():
    nested = b""
    for _ in range(5000):
        nested = encode(0x30, nested)
    message = SNMP.mark(nested)
    assert message.with_defaults() == nested
    assert 5 < len(lengths_in(message)) < 20


@pytest.mark.parametrize(
    "steps",
    [
        [(READ, True, block(1, bytes(512))), (ack(9), False, None), (ack(1), True, block(2, b"")),
         (ack(2), False, None), (READ, True, None)],
        [(READ, True, b"\0\6blksize\x008\0"), (ack(0), True, block(1, bytes(8))),
         (ack(1), True, None)],
        [(WRITE, True, ack(0)), (block(1, bytes(512)), True, ack(1)),
         (block(2, b"a"), True, ack(2)), (block(3, b""), False, None)],
        [(WRITE, True, b"\0\5\0\2\0"), (block(1, b""), False, None)],
    ],
)  # fmt: skip
def test_tftp_follows_a_transfer_to_its_port(steps):
    dialogue = TFTP.start()
    for request, is_owed_a_reply, reply in steps:
        dialogue.send(Message.of(request))
        assert dialogue.awaits_reply is is_owed_a_reply
        assert dialogue.answers_last_sender is (request not in (READ, WRITE))
        if reply:
            dialogue.receive(reply)


def test_dhcp_asks_for_the_offered_address_of_the_offering_server():
    discover, request, renew, *_ = DHCP.frame(b"".join(DHCP.seeds[0]))
    dialogue = DHCP.start()
    assert sent(dialogue, DHCP, request) == request
    dialogue.receive(dhcp.REPLIES[0])
    dialogue.receive(dhcp.REPLIES[2])  # a NAK names no address
    assert b"\x32\4" + dhcp.OFFERED + b"\x36\4" + dhcp.SERVER in sent(dialogue, DHCP, request)
    assert sent(dialogue, DHCP, renew)[12:16] == dhcp.OFFERED
    assert sent(dialogue, DHCP, discover) == discover


@pytest.mark.parametrize(
    ("relay", "expected"),
    [
        ([0, 0, 0, 0], [Listen("0.0.0.0", 68)]),
        ([127, 0, 0, 2], [Listen("127.0.0.2", 67)]),
        ([127, 0, 0, 1], []),
        ([192, 0, 2, 1], []),
    ],
)
def test_dhcp_listens_where_the_reply_will_go(relay, expected):
    dialogue, discover = DHCP.start(), DHCP.seeds[0][0]
    dialogue.send(Message.of(discover[:24], bytes(relay), discover[28:]))
    assert (dialogue.side_requests, dialogue.awaits_reply) == (expected, bool(expected))


def test_an_ntp_extension_counts_its_own_header():
    *head, _, close = NTP.mark(TIME + pack("!HH12x", 0x0104, 16)).segments
    assert Message.of(*head, bytes(32), close).with_defaults() == TIME + pack("!HH32x", 0x0104, 36)


def test_ntp_sends_the_live_nonce_with_its_count():
    dialogue = NTP.start()
    dialogue.receive(ntp.control(0x8C, data=b"nonce=0123abcd\r\n"))
    assert sent(dialogue, NTP, NTP.seeds[1][-1])[10:].startswith(b"\0\x17nonce=0123abcd, frags=2")


def test_snmp_addresses_the_discovered_engine():
    discovery, get, _ = SNMP.seeds[2]
    dialogue = SNMP.start()
    dialogue.receive(snmp.REPLIES[0])
    label, data = dialogue.send(SNMP.mark(get))
    assert (label, data.count(snmp.ENGINE_ID)) == ("Get", 2)
    assert snmp.ENGINE_ID + b"\2\1\7\2\3\1\x11\x70" in data
    signed = SNMP.sample_requests[-2]
    assert [sent(dialogue, SNMP, each) for each in (discovery, signed)] == [discovery, signed]


def lengths_in(message):
    parts = zip(message.segments, resolve(message.segments, {}), strict=True)
    return [part for segment, part in parts if type(segment) is Length]


def skeleton(message):
    """The literals between fields. An edit there moves the lengths from where they are read."""
    segments = (None, *message.segments, None)
    return [
        each
        for before, each, after in zip(segments, segments[1:], segments[2:], strict=False)
        if type(each) is bytes and (type(before), type(after)) != (Open, Close)
    ]


@pytest.mark.parametrize(
    ("protocol", "request_", "lengths"),
    [
        (DNS, DNS.seeds[1][1], 5),
        (DNS_TCP, DNS_TCP.seeds[1][1], 6),
        (DHCP, DHCP.sample_requests[-2], 6),
        (NTP, NTP.seeds[1][2], 1),
        (SNMP, GET, 14),
        (SNMP, SNMP.seeds[2][1], 29),
    ],
    ids=name_of,
)
def test_mutants_mostly_keep_their_lengths_right(protocol, request_, lengths):
    original = protocol.mark(request_)
    assert len(lengths_in(original)) == lengths
    alone = copy(protocol)
    alone.seeds = alone.sample_requests = ()
    mutator, rng = CaseMutator(alone, []), Random(1)
    seed = Seed(0, protocol.case_of([request_]), (), False)
    mutator.add(seed)
    mutants = [step.message for _ in range(900) for step in mutator.mutate(Choice(seed, 0), rng)]
    resized = [
        each
        for each in mutants
        if lengths_in(each) != lengths_in(original) and skeleton(each) == skeleton(original)
    ]
    # Marking the bytes anew finds only those lengths that are right.
    right = sum(len(lengths_in(protocol.mark(e.with_defaults()))) >= lengths for e in resized)
    assert len(resized) > 30
    assert len(resized) / 2 < right < len(resized)
