"""The agent that runs inside a Python server, and instruments its code as that is loaded.

native/preload/coverage/python.c starts it, in any interpreter from 3.11 on. It imports only modules
that are built into the interpreter, as any other might be hidden by one of the server's own.

It rewrites the syntax tree. `hit(N)` goes before each statement and into each branch, and
`operand(VALUE, SITE)`, which returns the value, goes around what is compared. The server's own code
still does every operation itself, so its results, exceptions and tracebacks stay as they are.
"""

# ruff: noqa: ANN401
import _ast as ast
import _frozen_importlib_external as loaders
import _imp
import _warnings
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, Protocol, TypeAlias, TypeVar

    Node = TypeVar("Node", bound=ast.AST)

    class Native(Protocol):
        """The functions of python.c."""

        def log_pair(self, kind: int, first: bytes, second: bytes) -> None:
            """Add to the shared log of comparisons."""

        def claim(self, key: int, size: int, path: bytes) -> int | None:
            """The offset of a range of the map, unless the map is full."""

        def store(self, key: int, value: bytes) -> None:
            """Keep a value for all processes of the server, over restarts, if there is room."""

        def load(self, key: int) -> bytes | None: ...

        def matches(self, name: bytes, pattern: bytes) -> bool: ...

    Plain: TypeAlias = "bytes | int | list[Plain] | None"
    """A copy of as much of a value as can be of use to the search."""
    Site: TypeAlias = tuple[int, int, bool, object]
    """A number, the relation, whether this is the right operand, and the other if constant."""
else:
    CodeType = type((lambda: None).__code__)

_NATIVE = "\0backtalk"
"""Stands for the native functions among the constants of code, until the code is loaded."""
_BYTES, _SEARCH, _NUMBERS, _CONSTANT = range(4)  # as in native/shared.h
_MAX_ITEMS, _MAX_BYTES = 128, 4096
_EQUAL, _IS_IN, _HOLDS, _BEGINS, _ENDS, _HAS_ATTRIBUTE = range(6)
_METHODS = {
    **dict.fromkeys(("startswith", "removeprefix"), _BEGINS),
    **dict.fromkeys(("endswith", "removesuffix"), _ENDS),
    **dict.fromkeys(("get", "pop", "find", "rfind", "index", "count"), _HOLDS),
    **dict.fromkeys(("split", "rsplit", "partition", "rpartition"), _HOLDS),
}
# These libraries compile or serialize bytecode, and would refuse the calls that we add.
_READS_BYTECODE = (b"numba", b"cloudpickle", b"import dill", b"from dill")
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
# The server can read the source of annotations, and a pattern allows no call.
_LEFT_ALONE = {"annotation", "returns", "type_params", "pattern"}
_CONTAINERS: "Any" = tuple, list, dict, set, frozenset, type({}.keys())
_INSTALLED = {"site-packages", "dist-packages"}


