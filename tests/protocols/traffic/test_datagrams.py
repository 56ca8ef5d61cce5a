"""DNS, TFTP, DHCP, NTP, SNTP and SNMP between real clients and servers, checked against tshark."""

import pytest

from testbed import datagram_servers as servers
from tests.support import PROTOCOLS
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers


def record(subject, client, udp=True):
    return record_traffic(subject.folder, subject.command, client, subject.port, udp=udp, uid=0)


def heard_and_framed(traffic, name):
    """Also checks that the datagrams, end to end as in a raw file, are cut apart again."""
    heard = traffic.heard_by(PROTOCOLS[name])
    if traffic.transport == "udp":
        assert PROTOCOLS[name].frame(b"".join(heard.requests)) == heard.requests
        assert PROTOCOLS[name].recognises_request(heard.requests[0])
    return heard


def column(traffic, display_filter, name):
    return [value for (value,) in traffic.fields(f"({display_filter}) && !icmp", name)]


@pytest.mark.parametrize("udp", [True, False])
def test_dig_with_dnsmasq(tmp_path, udp):
    questions = (
        "www.example.org A example.org MX +subnet=127.0.0.0/24 www.example.org TXT +noedns "
        "gone.example.org AAAA elsewhere.test A example.org SOA +opcode=notify"
    )
    client = f"dig -r @127.0.0.1 {'+notcp' if udp else '+tcp +keepopen'} {questions}"
    traffic = record(servers.dnsmasq_dns(tmp_path), client, udp)
    heard = heard_and_framed(traffic, "dns")
    assert heard.labels == ["QUERY A", "QUERY MX", "QUERY TXT", "QUERY AAAA", "QUERY A", "NOTIFY"]
    assert heard.states == [
        *("QUERY NOERROR", "QUERY NOERROR", "QUERY NOERROR empty"),
        *("QUERY NXDOMAIN", "QUERY REFUSED", "NOTIFY REFUSED"),
    ]
    assert column(traffic, "dns.flags.response == 1", "dns.flags.rcode") == [*"000355"]
    if not udp:
        sizes = column(traffic, "dns.flags.response == 0", "dns.length")
        assert [len(request) - 2 for request in heard.requests] == list(map(int, sizes))


def test_curl_with_atftpd(tmp_path):
    client = """
        curl -sS -o got.txt tftp://127.0.0.1/file.txt
        curl -sS --tftp-blksize 1024 -T got.txt tftp://127.0.0.1/new.txt
        ! curl -sS --tftp-no-options tftp://127.0.0.1/gone.txt
    """
    traffic = record(servers.atftpd(tmp_path), client)
    assert (tmp_path / "new.txt").read_bytes() == servers.TFTP_FILE
    heard = heard_and_framed(traffic, "tftp")
    assert " ".join(heard.labels) == "RRQ ACK ACK ACK ACK WRQ DATA DATA RRQ"
    assert ", ".join(heard.states) == (
        "OACK, DATA, DATA, DATA last, OACK, ACK, ACK, ERROR file not found"
    )
    assert "".join(column(traffic, "tftp", "tftp.opcode")) == "16434343426343415"


def test_udhcpc_with_dnsmasq(tmp_path):
    script = tmp_path / "configure"
    script.write_text('#!/bin/sh\necho "$1 $ip from $serverid"\n')
    script.chmod(0o755)
    client = f"{servers.BUSYBOX} udhcpc -i lo -f -q -n -B -s {script} -x hostname:box"
    traffic = record(servers.dnsmasq_dhcp(tmp_path), client)
    heard = heard_and_framed(traffic, "dhcp")
    assert (heard.labels, heard.states) == (["DISCOVER", "REQUEST"], ["OFFER", "ACK"])
    assert column(traffic, "dhcp", "dhcp.option.dhcp") == [*"1235"]
    (address,) = set(column(traffic, "dhcp.type == 2", "dhcp.ip.your"))
    assert f"bound {address} from 127.0.0.1" in traffic.client_output
    segments = PROTOCOLS["dhcp"].mark(heard.requests[1]).segments
    referred = {".".join(map(str, each.default)) for each in segments if hasattr(each, "default")}
    assert referred == {address, "127.0.0.1"}


@pytest.mark.parametrize("name", ["ntp", "sntp"])
def test_time_clients_with_chrony(tmp_path, name):
    subject = servers.chrony(tmp_path)
    # Both only print the clock's offset.
    client = {
        "ntp": f"{subject.command[0]} -Q -u root 'server 127.0.0.1 iburst maxsamples 1'",
        "sntp": "/usr/bin/python3 /usr/bin/ntpdig -p 2 -g 0 127.0.0.1",
    }[name]
    traffic = record(subject, client)
    heard = heard_and_framed(traffic, name)
    modes = column(traffic, "ntp", "ntp.flags.mode")
    assert "4" in modes
    assert heard.labels == ["client"] * modes.count("3")
    assert heard.states == ["server"] * modes.count("4")


def test_ntpq_with_ntpsec(tmp_path):
    commands = "-c 'rv 0 stratum' -c 'rv 0 nothing' -c mrulist"
    traffic = record(
        servers.ntpsec(tmp_path), f"/usr/bin/python3 {servers.NTPQ} -n {commands} 127.0.0.1"
    )
    heard = heard_and_framed(traffic, "ntp")
    assert ", ".join(heard.states).replace("control ", "") == (
        "READSTAT, READVAR, READSTAT, error variable, REQ_NONCE, READ_MRU"
    )
    replies = "ntp.ctrl.flags2.r == 1"
    assert column(traffic, replies, "ntp.ctrl.flags2.opcode") == ["1", "2", "1", "2", "12", "10"]


def test_net_snmp_tools_with_snmpd(tmp_path):
    client = """
        export MIBS= SNMP_PERSISTENT_DIR=$PWD/client; system=1.3.6.1.2.1.1
        snmpget -v1 -c public 127.0.0.1 $system.5.0
        snmpget -v1 -c public 127.0.0.1 $system.99.0
        snmpget -v2c -c public 127.0.0.1 $system.99.0
        snmpset -v2c -c private 127.0.0.1 $system.6.0 i 1
        snmpbulkget -v2c -c public 127.0.0.1 $system
        snmpwalk -v3 -u initial 127.0.0.1 $system.5
        ! snmpget -v3 -u stranger 127.0.0.1 $system.5.0
    """
    traffic = record(servers.snmpd(tmp_path), "set +e" + client)
    heard = heard_and_framed(traffic, "snmp")
    assert " ".join(heard.labels) == "Get Get Get Set GetBulk Get GetNext GetNext Get Get"
    assert [state.split()[1] for state in heard.states] == [
        *("noError", "noSuchName", "noSuchObject", "wrongType", "noError"),
        *("unknownEngineID", "noError", "noError", "unknownEngineID", "unknownUserName"),
    ]
    assert column(traffic, "udp.srcport == 161", "snmp.error_status") == [*"0207000000"]
    assert column(traffic, "udp.srcport == 161", "snmp.data") == [*"2222282288"]
