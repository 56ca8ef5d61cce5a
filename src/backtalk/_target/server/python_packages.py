"""Which installed Python packages are the server's own code, going by its command."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from backtalk._model.settings.target import Target

_INTERPRETER = re.compile(r"(.*/)?(python|pypy)[\d.]*t?")
_MODULE_OPTION = re.compile(r"-[bBdEIOPqsSuv]*m(.*)")
# An installer's script has a shell's first line if the interpreter's path is long or has a space.
_CONSOLE_SCRIPT = re.compile(
    r"#!(?:/bin/sh\n'''exec' )?(?P<interpreter>.*)\n(?s:.*?)"
    r"^from (?P<module>[\w.]+) import (\w+)$(?s:.*)sys\.exit\(\3\b",
    re.M,
)
_SCRIPT_BYTES = 1024
# These serve an application that their arguments name.
_FRAMEWORKS = frozenset(
    {"aiohttp", "aiosmtpd", "daphne", "django", "fastapi", "flask", "granian", "gunicorn"}
    | {"hypercorn", "litestar", "quart", "sanic", "twisted", "uvicorn", "waitress"}
)
_APPLICATION = re.compile(r"(?:--[\w-]+=)?([a-z_]\w*)(?:\.[\w.]+|[\w.]*:[a-z_].*)", re.I)
_APPLICATION_OPTION = re.compile(r"(?:^| )(?:--app[ =]|-A )(\w+)")
_PRINT_PLACES = """
import importlib.util, sys
for spec in filter(None, map(importlib.util.find_spec, sys.argv[1:])):
    print(*spec.submodule_search_locations or [spec.origin], sep="\\n")
"""
_LOOK_UP_S = 10


class _Launch(NamedTuple):
    interpreter: str
    module: str
    arguments: Sequence[str]


def own_packages(target: Target) -> frozenset[str]:
    """The top-level names of what `python -m` or a console script runs, or a framework serves."""
    if not (launch := _launch_of(target)):
        return frozenset()
    if (package := launch.module.partition(".")[0]) not in _FRAMEWORKS:
        return frozenset({package})
    names = {found[1] for found in map(_APPLICATION.fullmatch, launch.arguments) if found}
    names.update(_APPLICATION_OPTION.findall(" ".join(launch.arguments)))
    # A file such as logging.yaml looks like a module.
    return frozenset(names - _FRAMEWORKS - sys.stdlib_module_names)


def own_package_paths(target: Target) -> list[Path]:
    """The folder or file of each. It runs the server's interpreter, so only a worker may ask."""
    if (launch := _launch_of(target)) and (packages := own_packages(target)):
        with suppress(OSError, subprocess.TimeoutExpired):
            printed = subprocess.run(
                [launch.interpreter, "-c", _PRINT_PLACES, *sorted(packages)],
                cwd=target.directory,
                env=os.environ | dict(target.env),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LOOK_UP_S,
            ).stdout
            return [target.directory / line for line in os.fsdecode(printed).splitlines()]
    return []


def _launch_of(target: Target) -> _Launch | None:
    """The command may begin with a wrapper, such as `env`."""
    interpreter, words = "", target.command
    for index, (word, following) in enumerate(pairwise([*words, ""])):
        if _INTERPRETER.fullmatch(word):
            interpreter = word
        elif interpreter and (option := _MODULE_OPTION.fullmatch(word)):
            return _Launch(interpreter, option[1] or following, words[index + 1 :])
        elif script := _console_script(target, word):
            return _Launch(interpreter or script[0], script[1], words[index + 1 :])
        elif word.endswith(".py"):
            break
    return None


def _console_script(target: Target, word: str) -> tuple[str, str] | None:
    """Its interpreter and its module, if this word names a script that an installer wrote."""
    with suppress(OSError, ValueError):
        path = target.directory / (word if "/" in word else shutil.which(word) or word)
        if path.is_file():
            with path.open(errors="replace") as file:
                if found := _CONSOLE_SCRIPT.match(file.read(_SCRIPT_BYTES)):
                    named = filter(_INTERPRETER.fullmatch, shlex.split(found["interpreter"]))
                    return next(named, "python3"), found["module"]
    return None
