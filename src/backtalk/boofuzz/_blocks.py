"""boofuzz's blocks, and the fields that are computed from them."""

# ruff: noqa: ANN401 (scripts pass values of any type)

from collections.abc import Callable, Iterable
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from backtalk._model.errors import SetupError
from backtalk._protocols.describe import builders, derived, request
from backtalk._protocols.describe.derived import digest_named
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Context, Field, Node, unknown
from backtalk.boofuzz._primitives import bytes_of
from backtalk.boofuzz._tree import (
    LITTLE_ENDIAN,
    Element,
    ProtocolSessionReference,
    Scope,
    form_of,
    paths_in,
    unsupported,
)
from backtalk.boofuzz.helpers import udp_checksum

__all__ = ["Aligned", "Block", "Checksum", "Mirror", "Repeat", "Request", "Size"]

Children = Iterable[Element] | Element | None
_COMPARISONS = {"==": eq, "!=": ne, ">": gt, ">=": ge, "<": lt, "<=": le}


class Container(Element):
    def __init__(self, name: str | None, children: Children = None, fuzzable: bool = True) -> None:
        super().__init__(name, fuzzable=fuzzable)
        self.stack = [children] if isinstance(children, Element) else list(children or ())

    def push(self, item: Element) -> None:
        self.stack = [*self.stack, item]

    def _nodes(self, scope: Scope) -> list[Node]:
        for _, element in () if self.fuzzable else paths_in(self, ""):
            vars(element)["fuzzable"] = False
        return [child._node(scope) for child in self.stack]


class Request(Container):
    def __init__(self, name: str | None = None, children: Children = None) -> None:
        super().__init__(name, children)

    @property
    def names(self) -> dict[str, Element]:
        return dict(paths_in(self, str(self.name)))

    def render(self) -> bytes:
        return Description([self._described()]).render(str(self.name))

    def _described(self, weight: float = 1) -> request.Request:
        return request.Request(self.name or "", *self._nodes(Scope(self)), weight=weight)


class Block(Container):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = None,
        request: Request | None = None,
        children: Children = None,
        group: str | None = None,
        encoder: Callable[[bytes], bytes] | None = None,
        dep: str | None = None,
        dep_value: Any = None,
        dep_values: Iterable[Any] | None = None,
        dep_compare: str = "==",
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, children, fuzzable)
        if dep_compare not in _COMPARISONS:
            raise unknown("dep_compare", dep_compare, _COMPARISONS)
        self._group, self._encoder, self._dep, self._compare = group, encoder, dep, dep_compare
        wanted = list(dep_values or ()) or [dep_value]
        self._wanted = [bytes_of(each) if isinstance(each, str) else each for each in wanted]

    def _node(self, scope: Scope) -> Node:
        return builders.block(
            *self._nodes(scope),
            name=scope.name(self),
            encoder=self._encoder,
            when=self._condition(scope) if self._dep else None,
            group=scope.name_of(self._group, self) if self._group else "",
        )

    def _condition(self, scope: Scope) -> tuple[str, Callable[[bytes], bool]]:
        source, compare = scope.find(self._dep, self), _COMPARISONS[self._compare]
        combine = all if self._compare == "!=" else any

        def holds(data: bytes) -> bool:
            return combine(
                compare(each, data if isinstance(each, bytes) else source._value_in(data))
                for each in self._wanted
            )

        return scope.name(source), holds


class Aligned(Container):
    def __init__(
        self,
        name: str | None = None,
        modulus: int = 1,
        request: Request | None = None,
        pattern: builders.Text = b"\0",
        children: Children = None,
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, children, fuzzable)
        self._modulus, self._pattern = modulus, bytes_of(pattern)
        if modulus < 1 or not pattern:
            raise SetupError(
                "Aligned has no pattern, or a modulus below 1.",
                "Give a pattern and a modulus above 0.",
            )

    def _node(self, scope: Scope) -> Node:
        return builders.block(*self._nodes(scope), name=scope.name(self), encoder=self._pad)

    def _pad(self, data: bytes) -> bytes:
        """As in boofuzz, what is aligned already grows by a whole modulus."""
        return data + (self._pattern * self._modulus)[: self._modulus - len(data) % self._modulus]


