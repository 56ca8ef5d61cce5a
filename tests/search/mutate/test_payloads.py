"""JSON, forms and protobuf within requests: finding them, editing them, and guessing into them."""

import json
from random import Random
from urllib.parse import parse_qsl

import pytest

from backtalk._model.case import Echo, Message, Send
from backtalk._model.outcome import Operands
from backtalk._model.roles import PROBE, Choice, Seed
from backtalk._model.settings.search import Method, Search
from backtalk._protocols.builtin.http2.frames import Frame
from backtalk._protocols.registry import builtin_description
from backtalk._protocols.wire.marks import with_echo
from backtalk._search.methods.build import build_parts
from backtalk._search.mutate.default import CaseMutator
from backtalk._search.mutate.havoc import Havoc
from backtalk._search.mutate.payloads import placed
from backtalk._search.mutate.payloads.base import Stock
from backtalk._search.mutate.payloads.placed import payloads_in, with_text
from tests.support import PROTOCOLS, case
from tests.support.protocols import WITH_SEEDS

DOCUMENT = b'{"sku": "apple", "qty": 3, "tags": ["a", null], "box": {"fragile": true}}'
FORM = b"sku=apple&qty=3&note=a%20b"
FORMATS = "json", "form", "protobuf"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def order(sku=b"apple", quantity=3):
    """{1: "shop", 2: {1: sku, 2: quantity}}"""
    item = b"\x0a" + varint(len(sku)) + sku + b"\x10" + varint(quantity)
    return b"\x0a\4shop\x12" + varint(len(item)) + item


def post(body):
    return b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def websocket(body):
    size = bytes([128 | len(body)]) if len(body) < 126 else b"\xfe" + len(body).to_bytes(2)
    return b"\x81" + size + bytes(4) + body


def grpc(message):
    return Frame(0, 1, 1, b"\0" + len(message).to_bytes(4) + message).encode()


# For each: the protocol, a request around a payload, and how to take the payload out again.
CARRIERS = {
    "http": ("http", post, lambda sent: sent.partition(b"\r\n\r\n")[2]),
    "websocket": ("http", websocket, lambda sent: sent[6 if sent[1] < 254 else 8 :]),
    "http2": ("http2", lambda body: Frame(0, 1, 1, body).encode(), lambda sent: sent[9:]),
    "grpc": ("http2", grpc, lambda sent: sent[14:]),
    "mqtt": (
        "mqtt",
        lambda body: b"\x30" + varint(3 + len(body)) + b"\0\1t" + body,
        lambda sent: sent.partition(b"\0\1t")[2],
    ),
    "lines": ("lines", lambda body: b"PUT %b\r\n" % body, lambda sent: sent[4:-2]),
}


def parts_for(protocol, *requests, **options):
    seed = Seed(1, protocol.case_of(requests), (), False, initial=True)
    parts = build_parts(Search().changed(**options), protocol, ())
    parts.mutator.add(seed)
    return parts, Choice(seed, 0)


def mutants(parts, choice, count, names=FORMATS):
    rng = Random(1)
    made = ((parts.mutator.mutate(choice, rng), parts.mutator.last_mutation) for _ in range(count))
    return [each for each, name in made if name in names]


def edited_payloads(carrier, payload, count=1000):
    """Each is checked to be in a request whose lengths are right."""
    name, around, within = CARRIERS[carrier]
    parts, choice = parts_for(PROTOCOLS[name], around(payload))
    sent = [each[0].message.with_defaults() for each in mutants(parts, choice, count)]
    sent = [each for each in sent if len(each) < 1 << 16]
    assert all(each == around(within(each)) for each in sent)
    return list(map(within, sent))


def as_pairs(text):
    """None if it is too deep for Python."""
    try:
        return json.loads(text, object_pairs_hook=tuple, parse_int=lambda digits: int(digits[:99]))
    except RecursionError:
        return None


