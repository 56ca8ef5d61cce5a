"""Parsing SPFuzz's description language. Its statements are read as data, and never run."""

import ast
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, get_args, get_origin

from backtalk._model.case import Form
from backtalk._model.errors import SetupError
from backtalk._protocols.describe import builders, derived
from backtalk._protocols.describe.description import Description, Edge
from backtalk._protocols.describe.fields import Block, Field, HeadClass, Node, Number, unknown
from backtalk._protocols.describe.request import Request

_MAX_LINES_IN_A_CALL = 100
_HEADING = re.compile(r"[\w.-]+:?")
# Sulley's way to indent a block.
_IF_BLOCK = re.compile(r"^if +(s_block_start *\(.*\)) *:(?= *(?:#|$))")
_IMPORT_ALL = re.compile(r"from [\w.]+ import \*")
# What a word processor or a PDF makes of quotes and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\u202f\u3000", "\"\"''   ")
_INVISIBLE = " \t\f\ufeff\u200b\u00a0"
_CONSTANTS = {"BIG_ENDIAN": b">", "LITTLE_ENDIAN": b"<"}

_TYPES = {"cmd": HeadClass.COMMAND, **{each.value: each for each in HeadClass}}
_PARTS = {"HEAD": True, "CONTENT": False}
_ORDERS = {"<": Form.LITTLE, ">": Form.BIG}
_WANTED = {
    bytes: "text in quotes",
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    tuple: "a list",
}


class Statement(NamedTuple):
    where: str
    name: str
    arguments: tuple[object, ...] = ()
    """Text is bytes: UTF-8, in which an escape such as \\xff stands for that one byte."""
    keywords: dict[str, object] | None = None
    """None for a bare word."""


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise SetupError(f"{where}: {error.problem}", error.fix) from None


def statements(file: str, text: str) -> Iterator[Statement]:
    """Indentation means nothing, and a call may go on over several lines."""
    lines = [line.strip(_INVISIBLE) for line in text.split("\n")]
    lines = [_IF_BLOCK.sub(r"\1", line) for line in lines]
    start = 0
    while start < len(lines):
        where, bare = f"{file}, line {start + 1}", lines[start].partition("#")[0].strip()
        if _HEADING.fullmatch(bare):
            yield Statement(where, bare.rstrip(":"))
        elif bare and not _IMPORT_ALL.fullmatch(bare):
            with located(where):
                nodes, more = _parsed(lines[start : start + _MAX_LINES_IN_A_CALL])
                found = [each for node in nodes if (each := _statement(where, node))]
            yield from found
            start += more
        start += 1


def _parsed(lines: list[str]) -> tuple[list[ast.stmt], int]:
    """The statements that begin on the first line, and how many more lines they take."""
    if lines[0].startswith("with "):
        raise SetupError(
            f"{lines[0][:60]!r} needs indentation, which means nothing in this language.",
            "Write s_block_start(name) and s_block_end(), or use backtalk.boofuzz in a .py file.",
        )
    reason = ""
    for more in range(len(lines)):
        text = "\n".join(lines[: more + 1])
        for spelling in dict.fromkeys((text, text.translate(_TYPOGRAPHY))):
            try:
                with warnings.catch_warnings(action="ignore"):
                    # A character for each UTF-8 byte, so that an escape such as \xff is a byte too.
                    return ast.parse(spelling.encode().decode("latin-1")).body, more
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                reason = reason or getattr(error, "msg", "it is not text")
    raise SetupError(
        f"{lines[0][:60]!r} cannot be read: {reason}.",
        'Write one call on a line, such as s_string("USER", type="cmd").',
    )


def _statement(where: str, node: ast.stmt) -> Statement | None:
    match node:
        case ast.Expr(ast.Constant(str())):
            return None
        case ast.Expr(ast.Name(word)):
            return Statement(where, word)
        case ast.Expr(ast.Call(function, arguments, keywords)):
            named = {str(each.arg): _value(each.value) for each in keywords}
            return Statement(where, ast.unparse(function), tuple(map(_value, arguments)), named)
    raise _not_the_language(node)


def _value(node: ast.expr) -> object:
    match node:
        case ast.Constant(str(text)):
            # Each character is a byte (see `_parsed`), but for those of an escape such as \u20ac.
            return b"".join(
                bytes([ord(each)]) if each <= "\xff" else each.encode(errors="replace")
                for each in text
            )
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Name(word):
            return _CONSTANTS.get(word, word.encode("latin-1", "replace"))
        case ast.Call(ast.Name("s_get"), [name], []):
            return _value(name)
        case ast.Call(ast.Name(function), [ast.Constant()], []) if function.startswith("s_"):
            raise unknown("function for a message", function, ["s_get"])
    raise _not_the_language(node)