class Size(Element):
    def __init__(
        self,
        name: str | None = None,
        block_name: str | None = None,
        request: Request | None = None,
        offset: int = 0,
        length: int = 4,
        endian: str = LITTLE_ENDIAN,
        output_format: str = "binary",
        inclusive: bool = False,
        signed: bool = False,
        math: Callable[[int], int] | None = None,
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, fuzzable=fuzzable)
        self._of, self._bits, self._form = block_name, 8 * length, form_of(endian, output_format)
        self._offset, self._math = offset + inclusive * length, math

    def _field(self, value: Any, scope: Scope) -> Field:
        of, math = scope.name_of(self._of, self), self._math
        return derived.length(
            of,
            bits=self._bits,
            form=self._form,
            offset=self._offset,
            math=(lambda size: int(math(size))) if math else None,
        )


class Checksum(Element):
    def __init__(
        self,
        name: str | None = None,
        block_name: str | None = None,
        request: Request | None = None,
        algorithm: str | Callable[[bytes], bytes] = "crc32",
        length: int = 0,
        endian: str = LITTLE_ENDIAN,
        ipv4_src_block_name: str | None = None,
        ipv4_dst_block_name: str | None = None,
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, fuzzable=fuzzable)
        self._of, self._algorithm, self._length = block_name, algorithm, length or None
        self._form = form_of(endian)
        self._step = 1 if self._form == "big" else -1
        self._addresses = ipv4_src_block_name, ipv4_dst_block_name
        if algorithm == "udp" and not all(self._addresses):
            raise SetupError(
                "A udp checksum covers two addresses.",
                "Give ipv4_src_block_name and ipv4_dst_block_name.",
            )

    def _field(self, value: Any, scope: Scope) -> Field:
        of, algorithm = scope.name_of(self._of, self), self._algorithm
        if algorithm == "udp":
            return self._of_datagram(of, [scope.name_of(each, self) for each in self._addresses])
        if callable(algorithm):
            return derived.checksum(of, algorithm, size=self._length)
        if algorithm in ("md5", "sha1"):
            return derived.checksum(of, self._hash, size=self._length)
        return derived.checksum(of, algorithm, form=self._form, size=self._length)

    def _hash(self, data: bytes) -> bytes:
        """boofuzz takes a digest for little-endian words of four bytes."""
        digest = digest_named(str(self._algorithm))(data)
        return b"".join(digest[at : at + 4][:: -self._step] for at in range(0, len(digest), 4))

    def _of_datagram(self, of: str, addresses: list[str]) -> Field:
        def compute(context: Context) -> bytes:
            checksum = udp_checksum(context.field(of), *map(context.field, addresses))
            return checksum.to_bytes(2)[:: self._step]

        return derived.computed(compute, reads=(of, *addresses), size=2)


class Repeat(Element):
    def __init__(
        self,
        name: str | None = None,
        block_name: str | None = None,
        request: Request | None = None,
        min_reps: int = 0,
        max_reps: int | None = 25,
        step: int = 1,
        variable: str | None = None,
        default_value: int | ProtocolSessionReference | None = None,
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, fuzzable=fuzzable)
        if isinstance(variable, Element):
            raise unsupported("a primitive as Repeat's variable", "Name a session variable.")
        self._of, self._bounds = block_name, (min_reps, max(min_reps, max_reps or 0))
        self._times = default_value or (ProtocolSessionReference(variable, 0) if variable else 0)

    def _field(self, value: Any, scope: Scope) -> Field:
        return derived.repeat(scope.name_of(self._of, self), times=self._count, bounds=self._bounds)

    def _count(self, context: Context) -> int:
        if isinstance(times := self._times, int):
            return times
        return int(context.variables.get(times.name, times.default_value))


class Mirror(Element):
    def __init__(
        self,
        name: str | None = None,
        primitive_name: str | None = None,
        request: Request | None = None,
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, fuzzable=fuzzable)
        self._of = primitive_name

    def _field(self, value: Any, scope: Scope) -> Field:
        return derived.mirror(scope.name_of(self._of, self))
