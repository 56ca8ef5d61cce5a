"""A request a line, and replies that begin with a three-digit code."""

import re
from collections.abc import Sequence

from backtalk._model.case import Case, Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.wire.lines import CRLF, is_text, line_end_length, verb_length, verb_of

_KEPT_LINE_BYTES = 512


class LinesDialogue(Dialogue):
    _reply_start = re.compile(rb"\d{3}(?!\d)")

    def __init__(self) -> None:
        super().__init__()
        self.awaits_reply = True
        self._partial_line = b""
        self._continued_code = b""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        self.awaits_reply = b"\n" in data
        # A reply that never gave its last line must not swallow all later ones.
        self._continued_code = b""
        return verb_of(data), data

    def receive(self, data: bytes) -> list[State]:
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[:_KEPT_LINE_BYTES]
        states = []
        for line in lines:
            if not self._reply_start.match(line):
                continue
            code, separator = line[:3], line[3:4]
            if self._continued_code and code != self._continued_code:
                continue
            if separator == b"-":
                self._continued_code = code
                continue
            self._continued_code = b""
            self._on_reply(code, line[:_KEPT_LINE_BYTES])
            states.append(code.decode())
        return states

    def _on_reply(self, code: bytes, last_line: bytes) -> None:
        self.awaits_reply = False


class Lines(Protocol):
    name = "lines"
    unavailable_states = "421|451|503"
    transports: Sequence[Transport] = (Transport.TCP, Transport.UDP)
    is_text = True

    def new_dialogue(self) -> Dialogue:
        return LinesDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return re.findall(rb"[^\n]*\n|[^\n]+", stream)

    def frame_typed(self, raw: bytes) -> list[bytes]:
        if is_text(raw):
            return [line + CRLF for line in raw.strip(CRLF).splitlines()]
        return self.frame(raw)

    def margins(self, request: bytes) -> tuple[int, int]:
        return verb_length(request), line_end_length(request)

    def accepts(self, state: State) -> bool:
        return state < "400"

    def respell(self, case: Case) -> Case:
        return tuple(step.with_message(_without_crs(step.message)) for step in case)


def _without_crs(message: Message) -> Message:
    return Message.of(
        *(s.replace(CRLF, b"\n") if isinstance(s, bytes) else s for s in message.segments)
    )


PROTOCOL = Lines()
