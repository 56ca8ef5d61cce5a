"""WebSocket, HTTP/2 and gRPC as real clients and servers speak them."""

import json
import re
import sys
from dataclasses import replace

import pytest

from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._protocols.builtin.http2 import frames, headers
from backtalk._protocols.detect import recognise
from backtalk._protocols.registry import builtin_description
from backtalk._seeds.framing import framed, requests_in
from testbed.examples import STOCK, Example
from testbed.targets import target_of
from tests.support import CHECKOUT, PROTOCOLS, run_cases, target_for
from tests.support.shop import record_shop, shop_target
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

HTTP, HTTP2 = PROTOCOLS["http"], PROTOCOLS["http2"]
OPCODES = {"0": "CONTINUATION", "1": "TEXT", "2": "BINARY", "8": "CLOSE", "9": "PING"}


def requests_of(traffic, protocol):
    """Of each conversation, as a seed holds them."""
    recordings = [
        Recording("", tuple(Turn(*packet) for packet in each), Boundaries.STREAM)
        for each in traffic.conversations()
    ]
    assert [each.name for each in recognise(recordings)] == [protocol.name]
    return [requests_in(framed(each, protocol)) for each in recordings]


def column(traffic, field, from_client, decode_as):
    side = f"tcp.{'dst' if from_client else 'src'}port == {traffic.port}"
    rows = traffic.fields(f"{field} && {side}", field, decode_as=decode_as)
    return [value for (values,) in rows for value in values.split(",")]


def play(target, protocol, conversations):
    cases = [protocol.case_of(each) for each in conversations]
    return run_cases(target, "reconnect", cases)


def test_websockets_with_aiohttp(tmp_path):
    traffic = record_shop(tmp_path, "websockets")
    heard = traffic.heard_by(HTTP)
    opcodes = column(traffic, "websocket.opcode", True, "http")
    assert heard.labels == ["GET", *map(OPCODES.get, opcodes)]
    assert heard.states == ["101", *traffic.client_output.splitlines()]
    assert "1" in column(traffic, "websocket.pmc", True, "http"), "nothing was compressed"

    (requests,) = requests_of(traffic, HTTP)
    assert b'\x81\x8b\0\0\0\0{"next": 1}' in requests
    target = shop_target(tmp_path, "websockets", HTTP)
    (outcome,) = play(target, HTTP, [requests])
    assert outcome.path == heard.states
    assert b'\x81\x12{"event": "price"}' in [each.received for each in outcome.exchanges]


ECHO = """
from websockets.sync.server import serve
def echo(connection):
    for message in connection:
        connection.send(message)
serve(echo, "127.0.0.1", 8080).serve_forever()
"""


def test_websockets_accepts_the_built_in_seed_that_upgrades(tmp_path):
    target = target_for(sys.executable, tmp_path, "-c", ECHO, protocol="http")
    (outcome,) = play(target, HTTP, HTTP.seeds[-1:])
    assert outcome.path == ["101", "TEXT", "CLOSE 1000"]


def test_libwebsockets_understands_the_described_frames(tmp_path):
    description = builtin_description("http")
    upgrade = HTTP.seeds[-1][0].replace(
        b"\r\n\r\n", b"\r\nSec-WebSocket-Protocol: lws-mirror-protocol\r\n\r\n"
    )
    names = "TEXT TEXT_BEGUN PING CONTINUATION CONTINUATION_FINAL BINARY PONG CLOSE"
    wrong = [description.render("CONTINUATION")], [b"\x81\x81\0\0\0\0\xff"]
    conversations = [
        [upgrade, *each] for each in ([*map(description.render, names.split())], *wrong)
    ]
    server = STOCK / "usr/bin/libwebsockets-test-server"
    right, *refused = play(target_for(server, tmp_path, protocol="http"), HTTP, conversations)
    assert right.path[:3] == ["101", "TEXT", "TEXT"]
    assert "PONG" in right.path
    assert right.path[-1] == "CLOSE 1000"
    assert [each.path for each in refused] == [["101", "CLOSE 1002"], ["101", "CLOSE 1007"]]


# nghttp's long header takes a CONTINUATION frame, and its later requests use the header table.
CLIENTS = """
url=http://127.0.0.1:8080
nghttp -n -b 7 $url/ $url/files/ $url/missing
nghttp -n --continuation $url/
each=(curl -s -o /dev/null --http2-prior-knowledge)
"${each[@]}" -u tester:secret $url/private/
"${each[@]}" -T users $url/uploads/a.txt
"""


