"""Reading the replies of RESP2 and RESP3, of any size and depth, in bounded memory."""

import re
from collections.abc import Iterator

from backtalk._model.outcome import State
from backtalk._protocols.wire.packets import MALFORMED, Stateful

_KEPT_BYTES = 80
_SIZED = re.compile(rb"([$=!*~>%|])(-1|\d{1,18})\r?")
_ELEMENTS_EACH = {b"*": 1, b"~": 1, b">": 1, b"%": 2, b"|": 2}
# fmt: off
_TYPES = {
    b":": "integer", b"$": "bulk", b"*": "array", b"_": "null", b"#": "boolean", b",": "double",
    b"(": "big number", b"=": "verbatim", b"%": "map", b"~": "set", b">": "push",
    b"+": "+other", b"-": "-other", b"!": "-other",
}
# fmt: on
# A script may reply with any text, so only the usual ones are states of their own.
_STATUS = re.compile(rb"\+(?:OK|PONG|QUEUED|RESET|FULLRESYNC|CONTINUE)\b")
_ERROR = re.compile(
    rb"(?:-|!\d+\r\n)(ERR (?:unknown command|unknown subcommand|wrong number of arguments"
    rb"|syntax error|Protocol error)|ERR|WRONGTYPE|WRONGPASS|NOAUTH|NOPERM|NOPROTO|NOSCRIPT"
    rb"|NOGROUP|NOTBUSY|BUSYKEY|BUSYGROUP|BUSY|EXECABORT|OOM|READONLY|LOADING|MISCONF|DENIED"
    rb"|INVALIDOBJ|UNBLOCKED|MOVED|ASK|CROSSSLOT|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|NOREPLICAS)\b"
)
_OF_A_CHANNEL = re.compile(
    rb"(?:\*[34]|>\d)\r\n\$\d+\r\n[ps]?(message|subscribe|unsubscribe|invalidate)\r\n"
)
_NULL = re.compile(rb"[$*]-1")


class ReplyReader(Stateful):
    """Counts the values that the current reply still lacks, so nesting needs no stack."""

    def __init__(self) -> None:
        self._head = self._line = b""
        """The first bytes of the reply, and of its unfinished line."""
        self._values_due, self._bytes_due = 1, 0
        self._is_lost = False

    def read(self, data: bytes) -> Iterator[State]:
        position = 0
        while position < len(data) and not self._is_lost:
            if self._bytes_due:
                end = min(len(data), position + self._bytes_due)
            else:
                end = data.find(b"\n", position) + 1 or len(data)
            piece = data[position : min(end, position + _KEPT_BYTES)]
            if len(self._head) < _KEPT_BYTES:
                self._head = (self._head + piece)[:_KEPT_BYTES]
            if self._bytes_due:
                self._bytes_due -= end - position
            else:
                self._line = (self._line + piece)[:_KEPT_BYTES]
                if data[end - 1 : end] == b"\n":
                    self._end_line()
            position = end
            if self._is_lost:
                yield MALFORMED
            elif not (self._values_due or self._bytes_due):
                yield _state_of(self._head)
                self._head, self._values_due = b"", 1

    def _end_line(self) -> None:
        line, self._line = self._line.removesuffix(b"\n"), b""
        kind = line[:1]
        if sized := _SIZED.fullmatch(line):
            size = int(sized[2])
            if kind in _ELEMENTS_EACH:
                self._values_due += max(0, size) * _ELEMENTS_EACH[kind]
            elif size >= 0:
                self._bytes_due = size + 2
            # An attribute only annotates the value that follows it.
            self._values_due -= kind != b"|"
        elif kind and kind in b"+-:_#,(":
            self._values_due -= 1
        elif self._head == b"\n":  # keeps a replica's connection alive
            self._head = b""
        else:
            self._is_lost = True


def _state_of(head: bytes) -> State:
    if status := _STATUS.match(head):
        return status[0].decode()
    if error := _ERROR.match(head):
        return f"-{error[1].decode()}"
    if event := _OF_A_CHANNEL.match(head):
        return event[1].decode()
    return "null" if _NULL.match(head) else _TYPES.get(head[:1], "attribute")
