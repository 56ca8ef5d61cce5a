"""Modbus and CoAP between real clients and servers, checked against tshark."""

import sys

import pytest

from backtalk._protocols.builtin.coap.wire import METHODS, parse
from backtalk._protocols.describe.description import steps_of
from backtalk._protocols.registry import builtin_description, protocol_of
from testbed.examples import STOCK, Example
from testbed.targets import target_of
from tests.support import PROGRAMS, PROTOCOLS, backtalk, backtalk_json, compile_program, run_cases
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

MBPOLL = """
poll() { mbpoll -p 1502 -1 "$@"; }
poll -t 0 127.0.0.1 1
poll -t 0 127.0.0.1 1 0 1
poll 127.0.0.1 7
poll 127.0.0.1 $(seq 100)
for table in 0 1 3 4; do poll -t $table -c 100 127.0.0.1 || true; done
"""


def last_states(target):
    """For each described request, after those that lead to it."""
    protocol, description = protocol_of(target), builtin_description(target.protocol)
    ways = [(*before[0], name) for name, before in description.preambles.items()]
    cases = [sum((steps_of(protocol, description, name) for name in way), ()) for way in ways]
    outcomes = zip(ways, run_cases(target, "fork", cases), strict=True)
    return {way[-1]: ", ".join(outcome.exchanges[-1].states) for way, outcome in outcomes}


def test_mbpoll_with_libmodbus(tmp_path):
    target = target_of(Example("libmodbus"), tmp_path)
    traffic = record_traffic(tmp_path, target.command, MBPOLL, 1502)
    heard = traffic.heard_by(PROTOCOLS["modbus"])
    fields = "mbtcp.len", "modbus.func_code", "modbus.exception_code"
    rows = traffic.fields("mbtcp", *fields, decode_as="mbtcp")
    requests, replies = rows[::2], rows[1::2]
    assert [[str(len(each) - 6), str(each[7]), ""] for each in heard.requests] == requests
    assert " ".join(heard.labels) == (
        "WRITE_SINGLE_COIL WRITE_MULTIPLE_COILS WRITE_SINGLE_REGISTER WRITE_MULTIPLE_REGISTERS "
        "READ_COILS READ_DISCRETE_INPUTS READ_INPUT_REGISTERS READ_HOLDING_REGISTERS"
    )
    # The server has no inputs.
    assert [code for _, _, code in replies] == ["", "", "", "", "", "2", "2", ""]
    assert traffic.client_output.count("Illegal data address") == 2
    refusals = ["exception illegal data address"] * 2
    assert heard.states == [*heard.labels[:5], *refusals, heard.labels[7]]


def test_libmodbus_understands_each_function_that_it_has(tmp_path):
    states = last_states(target_of(Example("libmodbus"), tmp_path))
    assert "exception illegal data value" not in states.values()
    assert " ".join(sorted(name for name, state in states.items() if state == name)) == (
        "MASK_WRITE_REGISTER READ_COILS READ_HOLDING_REGISTERS READ_WRITE_MULTIPLE_REGISTERS "
        "REPORT_SERVER_ID WRITE_MULTIPLE_COILS WRITE_MULTIPLE_REGISTERS WRITE_SINGLE_COIL "
        "WRITE_SINGLE_REGISTER"
    )


def test_a_fault_behind_two_registers_is_found_from_one_poll(tmp_path):
    server = compile_program(tmp_path / "registers", PROGRAMS / "registers.c", "-g", "-lmodbus")
    traffic = record_traffic(tmp_path, [server], "mbpoll -p 1502 -1 -c 4 127.0.0.1", 1502)
    options = "-i", traffic.capture, "-o", "out", "--seed", 3, "--execs", 200_000
    backtalk("fuzz", *options, "--stop-on-finding", "--", server, cwd=tmp_path, expect=1)
    (finding,) = backtalk_json("findings", tmp_path / "out")
    assert finding["title"] == "SIGSEGV in count_read"
    (reproducer,) = tmp_path.glob("out/findings/*/reproduce.py")
    played = record_traffic(tmp_path, [server], f"! {sys.executable} -IS {reproducer}", 1502)
    assert "The server failed" in played.client_output


COAP_CLIENT = f"""
coap() {{ {STOCK}/usr/bin/coap-client-notls -B 3 "$@"; }}
coap -m put -b 64 -e "$(seq 40)" coap://127.0.0.1/example_data
coap -b 64 coap://127.0.0.1/example_data
coap -N 'coap://127.0.0.1/a-path-of-more-than-13-bytes?with=query'
coap -m delete coap://127.0.0.1/.well-known/core
coap -s 1 coap://127.0.0.1/example_data
"""


def test_coap_client_with_coap_server(tmp_path):
    target, protocol = target_of(Example("libcoap"), tmp_path), PROTOCOLS["coap"]
    traffic = record_traffic(tmp_path, target.command, COAP_CLIENT, 5683, udp=True)
    heard = traffic.heard_by(protocol)
    rows = traffic.fields("udp.dstport == 5683 && !icmp", "coap.code", "coap.opt.desc")
    assert heard.labels == [METHODS[int(code)] for code, _ in rows]
    assert all(map(protocol.recognises_request, heard.requests))
    for request, (_, options) in zip(heard.requests, rows, strict=True):
        numbers = [each.split()[1] for each in options.split(",") if each.startswith("Type")]
        assert [str(each.number) for each in parse(request).options] == numbers
    codes = [int(code) for (code,) in traffic.fields("udp.srcport == 5683 && !icmp", "coap.code")]
    assert [each[:4] for each in heard.states] == [f"{n >> 5}.{n & 31:02}" for n in codes]
    assert ", ".join(heard.states[:7]) == (
        "2.31 Continue, 2.01 Created, 2.05 Content more, 2.05 Content, 4.04 Not Found, "
        "4.05 Method Not Allowed, 2.05 Content observed"
    )


def test_coap_server_understands_the_described_requests(tmp_path):
    states = last_states(target_of(Example("libcoap"), tmp_path))
    refused = {n for n, state in states.items() if state and not PROTOCOLS["coap"].accepts(state)}
    # It is no proxy, and lacks these options and methods.
    assert " ".join(sorted(refused)) == (
        "FETCH GET_PROXY GET_QUICK_BLOCK GET_SCHEME IPATCH PATCH POST_OSCORE PUT_QUICK_BLOCK"
    )
    assert (states["PUT_BLOCK1"], states["GET_BLOCK1"]) == ("2.01 Created", "2.05 Content")