def _not_the_language(node: ast.AST) -> SetupError:
    return SetupError(
        f"{ast.unparse(node)[:60]!r} is code, and this file is read without being run.",
        "Write calls with constant arguments, or a .py file that imports backtalk.describe.",
    )


def parse(
    files: Sequence[tuple[str, str]], requests: Iterable[Request] = (), edges: Iterable[Edge] = ()
) -> Description:
    """Each file is a name and a text. They may come in any order, and refer to `requests`."""
    messages = _Messages(Description(requests).requests)
    links = _Links(messages.requests, list(edges))
    later: list[Statement] = []
    for name, text in files:
        for statement in statements(name, text):
            if statement.name in links.verbs:
                later.append(statement)
            elif statement.keywords is not None or statement.name in messages.verbs:
                messages.where = statement.where
                _perform(statement, messages.verbs, links.verbs)
            elif messages.is_open:  # Between messages, a bare word is a heading.
                _perform(statement, messages.verbs)
        messages.end_of_file()
    for statement in later:
        _perform(statement, links.verbs)
    return Description(links.requests.values(), links.edges)


def _perform(
    statement: Statement, verbs: dict[str, Callable[..., None]], others: Iterable[str] = ()
) -> None:
    with located(statement.where):
        if statement.name not in verbs:
            raise unknown("statement", statement.name, [*verbs, *others])
        signature = inspect.signature(verbs[statement.name])
        for keyword in statement.keywords or ():
            if keyword not in signature.parameters:
                raise unknown(f"argument of {statement.name}", keyword, signature.parameters)
        try:
            given = signature.bind(*statement.arguments, **statement.keywords or {}).arguments
        except TypeError as error:
            raise SetupError(
                f"{statement.name}: {error}.", f"It takes: {', '.join(signature.parameters)}."
            ) from None
        hints = {name: each.annotation for name, each in signature.parameters.items()}
        verbs[statement.name](**{n: _converted(n, v, hints[n]) for n, v in given.items()})


def _converted(name: str, value: object, hint: Any) -> object:  # noqa: ANN401
    kinds = get_args(hint) if get_origin(hint) not in (None, tuple) else (hint,)
    for kind in kinds:
        if get_origin(kind) is tuple and isinstance(value, tuple):
            items = get_args(kind)
            if ... in items or len(items) == len(value):
                return tuple(_converted(name, each, items[0]) for each in value)
        elif kind is str and isinstance(value, bytes):
            return value.decode(errors="replace")
        elif type(value) is kind or (kind is float and type(value) is int):
            return value
    shown = value.decode(errors="replace") if isinstance(value, bytes) else value
    wanted = "two numbers, as (1, 3)" if kinds[0] == tuple[int, int] else None
    wanted = wanted or _WANTED[get_origin(kinds[0]) or kinds[0]]
    raise SetupError(f"{name} cannot be {shown!r}.", f"Write {wanted}.")