class _Rewriter:
    def __init__(self, first_site: int) -> None:
        self.counters: list[tuple[ast.Constant, str]] = []
        """Each one's number in the code, and its row for python.py."""
        self._site = first_site
        self._prefix, self._function = "", "0 <module>"

    def visit(self, node: "Any") -> None:
        if type(node).__name__ == "TypeAlias":
            return
        outer = self._prefix, self._function
        if isinstance(node, _SCOPES):
            self._visit_fields(node, but="body")
            if not isinstance(node, ast.ClassDef):
                self._function = f"{node.lineno} {self._prefix}{node.name}"
            self._prefix += f"{node.name}."
            node.body = self._block(node, "body")
        else:
            self._visit_fields(node)
        self._prefix, self._function = outer
        self._count_operands(node)
        self._watch_operands(node)

    def _visit_fields(self, node: "Any", but: str = "") -> None:
        for name in node._fields:
            value = getattr(node, name, None)
            if name in _LEFT_ALONE or name == but:
                continue
            if type(value) is list and name in ("body", "orelse", "finalbody"):
                setattr(node, name, self._block(node, name))
                continue
            for child in value if type(value) is list else [value]:
                if isinstance(child, ast.AST) and child._fields:
                    self.visit(child)
        for case in node.cases if type(node).__name__ == "Match" else ():
            self._mark_branch(case.body[0].value.args[0], node)

    def _block(self, owner: "Any", field: str) -> list[ast.stmt]:
        """With a counter for each statement, since any of them may raise an exception."""
        statements, block = getattr(owner, field), list[ast.stmt]()
        first = len(self.counters)
        for index, statement in enumerate(statements):
            is_docstring = (
                index == 0
                and isinstance(owner, (ast.Module, *_SCOPES))
                and isinstance(statement, ast.Expr)
                and isinstance(statement.value, ast.Constant)
            )
            is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
            if not (is_docstring or is_future):
                block.append(_at(statement, ast.Expr(self._hit(statement, is_line=True))))
                self.visit(statement)
            block.append(statement)
        decides = isinstance(owner, (ast.If, ast.While, ast.For, ast.AsyncFor))
        decides &= not isinstance(getattr(owner, "test", None), ast.Constant)
        if len(self.counters) == first and (decides or isinstance(owner, _SCOPES)):
            block.append(_at(owner, ast.Expr(self._hit(owner))))
        if decides:
            self._mark_branch(self.counters[first][0], owner)
        return block

    def _hit(self, place: "Any", is_line: bool = False) -> ast.expr:
        number = ast.Constant(len(self.counters))
        self.counters.append((number, f"{place.lineno} {is_line:d} {self._function}"))
        return _call("hit", place, _at(place, number))

    def _mark_branch(self, number: "Any", decision: "Any") -> None:
        self.counters[number.value] = number, f"{self.counters[number.value][1]} {decision.lineno}"

    def _counted(self, value: ast.expr, decision: ast.expr | None = None) -> ast.expr:
        hit = self._hit(value)
        if decision:
            self._mark_branch(self.counters[-1][0], decision)
        return _at(value, ast.BoolOp(ast.Or(), [hit, value]))

    def _count_operands(self, node: ast.AST) -> None:
        """Those that are not always evaluated."""
        match node:
            case ast.BoolOp():
                node.values[1:] = map(self._counted, node.values[1:])
            case ast.IfExp():
                node.body = self._counted(node.body, node)
                node.orelse = self._counted(node.orelse, node)
            case ast.Lambda():
                node.body = self._counted(node.body)
            case ast.DictComp():
                node.key = self._counted(node.key)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                node.elt = self._counted(node.elt)

    def _watch_operands(self, node: ast.AST) -> None:
        match node:
            case ast.Compare():
                all_ = [node.left, *node.comparators]
                for at, operator in enumerate(node.ops):
                    if isinstance(operator, (ast.In, ast.NotIn)):
                        all_[at : at + 2] = self._pair(_IS_IN, *all_[at : at + 2])
                    elif not isinstance(operator, (ast.Is, ast.IsNot)):
                        all_[at : at + 2] = self._pair(_EQUAL, *all_[at : at + 2])
                node.left, *node.comparators = all_
            case ast.Call(ast.Attribute(attr=name) as method, [first, *_]) if name in _METHODS:
                method.value, node.args[0] = self._pair(_METHODS[name], method.value, first)
            case ast.Call(ast.Name("getattr" | "hasattr"), [first, second, *_]):
                if _constant(second) is ...:
                    node.args[:2] = self._pair(_HAS_ATTRIBUTE, first, second)
            case ast.Subscript(ctx=ast.Load()):
                if not isinstance(_constant(node.slice), int):
                    node.value, node.slice = self._pair(_HOLDS, node.value, node.slice)
            case ast.Match():
                values = [value for case in node.cases for value in _values_of(case.pattern)]
                accepted = _at(node.subject, ast.Tuple(values, ast.Load()))
                node.subject = self._pair(_IS_IN, node.subject, accepted)[0]

    def _pair(self, relation: int, left: ast.expr, right: ast.expr) -> list[ast.expr]:
        """Both operands, each watched unless it is a constant."""
        if any(isinstance(each, (ast.Starred, ast.Slice)) for each in (left, right)):
            return [left, right]
        self._site += 1

        def watched(this: ast.expr, other: ast.expr) -> ast.expr:
            site: Any = self._site, relation, this is right, _constant(other)
            call = _call("operand", this, this, _at(this, ast.Constant(site)))
            return call if _constant(this) is ... else this

        return [watched(left, right), watched(right, left)]


def _at(place: "Any", node: "Node") -> "Node":
    for name in place._attributes:
        setattr(node, name, getattr(place, name))
    return node


