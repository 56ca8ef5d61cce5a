"""Reading what a worker sends. It may have run a stranger's Python, so only data is admitted."""

import io
import pickle
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from backtalk._model.errors import SetupError

_OWN_PACKAGES = tuple(
    f"backtalk.{name}."
    for name in ("_model", "_target", "_triage", "_campaign", "_workers", "_report.coverage")
)
_OTHER_TYPES = {
    "builtins": ("RuntimeError", "bytearray"),
    "collections": ("Counter",),
    "pathlib": ("PosixPath",),
    "pathlib._local": ("PosixPath",),  # its place in Python 3.13
}


def receive(connection: Connection) -> Any:  # noqa: ANN401
    return _Unpickler(io.BytesIO(connection.recv_bytes())).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _maker(module, name)


@cache
def _maker(module: str, name: str) -> type:
    """A class that makes the named one's instances. A pickle could alter the real one."""
    is_listed = name in _OTHER_TYPES.get(module, ())
    may_import = is_listed or module.startswith(_OWN_PACKAGES)
    real: Any = vars(import_module(module)).get(name) if may_import else None
    if not (is_listed or (_is_record(real) and real.__module__ == module)):
        raise SetupError(
            f"The worker sent a {module}.{name}, which is not data that backtalk knows.",
            "If the campaign is someone else's, its Python tried to leave the sandbox: delete it.",
        )

    skips_init = is_dataclass(real)

    def new(_: type, *arguments: object) -> object:
        return real.__new__(real, *arguments) if skips_init else real(*arguments)

    return type(name, (), {"__new__": new})


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Enum | tuple))