class _Messages:
    """The statements from `s_initialize` to `end`."""

    def __init__(self, requests: dict[str, Request]) -> None:
        self.requests = requests
        self.where = self._opened_at = ""
        self._weight = 1.0
        self._open: list[tuple[str, list[Node]]] = []
        """The message, then each block that has not ended."""
        self._names: set[str] = set()
        self.verbs: dict[str, Callable[..., None]] = {
            "s_initialize": self._initialize,
            "s_block_start": self._block_start,
            "s_block_end": self._block_end,
            "s_string": self._string,
            "s_delim": self._static,
            "s_static": self._static,
            "s_group": self._group,
            "s_byte": partial(self._integer, 8),
            "s_word": partial(self._integer, 16),
            "s_dword": partial(self._integer, 32),
            "s_qword": partial(self._integer, 64),
            "end": self._end,
        }

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def end_of_file(self) -> None:
        if self._open:
            with located(self._opened_at):
                self._end()

    def _initialize(self, name: str, weight: float = 1) -> None:
        if self._open:
            self._end()
        if name in self.requests:
            raise SetupError(f"There is a message named {name} already.", "Rename one.")
        Request(name, weight=weight)  # so that an error in these names this line
        self._open, self._weight, self._names = [(name, [])], weight, set()
        self._opened_at = self.where

    def _end(self) -> None:
        name, children = self._innermost()
        if len(self._open) > 1:
            raise SetupError(
                f"The block {name} of {self._open[0][0]} does not end.", "Add s_block_end()."
            )
        if not children:
            raise SetupError(
                f"The message {name} has no fields.", "Add a field, or remove the message."
            )
        self.requests[name] = Request(name, *children, weight=self._weight)
        self._open = []

    def _block_start(self, name: str) -> None:
        self._innermost()
        # HEAD may come again after CONTENT, as with a trailer. Only the first has the name.
        if name.upper() not in _PARTS:
            self._claim(name)
        self._open.append((name, []))

    def _block_end(self, name: str = "") -> None:
        opened, children = self._innermost()
        if len(self._open) == 1 or name not in ("", opened):
            raise SetupError(f"No block {name}".strip() + " is open here.", "Remove this line.")
        self._open.pop()
        is_head = _PARTS.get(opened.upper())
        name = "" if is_head is not None and opened in self._names else opened
        self._names.add(opened)
        self._innermost()[1].append(Block(name=name, children=tuple(children), is_head=is_head))

    def _string(
        self,
        value: bytes,
        size: int | None = None,
        type: str = "",
        name: str = "",
        range: tuple[int, int] | None = None,
        padding: bytes = b"\0",
        max_len: int | None = None,
        fuzzable: bool = True,
    ) -> None:
        if not all(-1 <= (each or 0) <= 1 << 20 for each in (size, max_len)):
            raise SetupError("size or max_len is out of range.", "Give from 0 to 1048576 bytes.")
        size, max_len = (None if each == -1 else each for each in (size, max_len))
        field = builders.string(value, name=name, size=size, padding=padding, max_len=max_len)
        number = Number(form=Form.DECIMAL) if value.isdigit() and range else None
        self._add(replace(field, number=number, fuzzable=fuzzable), type, range)

    def _static(self, value: bytes, name: str = "", size: int | None = None) -> None:
        self._string(value, size, name=name, fuzzable=False)

    def _group(self, name: str, values: tuple[bytes, ...]) -> None:
        self._add(builders.group(values, name=name))

    def _integer(
        self,
        bits: int,
        value: int = 0,
        endian: str = "<",
        output_format: str = "binary",
        signed: bool = False,
        type: str = "",
        name: str = "",
        range: tuple[int, int] | None = None,
        fuzzable: bool = True,
    ) -> None:
        if endian not in _ORDERS:
            raise unknown("byte order", endian, _ORDERS)
        if output_format not in ("binary", "ascii"):
            raise unknown("output_format", output_format, ("binary", "ascii"))
        form = Form.DECIMAL if output_format == "ascii" else _ORDERS[endian]
        field = builders.integer(value, name=name, bits=bits, form=form, signed=signed)
        self._add(replace(field, fuzzable=fuzzable), type, range)

    def _add(self, field: Field, type: str = "", bounds: tuple[int, int] | None = None) -> None:
        children = self._innermost()[1]
        if type and type.lower() not in _TYPES:
            raise unknown("type of field", type, _TYPES)
        self._claim(field.name)
        head = _TYPES.get(type.lower(), HeadClass.VERSION if bounds else field.head)
        children.append(replace(field, head=head, bounds=bounds and (min(bounds), max(bounds))))

    def _claim(self, name: str) -> None:
        if name and name in self._names:
            raise SetupError(f"{self._open[0][0]} has two fields named {name}.", "Rename one.")
        self._names.add(name)

    def _innermost(self) -> tuple[str, list[Node]]:
        if not self._open:
            raise SetupError(
                "This line is outside any message.", "Put s_initialize(name) before it."
            )
        return self._open[-1]


class _Links:
    """Transitions and dependencies. The arguments have the paper's names."""

    def __init__(self, requests: dict[str, Request], edges: list[Edge]) -> None:
        self.requests, self.edges = requests, edges
        self.verbs: dict[str, Callable[..., None]] = {
            "session.connect": self._connect,
            "s_connect": self._connect,
            "inDep": self._in_dep,
            "outDep": self._out_dep,
            "resDep": self._res_dep,
        }

    def _connect(self, src: str, dst: str | None = None) -> None:
        first = self._request(src).name
        self.edges.append(Edge(first, self._request(dst).name) if dst else Edge(None, first))

    def _in_dep(self, type: str, msg1: str, field1: str, field2: str) -> None:
        self._set(msg1, derived.in_dep(self._field(msg1, field1), type, field2))

    def _out_dep(self, type: str, msg1: str, field1: str, msg2: str, field2: str) -> None:
        self._set(msg2, derived.out_dep(self._field(msg2, field2), type, msg1, field1))

    def _res_dep(
        self, type: str, msg1: str, field1: str, res_type: str, res: bytes | tuple[int, int]
    ) -> None:
        self._set(msg1, derived.res_dep(self._field(msg1, field1), type, res_type, res))

    def _request(self, name: str) -> Request:
        if name not in self.requests:
            raise unknown("message", name, self.requests)
        return self.requests[name]

    def _field(self, request: str, name: str) -> Field:
        node = self._request(request).node(name)
        if isinstance(node, Block):
            raise SetupError(f"{name} is a block, and cannot be computed.", "Name a field.")
        if node.source:
            raise SetupError(
                f"{name} of {request} has a dependency already.", "Remove one of the two."
            )
        return node

    def _set(self, request: str, field: Field) -> None:
        self.requests[request] = self.requests[request].with_field(field)
        Description(self.requests.values())  # so that a cycle names the line that closes it
