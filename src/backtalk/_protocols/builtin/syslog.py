"""Syslog (RFC 5424 and RFC 3164), over UDP (RFC 5426) and TCP (RFC 6587). Nothing is answered."""

import re
from collections.abc import Sequence
from typing import Self

from backtalk._model.case import Form, Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.wire.lines import OTHER_LABEL, is_text, line_end_length
from backtalk._protocols.wire.marks import Marks

_COUNT = re.compile(rb"([1-9]\d{0,6}) (?=<)")
_HEAD = re.compile(rb"(?:\d{1,7} )?<\d{1,3}>(1 )?")

_BSD = (
    b"<13>Mar  7 09:15:02 desk backup[412]: copied 12 files",
    b"<86>Dec 24 23:59:59 192.0.2.7 login: session opened for ann",
    b"<0>kernel: out of memory",
)
_STRUCTURED = (
    b'<30>1 2024-03-07T09:15:02.125Z desk.example.org backup 412 DONE [job@32473 id="7"] copied',
    b'<131>1 2024-12-24T23:59:59+01:00 desk shop - - [origin ip="192.0.2.7"][meta sequenceId="2"]',
    b"<15>1 - - - - - - \xef\xbb\xbfcaf\xc3\xa9",
)
_OTHERS = (
    b'<14>Mar  7 09:15:02 desk shop: @cee: {"user": "ann", "items": [1, 2.5, null]}',
    b"<189>52: router: *Mar  7 2024 09:15:02.125 UTC: %LINK-3-UPDOWN: port 1 is up",
    b"<191>2024-03-07T09:15:02-08:00 desk cron/daily[9]: last message repeated 3 times",
    b'<14>1 2024-03-07T09:15:02Z desk shop 9 - [cart@32473 note="a \\"b\\" \\\\ \\]"] paid',
)


def _in_lines(messages: Sequence[bytes]) -> tuple[bytes, ...]:
    return tuple(each + b"\n" for each in messages)


def _counted(messages: Sequence[bytes]) -> tuple[bytes, ...]:
    return tuple(b"%d %b" % (len(each), each) for each in messages)


class SyslogDialogue(Dialogue):
    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        head = _HEAD.match(data)
        return ("RFC5424" if head[1] else "RFC3164") if head else OTHER_LABEL, data

    def receive(self, data: bytes) -> list[State]:
        return []


class Syslog(Protocol):
    name = "syslog"
    transports = (Transport.UDP, Transport.TCP)
    usual_ports = (514, 601, 6514)
    seeds: Sequence[Sequence[bytes]] = (_BSD, _STRUCTURED)
    sample_requests: Sequence[bytes] = (*_BSD, *_STRUCTURED, *_OTHERS)
    tokens = (b"<191>", b">1 ", b" - ", b"[", b"]", b'="', b'\\"', b"@cee:", b"\xef\xbb\xbf")

    def over(self, transport: Transport) -> Self:
        clone, messages = super().over(transport), Syslog.sample_requests
        clone.seeds, clone.sample_requests = Syslog.seeds, messages
        if transport is Transport.TCP:
            clone.seeds = _in_lines(_BSD), _counted(_STRUCTURED)
            clone.sample_requests = *_in_lines(messages), *_counted(messages)
        return clone

    def new_dialogue(self) -> Dialogue:
        return SyslogDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        messages, start = [], 0
        while start < len(stream):
            if count := _COUNT.match(stream, start):
                end = count.end() + int(count[1])
            else:
                end = stream.find(b"\n", start) + 1 or len(stream)
            messages.append(stream[start:end])
            start = end
        return messages

    def frame_typed(self, raw: bytes) -> list[bytes]:
        if not is_text(raw):
            return self.frame(raw)
        end, messages = b"\n" * (self.transport is Transport.TCP), []
        for each in self.frame(b"".join(_in_lines(raw.splitlines()))):
            if _COUNT.match(each):
                messages.append(each)
            elif line := each.rstrip():
                messages.append(line + end)
        return messages

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if count := _COUNT.match(request):
            marks.length(*count.span(1), Form.DECIMAL, (count.end(), len(request)))
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        return 0, line_end_length(request)

    def accepts(self, state: State) -> bool:
        return True

    def recognises_request(self, request: bytes) -> bool:
        return bool(_HEAD.match(request))


PROTOCOL = Syslog()