def test_nghttp_and_curl_with_nginx(tmp_path):
    target = target_of(Example("nginx"), tmp_path)
    traffic = record_traffic(target.directory, target.command, CLIENTS, 8080)
    heard, conversations = traffic.heard_by(HTTP2), requests_of(traffic, HTTP2)
    statuses = [each for each in heard.states if each.isdigit()]
    assert statuses == column(traffic, "http2.headers.status", False, "http2")
    assert statuses[:3] + statuses[-2:] == ["200", "200", "404", "200", "201"]
    sent = [frame for each in heard.requests for _, frame in frames.frames_in(each)]
    assert [str(each.kind) for each in sent] == column(traffic, "http2.type", True, "http2")
    assert frames.CONTINUATION in [each.kind for each in sent]

    paths = re.findall(rb"\x05:path.(/[\w/.]*)", b"".join(map(b"".join, conversations)), re.S)
    assert [each.decode() for each in paths] == column(traffic, "http2.headers.path", True, "http2")
    (target.directory / "root/uploads/a.txt").unlink()
    again = [state for each in play(target, HTTP2, conversations) for state in each.path]
    assert sorted(again) == sorted(heard.states)


def test_tshark_reads_what_is_sent_for_the_built_in_seeds(tmp_path):
    target = target_of(Example("nginx"), tmp_path)
    client = f"{sys.executable} {CHECKOUT}/tests/support/play_seeds.py http2 tcp 8080"
    traffic = record_traffic(target.directory, target.command, client, 8080)
    plain = [f for seed in HTTP2.seeds for e in seed for _, f in frames.frames_in(e)]
    blocks = [each.content for each in plain if each.kind == frames.HEADERS]
    names = [each[slice(*e.name)].decode() for each in blocks for e in headers.literals(each)]
    assert column(traffic, "http2.header.name", True, "http2") == names
    assert "Indexed Header Field" in column(traffic, "http2.header.repr", True, "http2")
    states = [state for _, states in json.loads(traffic.client_output) for state in states]
    assert " ".join(filter(str.isdigit, states)) == "200 200 206 200 405 405 404"


def test_nginx_understands_each_described_frame(tmp_path):
    description = builtin_description("http2")
    cases = [[description.render(name) for name in path] for path in description.paths]
    outcomes = play(target_of(Example("nginx"), tmp_path), HTTP2, cases)
    errors = {
        path[-1]: state
        for path, outcome in zip(description.paths, outcomes, strict=True)
        for state in outcome.path
        if state == "400" or not (state.isdigit() or HTTP2.accepts(state))
    }
    # nginx has no use for these, and no server takes a client's promise.
    assert errors.keys() == {"CONNECT", "OPTIONS", "TRAILERS", "PUSH_PROMISE"}


def test_nginx_agrees_to_http2_in_tls(tmp_path, keys):
    target = target_of(Example("nginx"), tmp_path)
    config = target.directory / "nginx.conf"
    tls = f"ssl http2; ssl_certificate {keys}/cert.pem; ssl_certificate_key {keys}/key.pem;"
    config.write_text(config.read_text().replace("8080 http2;", f"8080 {tls}"))
    (outcome,) = play(replace(target, tls=True), HTTP2, [HTTP2.seeds[0][:4]])
    assert outcome.path == ["SETTINGS", "SETTINGS ACK", "200", "200"]


def test_grpcio_with_itself(tmp_path):
    traffic = record_shop(tmp_path, "grpc")
    states = [each for each in traffic.heard_by(HTTP2).states if each.startswith("gRPC")]
    assert [e for e in states if e != "gRPC message"] == traffic.client_output.splitlines()
    assert states.count("gRPC message") == len(
        column(traffic, "grpc.message_length", False, "http2")
    )
    (requests,) = requests_of(traffic, HTTP2)
    calls = [each for each in requests if frames.GRPC_TYPE in each]
    bodies = [frame.content for e in calls for _, frame in frames.frames_in(e) if not frame.kind]
    sizes = column(traffic, "grpc.message_length", True, "http2")
    assert [str(len(each) - 5) for each in bodies] == sizes
    assert len(calls) == len(sizes) == 6

    target = shop_target(tmp_path, "grpc", HTTP2)
    (outcome,) = play(target, HTTP2, HTTP2.seeds[-1:])
    assert [each for each in outcome.path if each.startswith("gRPC")] == [
        *("gRPC message", "gRPC OK", "gRPC message")
    ]
