"""Reading ThreadSanitizer's reports, after which a server goes on."""

import re
from collections.abc import Iterator

from backtalk._model.outcome import Failure, Outcome
from backtalk._model.records import Kind
from backtalk._triage.exceptions import is_echo
from backtalk._triage.frames import own_frames
from backtalk._triage.reports import Symbolize, read_stack

SIGN = "WARNING: ThreadSanitizer: "
_REPORT = re.compile(rf"{SIGN}([a-z][a-z -]{{2,60}}?) \(((?s:.)*?)^(?:SUMMARY|=====)", re.M)
_ACCESS = re.compile(r"^  (?:Previous )?(?:atomic )?(?:read|write) of size .*", re.M | re.I)


def read_races(text: str, outcome: Outcome, symbolize: Symbolize) -> Iterator[tuple[int, Failure]]:
    """Each with its position. Of two accesses it is chance which came first, so they are sorted."""
    for report in _REPORT.finditer(text):
        parts = _ACCESS.split(report[2])[1:3] or [report[2]]
        # Up to the empty line, since the stack of the earlier access may have been lost.
        stacks = [own_frames(read_stack(part.partition("\n\n")[0], symbolize)) for part in parts]
        stacks = sorted(filter(None, stacks), key=lambda each: (each[0].name, each[0].line))
        stack, *others = stacks or [own_frames(read_stack(report[2], symbolize))]
        if not is_echo(f"ThreadSanitizer {report[1]}", (), outcome):
            origin = f"against {others[0][0]}" if others else ""
            yield report.start(), Failure(Kind.RACE, report[1], stack, origin)
