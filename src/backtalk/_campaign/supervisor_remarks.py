"""What a server does in a campaign that is no fault, but worth a word. Each is said once."""

from collections.abc import Callable

from backtalk._campaign.calibrate import Calibrated
from backtalk._campaign.calibrate_diagnosis import shown
from backtalk._model.events import Notice
from backtalk._model.outcome import TRANSFER_LABEL, Ending, Outcome
from backtalk._triage.titles import last_request

_TEXTS = {
    Ending.EXITED: (
        "The server exits cleanly after {}. That is no finding, but see whether a client"
        " should be able to stop it."
    ),
    Ending.SILENT: "The server stays silent after {}: no finding.",
    Ending.ASLEEP: "The server sleeps past --timeout after {}: no finding.",
}


class Remarks:
    def __init__(self, calibrated: Calibrated, notify: Callable[[Notice], None]) -> None:
        self._labels = calibrated.labels
        self._notify = notify
        self._said: set[object] = set()
        # A server that serves one client and exits is meant to.
        endings = {outcome.ending for _, outcome in calibrated.played}
        self._usual = endings if endings == {Ending.EXITED} else set()

    def once(self, topic: object, notice: Notice) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._notify(notice)

    def note(self, outcome: Outcome) -> None:
        ending = outcome.ending
        if ending in _TEXTS and ending not in self._usual and ending not in self._said:
            last, exits = outcome.exchanges[-1], ending is Ending.EXITED
            if not exits and (last.label == TRANSFER_LABEL or not last.sent):
                return
            # An earlier request that is unfinished may have swallowed this one.
            earlier = outcome.exchanges[1:-1]
            if ending is Ending.SILENT and any(e.sent and not e.received for e in earlier):
                return
            request = last_request(outcome, self._labels)
            text = _TEXTS[ending].format(request + f", as in {shown(last.sent)}" * bool(last.sent))
            self.once((ending, request) if exits else ending, Notice(text, warning=exits))
