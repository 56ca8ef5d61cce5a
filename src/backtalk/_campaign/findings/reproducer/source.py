"""Writing a reproducer. What a server or a seed said gets into it only as a literal."""

import inspect
import re
from collections.abc import Iterator, Sequence
from importlib import import_module

from backtalk._campaign.findings.reproducer import player
from backtalk._model import case as segment_module
from backtalk._model.case import (
    Case,
    Close,
    Closing,
    Connect,
    Disconnect,
    Echo,
    Length,
    Message,
    Open,
    Reconnect,
    Segment,
    Send,
    Step,
    Transfer,
)
from backtalk._model.outcome import SKIPPED_LABEL, Exchange
from backtalk._model.protocol import Dial, Listen, Protocol
from backtalk._model.settings.target import Transport
from backtalk._target.client.connection import Address, is_loopback
from backtalk._target.executors.local_player import UDP_PORT

_SIGN_NAMES = "DOWN", "HUNG_UP", "SILENT", "ENDLESS", "BAD_REPLY"
_SIGNS = {getattr(player, name): name for name in _SIGN_NAMES}
_OPTIONAL_METHODS = (
    "issued",
    "listen",
    "dial",
    "upload",
    "another",
    "expect_push",
    "half_close",
    "reset",
)
_WIDTH, _ROW_BYTES, _SHOWN_BYTES = 100, 48, 60
_RUN = re.compile(rb"(.)\1{23,}", re.S)
_ROW = re.compile(rb"[^\n]{0,%d}\n|[^\n]{1,%d}" % (_ROW_BYTES, _ROW_BYTES))
_TEMPLATE = '''#!/usr/bin/env python3
"""Plays a conversation that made a server fail. Start the server on this machine first.

Exits with 1 if the server fails, with 0 if it survives, and with 2 if it is not running.
"""

{imports}

TITLE = {title}


def conversation(client):
{steps}


def new_client():
    return Client({client})


# The rest is the same for every finding.

{library}

if __name__ == "__main__":
    main(conversation, new_client(), TITLE, {sign})
'''


class Script:
    def __init__(self, protocol: Protocol, case: Case, exchanges: Sequence[Exchange]) -> None:
        """`case` has echoes as its only references."""
        self._protocol = protocol
        self._dialogues = {0: protocol.start()}
        """By connection, for each that the script has opened."""
        self._number = 0
        """The connection of the latest step."""
        self._latest: dict[int, Exchange] = {}
        """By connection."""
        self._has_lengths = self._has_closed = self._logs_in = False
        self._lines = ["client.connect()", *self._reply(0, exchanges[0].received)]
        for step, exchange in zip(case, exchanges[1:], strict=False):
            if exchange.label == SKIPPED_LABEL:
                continue
            if type(step) is Transfer and not self._dialogues[step.connection].awaits_upload:
                continue
            self._number = step.connection
            self._has_closed = type(step) is Disconnect and step.how is not Closing.HALF_CLOSE
            self._lines += self._step(step, exchange.sent)
            self._latest[step.connection] = exchange
            if not self._has_closed:
                self._lines += self._reply(self._number, exchange.received)
            for number, received in exchange.pushed:
                self._lines += self._reply(number, received, "expect_push")

    def fail_on_reply(self, start: bytes) -> None:
        self._lines.append(f"{_name(self._number)}.bad_reply = {start!r}")

    def fail_on_part(self, part: bytes) -> None:
        self._lines.append(f"{_name(self._number)}.bad_part = {part!r}")

    @property
    def ends_with_a_reply_due(self) -> bool:
        return self._dialogues[self._number].awaits_reply and not self._has_closed

    def source(self, title: str, address: Address, sign: str) -> str:
        is_several = any(".another(" in line for line in self._lines)
        lines = self._lines + [f"return {_name(self._number)}"] * is_several
        steps = "\n".join(f"    {line}" for line in lines)
        imports, library = _split(inspect.getsource(player))
        for name in _OPTIONAL_METHODS:
            if f".{name}(" not in steps:
                library = library.replace(
                    inspect.getsource(getattr(player.Client, name)) + "\n", ""
                )
        for module in self._further_modules():
            more, code = _split(module)
            imports += [line for line in more if line not in imports]
            library += f"\n\n{code}"
        client = {
            "host": address.host if is_loopback(address.host) else "127.0.0.1",
            "port": address.port,
            "path": address.path,
            "udp_port": UDP_PORT * (address.transport is Transport.UDP),
            "reconnects": self._protocol.reconnects,
        }
        return _TEMPLATE.format(
            imports="\n".join(imports).replace("annotations\n", "annotations\n\n"),
            title=ascii(title),
            steps=steps,
            client=", ".join(f"{name}={value!a}" for name, value in client.items()),
            library=library,
            sign=_SIGNS[sign],
        )

    def _further_modules(self) -> Iterator[str]:
        if self._has_lengths:
            yield inspect.getsource(segment_module).partition("\n\nclass _Step")[0]
        if self._logs_in:
            yield inspect.getsource(import_module(self._protocol.login_module))

    def _step(self, step: Step, sent: bytes) -> Iterator[str]:
        name = _name(step.connection)
        if type(step) is Reconnect:
            self._dialogues = {0: self._protocol.start()}
            yield "client.connect()"
        elif type(step) is Connect:
            if step.connection in self._dialogues:
                yield f"{name}.close()"
            self._dialogues[step.connection] = self._protocol.start()
            yield f"{name} = client.another()"
        elif type(step) is Disconnect:
            yield f"{name}.{step.how.name.lower()}()"
        elif type(step) is Send:
            yield from self._request(step.message, sent)
        else:
            yield from _call(f"{name}.upload", [" + ".join(_literals(sent))])

    def _request(self, message: Message, sent: bytes) -> Iterator[str]:
        dialogue = self._dialogues[self._number]
        dialogue.send(Message.of(sent))
        yield from self._side_channels(self._number, b"")
        if arguments := self._arguments_of_answer(sent):
            self._logs_in = True
            yield from _call("login = answer", arguments)
            yield f"{_name(self._number)}.send(login)"
            return
        segments = message.segments if message.has_echoes else (sent,)
        parts = [part for segment in segments for part in _expressions(segment)]
        if any(type(each) in (Length, Open, Close) for each in segments):
            self._has_lengths = True
            yield from _call("parts = ", parts, "[]")
            parts = ["*resolve(parts, {})"]
        flags = ["to_last_sender=True"] * dialogue.answers_last_sender
        yield from _call(f"{_name(self._number)}.send", [*parts, *flags])

    def _arguments_of_answer(self, sent: bytes) -> list[str]:
        """Empty unless the request is the right answer to a challenge. A wrong one stays wrong."""
        protocol, latest = self._protocol, self._latest.get(self._number)
        if not (protocol.login and protocol.login_module and latest and sent):
            return []
        password, answer = protocol.login.password, import_module(protocol.login_module).answer
        if answer(sent, latest.sent, latest.received, password) != sent:
            return []
        requests = (" + ".join(_literals(each)) for each in (sent, latest.sent))
        return [*requests, f"{_name(self._number)}.reply", f"password={password!r}"]

    def _reply(self, number: int, reply: bytes, method: str = "expect") -> Iterator[str]:
        size = [f"size={len(reply)}"] * (len(reply) > _SHOWN_BYTES)
        arguments = [repr(reply[:_SHOWN_BYTES]), *size] if reply else []
        yield from _call(f"{_name(number)}.{method}", arguments)
        if reply:
            self._dialogues[number].receive(reply)
        yield from self._side_channels(number, reply)

    def _side_channels(self, number: int, reply: bytes) -> Iterator[str]:
        name, requests = _name(number), self._dialogues[number].side_requests
        for request in requests:
            if isinstance(request, Dial):
                yield f"{name}.dial({_live_port(request.port, reply)})"
            elif (
                isinstance(request, Listen) and is_loopback(request.host) and request.port < 1 << 16
            ):
                yield f"{name}.listen({request.host!a}, {request.port:d})"
        requests.clear()


