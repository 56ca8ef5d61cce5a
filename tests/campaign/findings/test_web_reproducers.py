"""Reproducers for protocols that mask or compress. Each is tried before it is offered."""

import pytest

from backtalk._campaign.findings.faults import describe
from backtalk._campaign.findings.reproducer.build import reproducer_of
from backtalk._protocols.builtin.http2 import frames
from backtalk._protocols.builtin.http2.headers import literal
from backtalk._protocols.echoes import learn
from backtalk._protocols.websocket.frames import Frame
from backtalk._target.local import LocalServer
from tests.support import PROTOCOLS, in_worker
from tests.support.shop import shop_target

pytestmark = pytest.mark.servers


def _reproducer(server, steps):
    """With the values that the server issues, as a seed would have them."""
    local = LocalServer(server)
    outcomes = [local.play(steps) for _ in range(2)]
    finding = describe(outcomes[0], steps)
    return finding.title, reproducer_of(local, finding, [each.exchanges for each in outcomes])


def test_websocket(tmp_path):
    http = PROTOCOLS["http"]
    messages = b'{"watch": {"channel": "audit-trail"}}', b'{"next": 1}'
    upgrade = http.seeds[-1][0].replace(b"GET / ", b"GET /live ")
    steps = http.case_of([upgrade, *(Frame(0x81, each).plain() for each in messages)])
    title, reproducer = in_worker(shop_target(tmp_path, "websockets", http), _reproducer, steps)
    assert title.startswith("IndexError in answer")
    assert '{"next": 1}' in reproducer.source, reproducer.remark


def call(stream, method, message, token=b""):
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":authority": b"a",
        b":path": b"/Shop/" + method,
        b"content-type": frames.GRPC_TYPE,
        b"te": b"trailers",
        b"authorization": b"Bearer " + token,
    }
    block = b"".join(literal(*each) for each in headers.items())
    data = b"\0" + len(message).to_bytes(4) + message
    return frames.Frame(1, 4, stream, block).encode() + frames.Frame(0, 1, stream, data).encode()


def test_grpc_with_a_token_that_the_server_issues(tmp_path):
    http2, token = PROTOCOLS["http2"], b"0123456789abcdef"
    requests = [
        http2.seeds[0][0],
        call(1, b"Login", b"\x0a\6tester\x12\x08\x0a\6secret"),
        call(3, b"Redeem", b"\x12\x09\x0a\7STAFF50", token),
        call(5, b"Checkout", b"", token),
    ]
    issued = frames.Frame(0, 0, 1, b"\0\0\0\0\x12\x0a\x10" + token).encode()
    steps = learn(http2.case_of(requests), [b"", b"", issued, b"", b""]).case
    title, reproducer = in_worker(shop_target(tmp_path, "grpc", http2), _reproducer, steps)
    assert title.startswith("ZeroDivisionError in total")
    assert "client.issued(" in reproducer.source, reproducer.remark
    assert "client.bad_part = " in reproducer.source
