"""Reading the reports of ThreadSanitizer and Go's race detector, after which a server goes on."""

import re
from collections.abc import Iterator

from backtalk._model.events import Kind
from backtalk._model.outcome import Failure, Outcome
from backtalk._triage.crash_reports import Symbolize, read_stack
from backtalk._triage.exceptions import is_echo
from backtalk._triage.frames import Stack, own_frames
from backtalk._triage.tracebacks import go_stack, own_go_frames

SIGNS = "WARNING: ThreadSanitizer: ", "WARNING: DATA RACE"
_REPORT = re.compile(
    r"WARNING: (?P<heading>DATA RACE$|ThreadSanitizer: (?P<name>[a-z][a-z -]{2,60}?) (?=\())"
    r"(?P<text>(?s:.){0,65536}?)^(?:SUMMARY|=====)",
    re.M,
)
_ACCESS = re.compile(r"^ *(?:Previous )?(?:atomic )?(?:read|write) (?:of size|at) .*", re.M | re.I)


def read_races(text: str, outcome: Outcome, symbolize: Symbolize) -> Iterator[tuple[int, Failure]]:
    """Each race with its position. Its two accesses are sorted, since either may come first."""

    def stack_in(part: str) -> Stack:
        return own_frames(read_stack(part, symbolize)) or own_go_frames(go_stack(part))

    for report in _REPORT.finditer(text):
        if is_echo(f"WARNING {report['heading']}", (), outcome):
            continue
        # Up to the empty line, since the stack of the earlier access may have been lost.
        accesses = [each.partition("\n\n")[0] for each in _ACCESS.split(report["text"])[1:3]]
        stacks = sorted(filter(None, map(stack_in, accesses)), key=lambda each: str(each[0]))
        stack, *others = stacks or [stack_in(report["text"])]
        origin = f"against {others[0][0]}" if others else ""
        yield report.start(), Failure(Kind.RACE, report["name"] or "data race", stack, origin)
