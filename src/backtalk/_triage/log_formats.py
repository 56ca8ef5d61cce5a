"""Getting a runtime's report out of the format of the log that holds it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from backtalk._triage import tracebacks

_STRUCTURED = '"exc_type"'
SIGNS = *tracebacks.SIGNS, "\\tat ", _STRUCTURED
"""Every report holds one of these, in whichever format."""

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_QUOTED = re.compile(r'(?<!\\)"(?:[^"\\\n]|\\.)*+"')
# A line that every report has, and in which nothing comes before these words.
_PREFIXED = re.compile(
    r'^(.{0,200}?[^\s|](?: *\|)? {0,3}?)(?:  File ".*", line \d+, in .*|(?: {4}|\t)at .*:\d+\)?'
    r"|  \+ Exception Group Traceback .*|goroutine \d+ .*\[.*\]:|stack backtrace:)$",
    re.M,
)
_MOST_PREFIXES = 8
# From a report's first line. Anywhere else, an indent is part of the report itself.
_INDENTED = re.compile(
    r"^([ \t]{1,64}?)(?:Traceback \(most|  \+ Exception Group |Exception in |panic: |fatal error: "
    r"|goroutine \d|thread '|[\w.$]{0,200}(?:Error|Exception)\b.*+(?=\n\1(?: {4}|\t)at ))"
    r".*(?:\n(?:\1.*|$))*+",
    re.M,
)
# Older versions of Twisted begin with the callers of the frame that caught the exception.
_TWISTED_CALLERS = re.compile(r"(?<=last\):\n)(?:  .*\n)*+--- <exception caught here> ---\n")


def plain_text(output: bytes) -> str:
    return _COLOUR.sub("", output.decode(errors="surrogateescape")).replace("\r\n", "\n")


def unwrapped(text: str) -> str:
    """With each report as its runtime would have printed it."""
    lines = (each for line in text.split("\n") for each in (line, *_reports_in(line)))
    text = _INDENTED.sub(_dedented, _without_prefixes("\n".join(lines)))
    return _TWISTED_CALLERS.sub("", text)


def _dedented(block: re.Match[str]) -> str:
    return "\n".join(line.removeprefix(block[1]) for line in block[0].split("\n"))


def _reports_in(line: str) -> Iterator[str]:
    """Those in the quoted fields of a line of JSON or logfmt."""
    if "\\n" in line:
        for quoted in _QUOTED.findall(line):
            with suppress(ValueError):
                field = json.loads(quoted, strict=False)
                if "\n" in field and any(sign in field for sign in tracebacks.SIGNS):
                    yield plain_text(field.encode(errors="replace")) + "\n"
    if _STRUCTURED in line:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            yield plain_text(_as_traceback(line[line.index("{") :]).encode(errors="replace"))


def _as_traceback(record: str) -> str:
    """structlog's `dict_tracebacks` lists a chain of exceptions from the last."""
    last = json.loads(record)["exception"][0]
    frames = map('  File "{filename}", line {lineno}, in {name}\n'.format_map, last["frames"])
    ending = "{exc_type}: {exc_value}\n".format_map(last)
    return "".join(["Traceback (most recent call last):\n", *frames, ending])


def _without_prefixes(text: str) -> str:
    """A prefix is the same on each line of a report, except for its numbers, such as the time."""
    prefixes = dict.fromkeys(map(_pattern_of, _PREFIXED.findall(text)))
    if not prefixes:
        return text
    # The margin of an exception group looks like more of the prefix.
    shortest_first = sorted([*prefixes][:_MOST_PREFIXES], key=len)
    return re.sub(f"(?m)^(?:{'|'.join(shortest_first)})", "", text)


def _pattern_of(prefix: str) -> str:
    """An empty line may lack the spaces at the prefix's end."""
    words = prefix.rstrip(" ")
    return re.sub(r"\d+", r"\\d++", re.escape(words)) + f"(?:{prefix[len(words) :]}|$)"