@pytest.mark.parametrize("carrier", ["http", "websocket", "http2", "mqtt", "lines"])
def test_json_stays_json_and_the_lengths_around_it_stay_right(carrier):
    documents = edited_payloads(carrier, DOCUMENT, 500)
    assert len(documents) > 200
    assert len(set(documents)) > 100
    for each in documents:
        as_pairs(each)  # raises unless it is JSON


def test_json_gets_each_kind_of_edit():
    documents = edited_payloads("http", DOCUMENT, 2000)
    objects = [each for each in map(as_pairs, documents) if type(each) is tuple]
    quantities = [value for pairs in objects for key, value in pairs if key == "qty"]
    assert set(map(type, quantities)) == {int, float, str, bool, list, tuple, type(None)}
    numbers = {each for each in quantities if type(each) is int}
    assert {-1, 0, 1 << 31} <= numbers
    assert max(numbers) > 1 << 62
    keys = [[key for key, _ in pairs] for pairs in objects]
    assert ["sku", "tags", "box"] in keys
    assert ["sku", "qty", "qty", "tags", "box"] in keys
    assert ["sku", "qty", "tags", "box", "fragile"] in keys
    assert any(b"[" * 1000 in each for each in documents)


def test_a_key_that_the_server_gives_is_tried():
    parts, choice = parts_for(PROTOCOLS["http"], post(DOCUMENT))
    choice.seed.heard = b'HTTP/1.1 200 OK\r\n\r\n{"is_admin": false}'
    parts.mutator.add(choice.seed)
    sent = [each[0].message.with_defaults() for each in mutants(parts, choice, 4000)]
    assert any(each.endswith(b',"is_admin": false}') for each in sent)


def test_forms_and_queries_stay_what_they_are():
    forms = [parse_qsl(each.decode(), True) for each in edited_payloads("http", FORM)]
    assert [("sku", "apple"), ("qty", "-1"), ("note", "a b")] in forms
    assert [("sku", "apple"), ("note", "a b")] in forms
    assert any(key.endswith("[]") for form in forms for key, _ in form)
    parts, choice = parts_for(PROTOCOLS["http"], b"GET /a?%b HTTP/1.1\r\n\r\n" % FORM)
    lines = {each[0].message.with_defaults() for each in mutants(parts, choice, 1000)}
    assert len(lines) > 100
    assert all(e.startswith(b"GET /a?") and e.split()[2:] == [b"HTTP/1.1"] for e in lines)


@pytest.mark.parametrize("carrier", ["grpc", "http", "mqtt"])
def test_googles_parser_reads_what_is_made_of_protobuf(carrier):
    enum = pytest.importorskip("google.protobuf.type_pb2").Enum
    errors = pytest.importorskip("google.protobuf.message").DecodeError
    edited, read = edited_payloads(carrier, order()), []
    for each in edited:
        try:
            read.append(enum.FromString(each))
        except errors:
            continue  # a string that is not UTF-8, or text where the schema has a message
    assert len(read) > 0.75 * len(edited) > 300
    items = [item for each in read for item in each.enumvalue]
    assert {-1, 0, -(2**31)} <= {item.number for item in items}
    assert any(len(item.name) > 200 and item.number == 3 for item in items)


def test_a_live_value_stays_live_beside_an_edit():
    protocol, request = PROTOCOLS["http"], post(b'{"token": "cafe1234", "qty": 3}')
    echo = Echo(rb"token=(\w+)", b"cafe1234")
    message = with_echo(protocol.mark(request), request.index(b"cafe"), echo)
    parts, _ = parts_for(protocol, request)
    made = mutants(parts, Choice(Seed(2, (Send(message),), (), False), 0), 300)
    live = {each[0].message.with_echoes([b"token=new"]).with_defaults() for each in made}
    assert post(b'{"token": "new", "qty": -1}') in live


def number(seen, wanted):
    return Operands.CONSTANT, *((each % 2**64).to_bytes(8, "little") for each in (seen, wanted))


def json_fields(payload):
    document = json.loads(payload)
    return document["sku"].encode(), document["qty"]


def form_fields(payload):
    form = dict(parse_qsl(payload.decode()))
    return form["sku"].encode(), int(form["qty"])


