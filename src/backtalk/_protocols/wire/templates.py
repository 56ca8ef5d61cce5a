"""Writing the requests of text protocols as templates, and their graphs as tables."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from backtalk._protocols.describe.builders import command, group, integer, string
from backtalk._protocols.describe.description import Edge
from backtalk._protocols.describe.fields import Field
from backtalk._protocols.describe.request import Request

_PLACE = re.compile(r"\{([^}]*)\}")
_NUMBER = re.compile(r"(\d{1,9})(?::(\d+)-(\d+)|:(length))?")
_VERB = re.compile(r"[A-Z]+")
_NAME = re.compile(r"[A-Z]+(?: [A-Z][A-Z0-9-]+(?= |$))?")


def fields(template: str) -> Iterator[Field | str]:
    """In braces stand {text}, {one|of|these}, a number {5}, {5:0-9} or {5:length}."""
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
    """A line each. It is named by its verb, and by a second word in capitals if there is one."""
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
    """`table` says which names may follow which. "" is the start of a conversation."""
    edges = [
        Edge(source or None, target)
        for sources, targets in table.items()
        for source in sources.split() or [""]
        for target in targets.split()
    ]
    placed = {edge.target for edge in edges}
    return edges + [Edge(rest_after or None, r.name) for r in requests if r.name not in placed]
