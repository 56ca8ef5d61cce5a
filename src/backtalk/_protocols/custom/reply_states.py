"""Naming a reply by its shape: its first few words or bytes, without those that merely vary."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from backtalk._model.outcome import State
from backtalk._protocols.custom.length_prefix import LengthPrefix

WINDOW_BYTES = 12
MASK = "*"
PLAIN = "reply"
"""A reply with nothing that sets it apart."""

_MAX_WORDS, _MAX_BYTES, _ECHO_BYTES = 4, 3, 3
_WORD = re.compile(rb"[\w+/-]+")
_FIRST_LINE = re.compile(rb"\s*([^\r\n]{0,200})")
_LIKE_AN_ID = re.compile(rb".*\d|.{20}|[a-f]{8,}$|(?:.*?[a-z][A-Z]){3}")
_PRECEDES_CODE = re.compile(rb"-?(?:err\w*|fail\w*|code|status|rc)$", re.I)
_TEXT = re.compile(rb"[\t\r\n -~]{2}[\t\r\n -~]{0,6}")


def looks_like_text(data: bytes) -> bool:
    return _TEXT.fullmatch(data[:8]) is not None


@dataclass
class Shapes:
    """What has been learned of one server's replies. It works with nothing learned, too."""

    text: bool | None = None
    prefix: Sequence[Any] = ()
    """The fields of the replies' LengthPrefix."""
    ignored: list[int] = field(default_factory=list)
    """The offsets of counters and whatever varies in every reply."""
    constant: dict[str, int] = field(default_factory=dict)
    """By offset, the byte that all replies had there."""
    echoed: dict[str, int] = field(default_factory=dict)
    """By offset, the offset in the request of the byte that all replies had there."""
    varying: list[str] = field(default_factory=list)
    """The keys of places that differ from run to run in one kind of reply."""

    def name(self, reply: bytes, request: bytes, said: bytes) -> State:
        """`said` is the end of all that the client has sent."""
        parts = [part for _, part in self.parts(reply, request, said)]
        return " ".join(parts).rstrip(f" {MASK}")[:60].rstrip() or PLAIN

    def parts(self, reply: bytes, request: bytes, said: bytes) -> Iterator[tuple[str, str]]:
        """Each part of the name, after the key of its place."""
        if looks_like_text(reply) if self.text is None else self.text:
            return self._words(reply, said.lower())
        return self._bytes(reply, request, said)

    def _words(self, reply: bytes, said: bytes) -> Iterator[tuple[str, str]]:
        line = _FIRST_LINE.match(reply)
        said_words, parts, previous = set(_WORD.findall(said)), list[str](), b""
        for word in _WORD.findall(line[1] if line else b""):
            key = " ".join((*parts, str(len(word))))
            is_code = word.isdigit() and (
                len(word) <= 4 if _PRECEDES_CODE.match(previous) else len(word) == 3 and not parts
            )
            # A server may cut an echo short, but a short word is within a longer one by chance.
            is_echo = word.lower() in (said if len(word) > 3 and parts else said_words)
            masked = key in self.varying or (not is_code and (is_echo or _LIKE_AN_ID.match(word)))
            part, previous = MASK if masked else word.decode(), word
            if parts[-1:] != [part]:
                parts.append(part)
                yield key, part
            if len(parts) == _MAX_WORDS:
                return

    def _bytes(self, reply: bytes, request: bytes, said: bytes) -> Iterator[tuple[str, str]]:
        parts: list[str] = []
        # What was taken for a length's high byte may be a status that had always been 0.
        prefix = LengthPrefix(*self.prefix) if self.prefix else None
        is_right = prefix and prefix.total(reply) == len(reply)
        lengths = range(prefix.offset, prefix.end) if prefix and is_right else ()
        for offset, byte in enumerate(reply[:WINDOW_BYTES]):
            if offset in self.ignored or offset in lengths:
                continue
            # With nothing before it, only its size tells which kind of reply this is.
            key = f"{' '.join(parts) or len(reply)} {offset}"
            run = reply[offset : offset + _ECHO_BYTES]
            if key in self.varying or (
                parts and len(run) == _ECHO_BYTES and any(run[:1]) and run in said
            ):
                return
            source = self.echoed.get(str(offset), len(request))
            if byte == self.constant.get(str(offset)) or bytes([byte]) == request[source:][:1]:
                continue
            parts.append(f"@{offset}={byte:02x}")
            yield key, parts[-1]
            if len(parts) == _MAX_BYTES:
                return