def protobuf_fields(payload):
    (item,) = pytest.importorskip("google.protobuf.type_pb2").Enum.FromString(payload).enumvalue
    return item.name.encode(), item.number


@pytest.mark.parametrize(
    ("carrier", "payload", "read"),
    [
        ("http", DOCUMENT, json_fields),
        ("http", b'{"sku":"a","qty":3,"pad":"%b"}' % (b"x" * 70), json_fields),
        ("websocket", DOCUMENT, json_fields),
        ("http2", DOCUMENT, json_fields),
        ("http", FORM, form_fields),
        ("grpc", order(), protobuf_fields),
    ],
)
def test_what_a_server_compares_a_value_with_is_put_into_that_value(carrier, payload, read):
    """The server compares lengths first, as Go does, and its word needs escaping."""
    name, around, within = CARRIERS[carrier]
    parts, choice = parts_for(PROTOCOLS[name], around(payload))
    rng, secret, guessed = Random(1), b'gold & "rare"', set()
    for _ in range(700):
        mutant, mutation = parts.mutator.mutate(choice, rng), parts.mutator.last_mutation
        try:
            sent = mutant[0].message.with_defaults()
            sku, quantity = read(within(sent))
            log = [number(quantity, 987_654), number(len(sku), len(secret))]
        except Exception:
            continue  # the server would refuse it
        if mutation == PROBE:
            log += [(Operands.BYTES, sku, secret)] * (len(sku) == len(secret))
            parts.comparison_learner.study(choice, mutant, log, rng)
        elif mutation == "guess" and sent == around(within(sent)):
            guessed |= {sku, quantity}
    assert {secret, 987_654, -1} <= guessed


def test_any_bytes_can_be_searched_and_edited():
    rng, stock, count = Random(1), Stock((), ()), 0
    havoc = Havoc(lambda rng: rng.choice((b'"', b"\\", b"{", b"]", b",", b"&", b"\x0a\0", b"NaN")))
    for _ in range(3000):
        message = Message.of(havoc.mutate(rng.choice((DOCUMENT, FORM, order())), rng))
        for each in payloads_in(message, False):
            stock.learn(each.payload)
            count += bool(each.edited(each.payload.edit(stock, rng)))
            start = rng.randrange(len(each.payload.data))
            with_text([each], start, start + rng.randrange(9), b'"\xff')
    assert count > 500


@pytest.mark.parametrize("protocol", WITH_SEEDS, ids=lambda each: each.name)
def test_no_other_protocols_own_fields_are_taken_for_a_payload(protocol):
    messages = [step.message for seed in protocol.seeds for step in protocol.case_of(seed)]
    found = {e.payload.name for each in messages for e in payloads_in(each, protocol.is_text)}
    expected = {"http": {"json", "form"}, "http2": {"form", "protobuf"}}
    assert found == expected.get(protocol.name, set())


def test_without_payloads_no_message_is_searched_and_the_mutants_are_the_same(monkeypatch):
    protocol, seed = PROTOCOLS["ftp"], Seed(1, case("USER a", "CWD b"), (), False, initial=True)
    whole = build_parts(Search(comparisons=False, several_clients=False), protocol, ()).mutator
    probing, plain = build_parts(Search(), protocol, ()).mutator, CaseMutator(protocol, ())
    for each in (whole, probing, plain):
        each.add(seed)
    monkeypatch.delattr(placed, "payloads_in")
    made = [
        [mutator.mutate(Choice(seed, n % 3), rng) for n in range(200)]
        for mutator, rng in ((whole, Random(1)), (plain, Random(1)), (probing, Random(1)))
    ]
    assert made[0] == made[1]


@pytest.mark.parametrize("method", sorted(set(Method) - {Method.AUTO}))
def test_the_papers_methods_keep_their_own_mutators(method):
    search = Search().changed(method=method, filter=False)
    protocol = PROTOCOLS["http"]
    if method is Method.SPFUZZ:
        protocol = protocol.with_description(builtin_description("http"))
    assert "payloads" not in type(build_parts(search, protocol, ()).mutator).__module__