def _call(name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = _at(place, ast.Attribute(_at(place, ast.Constant(_NATIVE)), name, ast.Load()))
    # Python takes the line of a method's call from its end, and that of the statement is wanted.
    function.end_lineno, function.end_col_offset = function.lineno, function.col_offset
    return _at(place, ast.Call(function, list(arguments), []))


def _constant(node: ast.expr) -> object:
    """Its value, or `...` if that is not known before it runs."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return -value
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            values = tuple(map(_constant, items))
            return ... if any(each is ... for each in values) else values
    return ...


def _values_of(pattern: ast.pattern) -> list[ast.expr]:
    """The constants that a pattern of `match` accepts, with None where it accepts anything."""
    match pattern:
        case ast.MatchValue(value) if _constant(value) is not ...:
            return [value]
        case ast.MatchOr(patterns):
            return [value for each in patterns for value in _values_of(each)]
        case ast.MatchAs(ast.pattern() as inner):
            return _values_of(inner)
        case ast.MatchSequence(patterns):
            return [
                ast.Tuple([*[ast.Constant(None)] * index, value], ast.Load())
                for index, each in enumerate(patterns)
                for value in _values_of(each)
            ]
    return []


class _Comparisons:
    """Runs only while the worker wants comparisons. It never calls a method of the server's."""

    def __init__(self, native: "Native") -> None:
        self._log = native.log_pair
        self._waiting: dict[int, Plain] = {}
        """The first operand of each site, while its second is evaluated."""

    def log_operand(self, value: object, site: "Site") -> None:
        number, relation, is_right, constant = site
        this = _attributes(value) if (relation, is_right) == (_HAS_ATTRIBUTE, 0) else _plain(value)
        if constant is ... and not is_right:
            self._waiting[number] = this
            return
        other = self._waiting.pop(number, None) if constant is ... else _plain(constant)
        left, right = (other, this) if is_right else (this, other)
        if relation == _EQUAL:
            self._equal(this, other, constant is not ...)
        elif relation == _IS_IN:
            self._within(_HOLDS, right, left)
        else:
            self._within(relation, left, right)

    def _equal(self, seen: "Plain", wanted: "Plain", is_constant: bool = False) -> None:
        match seen, wanted:
            case bytes(first), bytes(second) if first != second:
                self._log(_BYTES, first, second)
            case int(first), int(second) if first != second:
                size = 4 if max(abs(first), abs(second)) < 1 << 31 else 8
                pair = [(each % 256**size).to_bytes(size, "little") for each in (first, second)]
                self._log(_CONSTANT if is_constant else _NUMBERS, *pair)
            case list(firsts), list(seconds):
                for one, other in zip(firsts, seconds, strict=False):
                    self._equal(one, other, is_constant)

    def _within(self, relation: int, whole: "Plain", part: "Plain") -> None:
        match whole, part:
            case list(names), bytes(name) if relation == _HAS_ATTRIBUTE:
                # As in getattr(self, "do_" + verb), where only the verb comes from the request.
                prefix = name[: name.find(b"_") + 1]
                for each in names:
                    if type(each) is bytes and each.startswith(prefix):
                        self._equal(name[len(prefix) :], each[len(prefix) :])
            case list(items), _ if relation == _HOLDS:
                for each in items:
                    self._equal(part, each)
            case bytes(), list(parts):
                for each in parts:
                    self._within(relation, whole, each)
            case bytes(text), bytes(sought) if relation == _HOLDS:
                self._log(_SEARCH, text, sought)
            case bytes(text), bytes(affix) if affix:
                end = text[: len(affix)] if relation == _BEGINS else text[-len(affix) :]
                self._equal(end, affix)


def _plain(value: "Any", depth: int = 2) -> "Plain":
    """Through the base classes' methods, which run none of the server's code, unlike isinstance."""
    kind = type(value)
    if issubclass(kind, str):
        return str.encode(str.__getitem__(value, slice(_MAX_BYTES)), "utf-8", "replace")
    if issubclass(kind, int) and kind is not bool:
        return int.__add__(value, 0)
    for base in bytes, bytearray:
        if issubclass(kind, base):
            return bytes(base.__getitem__(value, slice(_MAX_BYTES)))
    if kind is range:
        return [value.start, value.stop]
    for container in _CONTAINERS if depth else ():
        if issubclass(kind, container):
            items = zip(range(_MAX_ITEMS), container.__iter__(value), strict=False)
            return [_plain(item, depth - 1) for _, item in items]
    return None


def _attributes(value: object) -> "Plain":
    of_class = type.__dict__["__dict__"].__get__
    classes = type.__dict__["__mro__"].__get__(type(value))[:-1]
    return [_plain(name) for each in classes for name in list(of_class(each))]


class _Agent:
    def __init__(self, native: "Native") -> None:
        self._native = native
        self._patterns = os.environb.get(b"BACKTALK_COVER", b"").splitlines()
        self._from_source: dict[str, set[str]] = {}
        self._watches_runpy = False

    def watch_imports(self) -> None:
        loader_class: Any = loaders.SourceFileLoader
        compiles = loader_class.source_to_code

        def of_module(code: "Any", loader: "Any", name: str) -> "Any":
            self._watch_runpy()
            # A loader that compiles in its own way may have changed the code.
            is_usual = type(loader).source_to_code is compiles
            is_wanted = code and is_usual and self._is_covered(name or "", code.co_filename)
            return self._instrumented(code) if is_wanted else code

        loader_class.get_code = _followed_by(loader_class.get_code, of_module)

    def _watch_runpy(self) -> None:
        """multiprocessing runs the main script again, in each child that it does not just fork."""

        def of_script(found: "Any", *_: object) -> "Any":
            if type(found) is tuple:  # before 3.12
                return of_script(found[0]), found[1]
            return self.instrument_script(found)

        runpy: Any = sys.modules.get("runpy")
        if not self._watches_runpy and hasattr(runpy, "_get_code_from_file"):
            self._watches_runpy = True
            runpy._get_code_from_file = _followed_by(runpy._get_code_from_file, of_script)

    def instrument_script(self, code: CodeType) -> CodeType:
        return code if sys.flags.inspect else self._instrumented(code)

    def _is_covered(self, name: str, path: str) -> bool:
        parts = name.split(".")
        names = [
            path,
            os.path.basename(path),
            *(".".join(parts[: n + 1]) for n in range(len(parts))),
        ]
        if any(self._native.matches(os.fsencode(n), p) for p in self._patterns for n in names):
            return True
        folders = path.split("/")
        for depth, folder in enumerate(folders, 1):
            if folder in _INSTALLED:
                return folders[depth] in self._installed_from_source("/".join(folders[:depth]))
        return not path.startswith(f"{getattr(sys, '_stdlib_dir', None)}/")

    def _installed_from_source(self, site: str) -> set[str]:
        """The entries of site-packages that did not come from an index (PEP 610)."""
        if site not in self._from_source:
            found = self._from_source[site] = set()
            for name in os.listdir(site) if os.path.isdir(site) else ():
                about = f"{site}/{name}/"
                origin = _read(about + "direct_url.json") if name.endswith(".dist-info") else b""
                # An editable one has only its finder here, and conda marks all packages so.
                if (
                    origin
                    and b'"editable"' not in origin
                    and b"conda" not in _read(about + "INSTALLER")
                ):
                    for row in os.fsdecode(_read(about + "RECORD")).splitlines():
                        found.add(row.partition(",")[0].partition("/")[0])
        return self._from_source[site]

    def _instrumented(self, code: CodeType) -> CodeType:
        path = code.co_filename
        source = _read(path)
        if any(each in source for each in _READS_BYTECODE):
            return code
        key = _key(path, source, sys.hexversion, sys.flags.optimize)
        try:
            stored = self._native.load(key) or self._compile(source, path, key)
            return self._bound(marshal.loads(stored)) if stored else code
        except Exception:  # such as a tree that is too deep; the file then runs without coverage
            return code

    def _compile(self, source: bytes, path: str, key: int) -> bytes | None:
        tree, rewriter = _quietly_compiled(source, path, ast.PyCF_ONLY_AST), _Rewriter(key >> 32)
        rewriter.visit(tree)
        counters, file = rewriter.counters, os.fsencode(os.path.abspath(path))
        if not counters or (offset := self._native.claim(key, len(counters), file)) is None:
            return None
        for index, (number, _) in enumerate(counters):
            number.value = offset + index
        self._native.store(offset, "\n".join(row for _, row in counters).encode())
        self._native.store(key, stored := marshal.dumps(_quietly_compiled(tree, path, 0)))
        return stored

    def _bound(self, constant: "Any") -> "Any":
        """A constant adds no name that the server could see, and still works while Python exits."""
        if type(constant) is CodeType:
            return constant.replace(co_consts=tuple(map(self._bound, constant.co_consts)))
        return self._native if type(constant) is str and constant == _NATIVE else constant


def _followed_by(function: "Any", then: "Any") -> "Any":
    def wrapper(*arguments: object, **named: object) -> object:
        try:
            result = function(*arguments, **named)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # this frame
            raise
        return then(result, *arguments, *named.values())

    return wrapper


def _quietly_compiled(source: "Any", path: str, flags: int) -> "Any":
    """Python has already given its warnings about this source."""
    filters: Any = getattr(sys.modules.get("warnings"), "filters", _warnings.filters)
    filters.insert(0, ignore := ("ignore", None, (SyntaxWarning, DeprecationWarning), None, 0))
    try:
        return compile(source, path, "exec", flags, dont_inherit=True)
    finally:
        filters.remove(ignore)


def _read(path: str) -> bytes:
    """Nothing, unless it is a regular file that can be read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK, effective_ids=True)):
        return b""
    with open(path, "rb") as file:
        return file.read()


def _key(*parts: object) -> int:
    return int.from_bytes(_imp.source_hash(0, ascii(parts).encode()))


def install(native: "Native") -> "tuple[Callable[..., object], ...]":
    """Returns the two functions that python.c calls."""
    agent = _Agent(native)
    agent.watch_imports()
    return _Comparisons(native).log_operand, agent.instrument_script
