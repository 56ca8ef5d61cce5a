"""Loading the files given to --spec, in Python or in SPFuzz's language, as one description."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache
from typing import Any, NoReturn

from backtalk._model.errors import SetupError, error_in
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.neighbours import Neighbours, neighbours_of, stored_name
from backtalk._protocols.describe.spec_parser import parse

_NAME = "DESCRIPTION"
_HOOK = "__backtalk_description__"
_READS_ARGUMENTS = re.compile(r"\b(?:argv|argparse|click)\b")

_IMPORT = re.compile(r"^\s*(?:from\s+[\w.]+\s+)?import\s", re.M)
_ONLY_IN_THE_LANGUAGE = re.compile(r"^\s*(?:end\s*(?:#.*)?$|(?:in|out|res)Dep\s*\()", re.M)
_DECLARATION = re.compile(r"^\s*(?:s_initialize|s_connect|session\.connect)\s*\(", re.M)
_OTHER_FUZZER = re.compile(r"^\s*(?:from|import)\s+boofuzz\b", re.M)


class _HandedOver(BaseException):
    """Not an `Exception`, so that a script's own handlers let it pass."""

    def __init__(self, description: Description) -> None:
        super().__init__("This file describes a protocol. Give it to `backtalk fuzz --spec`.")
        self.description = description


def hand_over(description: Description) -> NoReturn:
    """End the file that is being run, with this for its result."""
    raise _HandedOver(description)


@contextmanager
def _as_if_run_alone(name: str) -> Iterator[None]:
    """A script must not parse backtalk's arguments, nor print into backtalk's results."""
    arguments, sys.argv = sys.argv, [name]
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.argv = arguments


def run_program(name: str, source: str, modules: Mapping[str, str] | None = None) -> Description:
    """Run a script. It must call `hand_over`, set DESCRIPTION, or have a global with the hook."""
    namespace: dict[str, Any] = {"__name__": "__main__", "__file__": name}
    neighbours = Neighbours(name, modules or {})
    if modules:
        namespace["__builtins__"] = neighbours.builtins
    try:
        with _as_if_run_alone(name):
            exec(compile(source, name, "exec"), namespace)
        found = [namespace[_NAME]] if _NAME in namespace else list(namespace.values())
        for value in reversed(found):
            if isinstance(value, Description):
                return value
            if hook := getattr(type(value), _HOOK, None):
                hand_over(hook(value))
    except _HandedOver as result:
        return result.description
    except (Exception, SystemExit) as error:
        culprit = _last_file(error, [name, *neighbours.file_names])
        raise _located(error, culprit, bool(_READS_ARGUMENTS.search(source))) from None
    raise SetupError(
        f"{name} gives no description.", f"End it with {_NAME} = Description(requests, edges)."
    )


def _last_file(error: BaseException, names: Sequence[str]) -> str:
    """The one of the user's files that the error was raised in."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        files.append(error.filename)
    return next((each for each in reversed(files) if each in names), names[0])


def _located(error: BaseException, name: str, reads_arguments: bool) -> SetupError:
    if isinstance(error, SetupError):
        return SetupError(error_in(name, error), error.fix)
    fix = f"Correct {name}."
    if isinstance(error, ImportError):
        fix = "Put that module in the script's folder, or install it where backtalk is installed."
        if (error.name or "").startswith("backtalk."):
            fix = "backtalk does not support that part of boofuzz, or has no such name. Remove it."
    if reads_arguments and isinstance(error, SystemExit | IndexError):
        fix = "backtalk runs the script without arguments. Give each argument a default value."
    return SetupError(f"{error_in(name, error)}.", fix)


def load_description(files: Iterable[Sequence[str]]) -> Description | None:
    """Each file is a name and a text."""
    texts = tuple((name, text) for name, text in files)
    return _loaded(texts) if texts else None


@lru_cache(maxsize=4)
def _loaded(files: tuple[tuple[str, str], ...]) -> Description:
    imported = {name: neighbours_of(name, files) for name, _ in files}
    stored = {stored_name(name, path) for name in imported for path in imported[name]}
    files = tuple(file for file in files if file[0] not in stored)
    programs = [_run(name, text, imported[name]) for name, text in files if is_program(name, text)]
    declared = [file for file in files if not is_program(*file)]
    requests = [request for each in programs for request in each.requests.values()]
    description = parse(declared, requests, [edge for each in programs for edge in each.edges])
    if not any(request.weight for request in description.requests.values()):
        raise SetupError(
            f"There is no message with a weight above 0 in {', '.join(n for n, _ in files)}.",
            "Give --spec the file that describes the messages.",
        )
    return description


def is_program(name: str, text: str) -> bool:
    """Whether to run the file. SPFuzz's language looks like Python, so its files may end in .py."""
    is_declared = _DECLARATION.search(text) and not _IMPORT.search(text)
    return name.lower().endswith(".py") and not (is_declared or _ONLY_IN_THE_LANGUAGE.search(text))


def _run(name: str, text: str, modules: Mapping[str, str]) -> Description:
    for file, source in ((name, text), *modules.items()):
        if found := _OTHER_FUZZER.search(source):
            line = source.count("\n", 0, found.end()) + 1
            raise SetupError(
                f"{file}, line {line}: this imports boofuzz, which would begin to fuzz by itself.",
                "Import from backtalk.boofuzz instead.",
            )
    return run_program(name, text, modules)
