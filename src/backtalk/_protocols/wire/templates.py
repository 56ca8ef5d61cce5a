"""Describing the requests of text protocols, from templates or from HTTP-like samples.

A template is a request with its fields in braces:

    {guest}       a string            {5}           a number
    {A|I|E}       one of these        {5:0-9}       a number with its valid range
                                      {5:length}    a number that is mutated as a length

A request is named by its verb, and by a second word in capitals: "SITE HELP" is SITE_HELP. A name
that comes again is numbered, so the third template that begins with LIST is LIST3.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from backtalk._model.case import Reference
from backtalk._protocols.describe.builders import block, command, group, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Edge
from backtalk._protocols.describe.fields import Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.http_like import HeadProtocol
from backtalk._protocols.wire.lines import CRLF

_PLACE = re.compile(r"\{([^}]*)\}")
_NUMBER = re.compile(r"(\d{1,9})(?::(\d+)-(\d+)|:(length))?")
_VERB = re.compile(r"[A-Z]+")
_NAME = re.compile(r"[A-Z]+(?: [A-Z][A-Z0-9-]+(?= |$))?")

_LENGTH_HEADERS = (b"Content-Length", b"l")
_CHUNK = re.compile(rb"[1-9a-f][0-9a-f]*\r\n([^\r]*)\r\n")
_NAMED_PLACE = re.compile(rb"\0([^\0]*)\0([^\0]*)\0")
_SEQUENCE = re.compile(rb"(\d+)( [A-Z]+)?")


def fields(template: str) -> Iterator[Field | str]:
    for index, part in enumerate(_PLACE.split(template)):
        if index % 2:
            yield _field(part)
        elif part:
            yield part


def _field(text: str) -> Field:
    if number := _NUMBER.fullmatch(text):
        bounds = (int(number[2]), int(number[3])) if number[2] else None
        head = "length" if number[4] else None
        return integer(int(number[1]), form="decimal", bounds=bounds, head=head)  # type: ignore[arg-type]
    return group(text.split("|")) if "|" in text else string(text)


def commands(*templates: str) -> list[Request]:
    names = numbered(_NAME.findall(template)[0].replace(" ", "_") for template in templates)
    requests = []
    for name, template in zip(names, templates, strict=True):
        verb = _VERB.findall(template)[0]
        rest = fields(template.removeprefix(verb) + "\r\n")
        requests.append(Request(name, command(verb, name="verb"), *rest))
    return requests


def numbered(names: Iterable[str]) -> Iterator[str]:
    """A name that comes again is NAME2, NAME3 and so on."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield f"{name}{seen[name]}" if seen[name] > 1 else name


def graph(requests: Iterable[Request], table: Mapping[str, str], rest_after: str) -> list[Edge]:
    """`table` says which names may follow which ("" is the start). Others follow `rest_after`."""
    edges = [
        Edge(source or None, target)
        for sources, targets in table.items()
        for source in sources.split() or [""]
        for target in targets.split()
    ]
    placed = {edge.target for edge in edges}
    return edges + [Edge(rest_after or None, r.name) for r in requests if r.name not in placed]


def requests_of(
    protocol: HeadProtocol, samples: Sequence[bytes], places: Mapping[str, bytes] | None = None
) -> list[Request]:
    """Describe each sample, named by its method. `places` has patterns for more references."""
    methods = (each.split()[0].decode() for each in samples)
    names = numbered("RESPONSE" if "/" in method else method for method in methods)
    return [
        Request(name, *_nodes(_with_places(protocol, sample, places or {})))
        for name, sample in zip(names, samples, strict=True)
    ]


def _with_places(protocol: HeadProtocol, sample: bytes, places: Mapping[str, bytes]) -> bytes:
    """The sample, with each reference written as its name and default between zero bytes."""
    for name, pattern in places.items():
        if found := re.search(pattern, sample):
            place = b"\0%b\0%b\0" % (name.encode(), found[1])
            sample = sample[: found.start(1)] + place + sample[found.end(1) :]
    marked = protocol.mark(sample)
    names = {each.name: each.default for each in marked.segments if type(each) is Reference}
    return marked.render({key: b"\0%b\0%b\0" % (key.encode(), v) for key, v in names.items()})


def _nodes(sample: bytes) -> Iterator[Node | bytes]:
    head, _, body = sample.partition(CRLF * 2)
    start, *headers = head.split(CRLF)
    first, second, third = start.split(b" ", 2)
    if b"/" in first:
        status = integer(int(second), name="status", form="decimal", bounds=(100, 699))
        yield from (*_version(first), b" ", status, b" ", string(third, name="reason"))
    else:
        yield from (command(first, name="method"), b" ", *_text(second), b" ", *_version(third))
    for header in headers:
        name, _, value = header.partition(b": ")
        yield from (CRLF, string(name, head="marker"), b": ", *_value(name, value))
    yield CRLF * 2
    if b"\r\nTransfer-Encoding: chunked" in head:
        yield from _chunks(body)
    else:
        yield block(string(body), name="body") if body else block(name="body")


def _version(text: bytes) -> Iterator[Node | bytes]:
    name, major, minor = re.split(rb"[/.]", text)
    yield from (string(name, name="protocol", head="marker"), b"/")
    yield from (integer(int(major), name="major", form="decimal", bounds=(0, 2)), b".")
    yield integer(int(minor), name="minor", form="decimal", bounds=(0, 1))


def _value(header: bytes, value: bytes) -> Iterator[Node | bytes]:
    if header in _LENGTH_HEADERS:
        yield length("body", name="length", form="decimal")
    elif number := _SEQUENCE.fullmatch(value):
        yield integer(int(number[1]), form="decimal", bounds=(0, (1 << 31) - 1))
        yield from (b" ", command(number[2][1:])) if number[2] else ()
    else:
        yield from _text(value)


def _text(text: bytes) -> Iterator[Node]:
    position = 0
    for place in _NAMED_PLACE.finditer(text):
        if position < place.start():
            yield string(text[position : place.start()])
        yield supplied(place[1].decode(), place[2], name=place[1].decode())
        position = place.end()
    if position < len(text):
        yield string(text[position:])


def _chunks(body: bytes) -> Iterator[Node | bytes]:
    for index, content in enumerate(_CHUNK.findall(body)):
        name = f"chunk {index}"
        yield from (length(name, form="hex"), CRLF, string(content, name=name), CRLF)
    yield from (integer(0, form="hex", head="length"), CRLF * 2)
