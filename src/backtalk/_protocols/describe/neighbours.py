"""The modules that a script imports from its own folder.

They are kept with the script, so that a campaign needs no file of the user's to resume, or to run
on another host. Each run of a script gets its own copies, which no other import can see.
"""

import ast
import builtins
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType
from uuid import uuid4

_MARK = " imports "
_PACKAGE_FILE = "__init__.py"
_NEVER_NEIGHBOURS = sys.stdlib_module_names | {"backtalk", "boofuzz"}


def stored_name(script: str, path: str) -> str:
    """A neighbour's name among the files of a description. `path` is from the script's folder."""
    return f"{script}{_MARK}{path}"


def neighbours_of(script: str, files: Iterable[tuple[str, str]]) -> dict[str, str]:
    prefix = stored_name(script, "")
    return {name.removeprefix(prefix): text for name, text in files if name.startswith(prefix)}


def find_neighbours(source: str, read: Callable[[str], str | None]) -> dict[str, str]:
    """All that the script imports, also indirectly, by path. `read` gives None for no such file."""
    found: dict[str, str] = {}
    unread = [(PurePosixPath(), source)]
    while unread:
        for module in _imported(*unread.pop()):
            paths = [f"{module}.py", *(each / _PACKAGE_FILE for each in (module, *module.parents))]
            for path in map(str, paths):
                if path not in (*found, _PACKAGE_FILE) and (text := read(path)) is not None:
                    found[path] = text
                    unread.append((PurePosixPath(path).parent, text))
    return found


def _imported(folder: PurePosixPath, source: str) -> Iterator[PurePosixPath]:
    """What may be a module. In `from a import b`, both a and a/b may."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return  # running it will say where the mistake is
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [each.name.split(".") for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(folder.parts):
            base = [*folder.parts[: len(folder.parts) + 1 - node.level]] if node.level else []
            base += node.module.split(".") if node.module else []
            modules = [base, *([*base, each.name] for each in node.names)]
        else:
            continue
        yield from (PurePosixPath(*each) for each in modules if each[0] not in _NEVER_NEIGHBOURS)


class Neighbours(MetaPathFinder, Loader):
    """Gives a script `builtins` whose `import` looks among its neighbours first."""

    def __init__(self, script: str, sources: Mapping[str, str]) -> None:
        self._folder, self._sources = PurePosixPath(script).parent, sources
        self._root = f"_backtalk_spec_{uuid4().hex}"
        self._top_names = {PurePosixPath(path).parts[0].removesuffix(".py") for path in sources}
        self.builtins = vars(builtins) | {"__import__": self._import}

    @property
    def file_names(self) -> list[str]:
        """As tracebacks have them."""
        return [str(self._folder / path) for path in self._sources]

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if not (level or top in self._top_names):
            return __import__(name, globals, locals, fromlist)
        sys.meta_path.insert(0, self)
        try:
            full_name = name if level else f"{self._root}.{name}"
            module = __import__(full_name, globals, locals, fromlist, level)
        except ImportError as error:
            error.msg = error.msg.replace(f"{self._root}.", "")
            raise
        finally:
            sys.meta_path.remove(self)
        return module if fromlist or level else sys.modules[f"{self._root}.{top}"]

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        root, *parts = fullname.split(".")
        if root != self._root:
            return None
        folder = "".join(f"{part}/" for part in parts)
        for file in (folder + _PACKAGE_FILE, f"{'/'.join(parts)}.py"):
            if file in self._sources:
                is_package = file == folder + _PACKAGE_FILE
                return ModuleSpec(fullname, self, loader_state=file, is_package=is_package)
        has_modules = any(each.startswith(folder) for each in self._sources)
        return ModuleSpec(fullname, self, is_package=True) if has_modules else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (file := module.__spec__.loader_state):
            name = str(self._folder / file)
            vars(module).update(__builtins__=self.builtins, __file__=name)
            exec(compile(self._sources[file], name, "exec"), vars(module))
