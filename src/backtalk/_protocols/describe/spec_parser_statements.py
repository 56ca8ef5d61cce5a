"""Reading SPFuzz's language as calls with constant arguments. Nothing in it is executed."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.fields import unknown

_MAX_LINES_IN_A_CALL = 100
_HEADING = re.compile(r"[\w.-]+:?")
# Sulley's way to indent a block.
_IF_BLOCK = re.compile(r"^if +(s_block_start *\(.*\)) *:(?= *(?:#|$))")
_IMPORT_ALL = re.compile(r"from [\w.]+ import \*")
# What a word processor or a PDF makes of quotes and spaces.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\u202f\u3000", "\"\"''   ")
_INVISIBLE = " \t\f\ufeff\u200b\u00a0"
_CONSTANTS = {"BIG_ENDIAN": b">", "LITTLE_ENDIAN": b"<"}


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
            with suppress(UnicodeError):
                return text.encode("latin-1")
            return text.encode(errors="replace")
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