def _name(connection: int) -> str:
    """Counted from 1, as in a transcript."""
    return f"client{connection + 1:d}" if connection else "client"


def _live_port(port: int, reply: bytes) -> str:
    """An expression for the port that this reply has named, by the bytes that follow it."""
    for value, digits in ((b"%d" % port, rb"\d+"), (b"%d,%d" % divmod(port, 256), rb"\d+,\d+")):
        if match := re.search(rb"(?<!\d)%b([^\d,]{1,2})" % value, reply):
            pattern = rb"(?<!\d)(%b)%b" % (digits, re.escape(match[1]))
            age = re.findall(pattern, reply)[::-1].index(value)
            return next(_expressions(Echo(pattern, value, age)))
    return repr(b"%d" % port)


def _expressions(segment: Segment) -> Iterator[str]:
    match segment:
        case bytes():
            yield from _literals(segment)
        case Echo(pattern, default, age):
            yield f"client.issued({_raw(pattern)}, {default!r}{f', age={age:d}' * bool(age)})"
        case Length(field, form, width, plus):
            yield f"Length({field!a}, Form.{form.name}, {width:d}, {plus:d})"
        case Open(field) | Close(field):
            yield f"{type(segment).__name__}({field!a})"


def _raw(pattern: bytes) -> str:
    is_plain = re.fullmatch(rb"[ -&(-~]*", pattern) and not pattern.endswith(b"\\")
    return f"rb'{pattern.decode()}'" if is_plain else repr(pattern)


def _literals(data: bytes) -> Iterator[str]:
    """A line at a time, with a long run of one byte as a product."""
    start = 0
    for run in _RUN.finditer(data):
        yield from map(repr, _ROW.findall(data[start : run.start()]))
        yield f"{run[1]!r} * {len(run[0])}"
        start = run.end()
    yield from map(repr, _ROW.findall(data[start:]) if data else [b""])


def _call(function: str, arguments: Sequence[str], brackets: str = "()") -> list[str]:
    opening, closing = function + brackets[0], brackets[1]
    line = f"{opening}{', '.join(arguments)}{closing}"
    if len(line) <= _WIDTH - 4:
        return [line]
    return [opening, *(f"    {each}," for each in arguments), closing]


def _split(module: str) -> tuple[list[str], str]:
    """Its imports, and all that follows them."""
    imports = list(re.finditer(r"^(?:import|from) .*", module, re.M))
    return [each[0] for each in imports], module[imports[-1].end() :].lstrip("\n")
