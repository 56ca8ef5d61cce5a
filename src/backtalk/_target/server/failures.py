"""What the server prints, and the failures that end in no fatal signal."""

import os
import re
import select
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from backtalk._model.events import Kind
from backtalk._model.outcome import Failure, Frame, Location, Outcome, Verdict
from backtalk._model.settings.target import Target
from backtalk._target.server.addr2line import symbolize
from backtalk._target.server.python_packages import own_packages
from backtalk._triage import log_formats, races
from backtalk._triage.exceptions import read_exceptions
from backtalk._triage.grouping import is_ignored
from backtalk._triage.titles import placed_title

KEPT_BYTES = 64 << 10
_MOST_NOTABLE_BYTES = 2 << 20
_OVERLAP_BYTES = 4096

_SIGNS = tuple(sign.encode() for sign in (*log_formats.SIGNS, *races.SIGNS))
_CRASH_SIGNS = b"Sanitizer: ", b": runtime error: ", b": Assertion "
_LEAD_IN_CHARS = 4096


class OutputPipe:
    """The end of what a server prints, and the earlier pieces that `is_notable` picks.

    It must be drained, or a talkative server blocks.
    """

    def __init__(self, is_notable: Callable[[bytes], bool] = lambda piece: False) -> None:
        self.fd, self.write_fd = os.pipe()
        os.set_blocking(self.fd, False)
        self._poller = select.poll()
        self._poller.register(self.fd, select.POLLIN)
        self._is_notable = is_notable
        self.logs: Sequence[Callable[[], Iterable[bytes]]] = ()
        """Each gives what has been written to files since it was last called."""
        self._notable = self._end = b""
        self._may_go_on = False
        """The last piece was notable, and a report may go on into the next."""

    def has_more(self) -> bool:
        """Quicker than the exception of a `drain` that finds nothing."""
        return bool(self._poller.poll(0))

    def drain(self) -> int:
        try:
            data = os.read(self.fd, KEPT_BYTES)
        except BlockingIOError:
            return 0
        self._end += data
        if len(self._end) > 2 * KEPT_BYTES:
            self._cut()
        return len(data)

    def _cut(self) -> None:
        if len(self._notable) < _MOST_NOTABLE_BYTES:
            is_notable = self._is_notable(self._end[: KEPT_BYTES + _OVERLAP_BYTES])
            if is_notable or self._may_go_on:
                self._notable += self._end[:KEPT_BYTES]
            self._may_go_on = is_notable
        self._end = self._end[KEPT_BYTES:]

    def take(self, drained: bool = False) -> bytes:
        if not drained:
            self.drain()
        kept, self._notable, self._end, self._may_go_on = self._notable + self._end, b"", b"", False
        for take_logged in self.logs:
            for logged in take_logged():
                if logged and len(kept) < _MOST_NOTABLE_BYTES and self._is_notable(logged):
                    kept = logged.removesuffix(b"\n") + b"\n" + kept
        return kept


class Failures:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._states = frozenset(target.fail_on_state)
        self._patterns = [re.compile(each, re.M) for each in target.fail_on_output]
        self._own_packages = own_packages(target)

    def may_show(self, output: bytes) -> bool:
        """Whether this piece of a long output is worth keeping."""
        if any(sign in output for sign in (*_SIGNS, *_CRASH_SIGNS)):
            return True
        return any(pattern.search(log_formats.plain_text(output)) for pattern in self._patterns)

    def judge(self, outcome: Outcome) -> Outcome:
        """The outcome of a whole case, with the verdict FAILURE if it shows one."""
        if outcome.output and (self._patterns or _has_sign(outcome.output)):
            outcome = self._judge_output(outcome)
        if self._states and outcome.verdict is Verdict.OK:
            states = dict.fromkeys(state for state in outcome.path if state in self._states)
            if failures := tuple(Failure(Kind.STATE, state) for state in states):
                return replace(outcome, verdict=Verdict.FAILURE, is_final=True, failures=failures)
        return outcome

    def _judge_output(self, outcome: Outcome) -> Outcome:
        text = printed = log_formats.plain_text(outcome.output)
        if _has_sign(outcome.output):
            text = log_formats.unwrapped(printed)
        exceptions = [*read_exceptions(text, outcome, self._own_packages)]
        if outcome.crash and not exceptions:
            return outcome
        found = [*exceptions, *races.read_races(text, outcome, self._symbolize)]
        if outcome.verdict is Verdict.OK and all(self._is_ignored(each) for _, each in found):
            matches = [*filter(None, (pattern.search(printed) for pattern in self._patterns))]
            text = printed if matches else text
            found += [(each.start(), Failure(Kind.OUTPUT, each.re.pattern)) for each in matches]
        if not found:
            return outcome
        found.sort(key=lambda each: self._is_ignored(each[1]))
        start = max(0, min(found[0][0] - _LEAD_IN_CHARS, len(text) - KEPT_BYTES))
        return replace(
            outcome,
            verdict=Verdict.HANG if outcome.verdict is Verdict.HANG else Verdict.FAILURE,
            is_final=True,
            crash=None,
            output=text[start : start + KEPT_BYTES].encode(errors="surrogateescape"),
            failures=tuple(dict.fromkeys(failure for _, failure in found)),
        )

    def _is_ignored(self, failure: Failure) -> bool:
        return is_ignored(placed_title(failure.symptom, failure.stack), self._target.ignore)

    def _symbolize(self, frames: tuple[Frame, ...]) -> tuple[Location, ...]:
        """A sanitizer names a plug-in by the path that it was loaded by."""
        folder = self._target.directory
        return symbolize(tuple(Frame(str(folder / module), offset) for module, offset in frames))


def _has_sign(output: bytes) -> bool:
    return any(map(output.__contains__, _SIGNS))
