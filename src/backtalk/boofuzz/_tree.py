"""What all of boofuzz's elements share, and how their names find each other."""

# ruff: noqa: ANN401 (scripts pass values of any type)

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from backtalk._model.errors import SetupError
from backtalk._protocols.describe import derived
from backtalk._protocols.describe.fields import Field, Node, unknown

__all__ = ["BIG_ENDIAN", "LITTLE_ENDIAN", "ProtocolSessionReference"]

BIG_ENDIAN, LITTLE_ENDIAN = ">", "<"


@dataclass(frozen=True)
class ProtocolSessionReference:
    """As a field's default: the session variable of that name, once a callback has set it."""

    name: str
    default_value: Any


def unsupported(what: str, fix: str) -> SetupError:
    return SetupError(f"backtalk does not support {what}.", fix)


class Element:
    """A primitive or a block. It becomes a field only when the script hands over its graph."""

    _is_frozen = False

    def __init__(
        self,
        name: str | None = None,
        default_value: Any = None,
        fuzzable: bool = True,
        fuzz_values: Iterable[Any] | None = None,
    ) -> None:
        self.name, self.fuzzable = name, fuzzable
        self._default_value, self._fuzz_values = default_value, list(fuzz_values or ())
        self.stack: list[Element] = []

    def __init_subclass__(cls) -> None:
        for method in vars(cls).keys() & {"mutations", "encode", "get_child_data"}:
            raise unsupported(
                f"primitives of your own, as {cls.__name__} with its {method}()",
                "Use Simple with fuzz_values, or a Block with an encoder.",
            )

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_frozen and name != "_is_frozen":
            raise unsupported(
                f"changing {self.name or type(self).__name__} from a callback",
                "Make its default a ProtocolSessionReference, and set that variable instead.",
            )
        super().__setattr__(name, value)

    def _node(self, scope: "Scope") -> Node:
        default = self._default_value
        is_variable = isinstance(default, ProtocolSessionReference)
        field = self._field(default.default_value if is_variable else default, scope)
        choices = tuple(self._field(each, scope).default for each in self._fuzz_values)
        field = replace(field, choices=field.choices + choices, fuzzable=bool(self.fuzzable))
        field = derived.variable(field, default.name) if is_variable else field
        return replace(field, name=scope.name(self))

    def _field(self, value: Any, scope: "Scope") -> Field:
        raise NotImplementedError

    def _value_in(self, data: bytes) -> int:
        """The number in this element's bytes, to compare with a numeric `dep_value`."""
        return int(data)


def paths_in(parent: Element, prefix: str) -> Iterator[tuple[str, Element]]:
    """Each element below `parent`, by its dotted name."""
    for number, child in enumerate(parent.stack, 1):
        if not isinstance(child, Element):
            raise SetupError(f"{child!r:.60} in {prefix} is not a primitive.", "Put it in Static.")
        path = f"{prefix}.{child.name or f'{type(child).__name__}{number}'}"
        yield path, child
        yield from paths_in(child, path)


class Scope:
    """The names of one request. A field is known by its own name, unless another has that too."""

    def __init__(self, request: Element) -> None:
        self._request = request
        self._elements: dict[str, Element] = {str(request.name): request}
        for path, element in paths_in(request, str(request.name)):
            if path in self._elements:
                raise SetupError(f"Two fields are named {path}.", "Rename one.")
            self._elements[path] = element
        self._paths = {element: path for path, element in self._elements.items()}
        self._uses = Counter(element.name for element in self._paths if element is not request)

    def name(self, element: Element) -> str:
        if not element.name or element is self._request:
            return ""
        is_unique = self._uses[element.name] == 1
        return element.name if is_unique else self._paths[element].partition(".")[2]

    def find(self, name: str | None, asker: Element) -> Element:
        """Find an element by name, by dotted path, or by relative path: ".sibling", "..uncle"."""
        name = name or ""
        if levels := len(name) - len(name.lstrip(".")):
            parents = self._paths[asker].split(".")[:-levels]
            name = ".".join([*parents, name[levels:]]).rstrip(".")
        found = [each for each in self._paths if name == each.name and each is not self._request]
        if len(found) > 1:
            raise SetupError(
                f"Several fields are named {name}.",
                f"Give a whole name, such as {self._paths[found[0]]}.",
            )
        element = found[0] if found else self._elements.get(name)
        if element is None or not element.name:
            known = [each.name for each in self._paths if each.name]
            raise unknown(f"field of {self._request.name}", name, known)
        return element

    def name_of(self, name: str | None, asker: Element) -> str:
        return self.name(self.find(name, asker))

    def freeze(self) -> None:
        for element in self._paths:
            element._is_frozen = True


def form_of(endian: str, output_format: str = "binary") -> Literal["big", "little", "decimal"]:
    if output_format not in ("binary", "ascii"):
        raise unknown("output_format", output_format, ("binary", "ascii"))
    if endian not in (">", "!", "big", "<", "little"):
        raise unknown("endian", endian, (BIG_ENDIAN, LITTLE_ENDIAN))
    if output_format == "ascii":
        return "decimal"
    return "little" if endian in ("<", "little") else "big"
