"""The built-in seeds of the UDP protocols, played to real servers by backtalk's executors."""

from functools import partial

import pytest

from backtalk._model.settings.target import Target, Transport
from testbed import datagram_servers as servers
from tests.support import PROTOCOLS, run_cases

pytestmark = pytest.mark.servers

DNS_PATHS = [
    ["QUERY NOERROR"] * 3,
    ["QUERY NOERROR", "QUERY NOERROR", "QUERY NXDOMAIN"],
    ["QUERY NOERROR"] * 2,
]
DOWNLOADS = [["DATA", "DATA", "DATA last"], ["OACK", "DATA", "DATA"]]
CONTROLS = [f"control {each}" for each in ("READSTAT", "READVAR", "REQ_NONCE", "READ_MRU")]
ANSWERS = ["Response noError"] * 2


def play(subject, seeds, executor, **settings):
    target = Target(
        command=subject.command,
        directory=subject.folder,
        protocol=subject.protocol,
        uid=subject.uid,
        **settings,
    )
    return run_cases(target, executor, list(map(PROTOCOLS[subject.protocol].case_of, seeds)))


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        (servers.dnsmasq_dns, DNS_PATHS),
        (servers.dnsmasq_tftp, [*DOWNLOADS, ["ERROR illegal operation"]]),
        (servers.atftpd, [*DOWNLOADS, ["ACK"] * 3]),
        (servers.chrony, [["server"] * 2, ["server"]]),
        (partial(servers.chrony, protocol="sntp"), [["server"] * 2]),
        (servers.ntpsec, [["server INIT"] * 2, ["server INIT", *CONTROLS]]),
        (servers.snmpd, [ANSWERS, [*ANSWERS, ANSWERS[0]], ["Report unknownEngineID", *ANSWERS]]),
    ],
    ids=["dns", "dnsmasq-tftp", "atftpd", "ntp", "sntp", "ntpsec", "snmp"],
)
def test_the_seeds_are_accepted(tmp_path, server, expected):
    subject = server(tmp_path)
    outcomes = play(subject, PROTOCOLS[subject.protocol].seeds, "fork")
    assert [outcome.path for outcome in outcomes] == expected


def test_dns_over_tcp(tmp_path):
    subject, protocol = servers.dnsmasq_dns(tmp_path), PROTOCOLS["dns"].over(Transport.TCP)
    outcomes = play(subject, protocol.seeds, "restart", transport=Transport.TCP)
    assert [outcome.path for outcome in outcomes] == DNS_PATHS


@pytest.mark.parametrize("executor", ["restart", "fork"])
def test_dhcp_leases_the_offered_address_directly_and_through_a_relay(tmp_path, executor):
    seeds = *PROTOCOLS["dhcp"].seeds, PROTOCOLS["dhcp"].sample_requests[-3:-1]
    outcomes = play(servers.dnsmasq_dhcp(tmp_path), seeds, executor, fake_ids=True)
    paths = [" ".join(outcome.path) for outcome in outcomes]
    assert paths == ["OFFER ACK ACK ACK", "OFFER ACK", "OFFER ACK"]
    for outcome in outcomes:
        _, offer, request, *_ = outcome.exchanges
        address = offer.received[16:20]
        assert address == request.received[16:20]
        assert b"\x32\4" + address in request.sent
        assert address not in seeds[0][1]
