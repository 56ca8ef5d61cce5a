"""From the texts given to --spec to one description."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.load_program import run_program
from backtalk._protocols.describe.spec_parser import parse

_IMPORT = re.compile(r"^\s*(?:from\s+[\w.]+\s+)?import\s", re.M)
_ONLY_IN_THE_LANGUAGE = re.compile(r"^\s*(?:end\s*(?:#.*)?$|(?:in|out|res)Dep\s*\()", re.M)
_DECLARATION = re.compile(r"^\s*(?:s_initialize|s_connect|session\.connect)\s*\(", re.M)
_OTHER_FUZZER = re.compile(r"^\s*(?:from|import)\s+boofuzz\b", re.M)


def load_description(files: Iterable[Sequence[str]]) -> Description | None:
    """Each file is a name and a text."""
    texts = tuple((name, text) for name, text in files)
    return _loaded(texts) if texts else None


@lru_cache(maxsize=4)
def _loaded(files: tuple[tuple[str, str], ...]) -> Description:
    programs = [_run(*file) for file in files if is_program(*file)]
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
    """The language looks like Python, so people name its files .py too."""
    is_declared = _DECLARATION.search(text) and not _IMPORT.search(text)
    return name.lower().endswith(".py") and not (is_declared or _ONLY_IN_THE_LANGUAGE.search(text))


def _run(name: str, text: str) -> Description:
    if found := _OTHER_FUZZER.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise SetupError(
            f"{name}, line {line}: this imports boofuzz, which would begin to fuzz by itself.",
            "Import from backtalk.boofuzz instead.",
        )
    return run_program(name, text)
