"""Writes the API's type stub from its signatures. Run `python -m tests.support.api_stub`."""

import inspect
import re
import subprocess
import sys
from dataclasses import MISSING, fields
from textwrap import indent

import backtalk
from tests.support import CHECKOUT

STUB = CHECKOUT / "src/backtalk/__init__.pyi"
HEAD = f"""\
# Generated from the declared settings by `python -m tests.support.api_stub`. Do not edit.

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Optional, TypeAlias, Union

__all__ = {backtalk.__all__}

_StrPath: TypeAlias = str | os.PathLike[str]
"""


def function_text(function):
    doc = f'"""{function.__doc__}"""' if function.__doc__ else "..."
    return f"def {function.__name__}{inspect.signature(function)}:\n    {doc}"


def class_text(kind):
    lines = [f'"""{kind.__doc__}"""']
    for field in fields(kind):
        default = "" if field.default is MISSING else f" = {field.default!r}"
        lines.append(f"{field.name}: {inspect.formatannotation(field.type)}{default}")
    methods = (each for name, each in vars(kind).items() if not name.startswith("_"))
    lines += map(function_text, filter(inspect.isfunction, methods))
    head = f"@dataclass(frozen=True, kw_only=True)\nclass {kind.__name__}:"
    if issubclass(kind, Exception):
        head = f"@dataclass\nclass {kind.__name__}(Exception):"
    return f"{head}\n" + indent("\n".join(lines), "    ")


def ruff(text, *command):
    command = [sys.executable, "-m", "ruff", *command, "-q", "--stdin-filename", STUB]
    return subprocess.check_output(command, input=text, text=True, cwd=CHECKOUT)


def stub_text():
    public = [getattr(backtalk, name) for name in backtalk.__all__]
    text = "\n".join(class_text(e) if inspect.isclass(e) else function_text(e) for e in public)
    text = re.sub(r"\b(collections\.abc|typing|backtalk\._api)\.", "", text)
    text = re.sub(r"str( \||,) os\.PathLike\[str\]", "_StrPath", text).replace("NoneType", "None")
    return ruff(ruff(HEAD + text, "check", "--fix-only", "--unsafe-fixes"), "format")


if __name__ == "__main__":
    STUB.write_text(stub_text())
