"""Patterns that would find an issued value again in another run's replies, the best first."""

import re
from collections.abc import Callable, Iterator, Sequence

from backtalk._protocols.echoes.issued import Issued

_CONTEXT_WORDS, _CONTEXT_BYTES = 4, 80
_HEADER_BYTES, _NEARBY_BYTES = 8, 4
_PIECE = re.compile(rb"[A-Za-z0-9]+[^A-Za-z0-9]*|[^A-Za-z0-9]+")
_HEX_DIGIT = rb"[0-9A-Fa-f]"
_DELIMITERS = b"\"'<>;,&"


def word_patterns(issued: Issued, reply: bytes, varies: Callable[[bytes], bool]) -> Iterator[bytes]:
    """By the words before it on its line. `varies` says which of them not to rely on."""
    value, offset = issued.value, issued.offset
    line_start = max(reply.rfind(b"\n", 0, offset) + 1, offset - _CONTEXT_BYTES)
    pieces = _PIECE.findall(reply[line_start:offset])
    contexts, context, has_anchor = [], b"", False
    for piece in reversed(pieces[-_CONTEXT_WORDS:]):
        word = re.split(rb"[^A-Za-z0-9]", piece)[0]
        loose = bool(word) and varies(word)
        has_anchor |= bool(word) and not loose
        context = (rb"\w+" if loose else word) + re.escape(piece[len(word) :]) + context
        if has_anchor:
            contexts.append(rb"\b" + context if word else context)
    if len(pieces) <= _CONTEXT_WORDS:
        contexts.append(rb"(?<![^\n])" + context)
    stops = re.escape(bytes(sorted({*_DELIMITERS, *reply[offset + len(value) :][:1]} - {*value})))
    anything = rb"[^\s\x00%b]" % stops
    # An unpadded random number is sometimes a few digits shorter.
    sizes = b"{%d,}" % max(1, len(value) - 3), b"{%d}" % len(value)
    is_hex = re.fullmatch(_HEX_DIGIT + b"+", value)
    for letters in (_HEX_DIGIT, anything) if is_hex else (anything,):
        for each in contexts:
            yield from (b"%b(%b%b)(?!%b)" % (each, letters, size, anything) for size in sizes)
    yield from (b"%b(.%b)" % (each, sizes[1]) for each in contexts)


def run_patterns(issued: Issued, reply: bytes, others: Sequence[bytes]) -> Iterator[bytes]:
    """By its offset and the bytes that stay the same in `others`, the reply in other runs."""
    offset, size = issued.offset, len(issued.value)
    value = b"(.{%d})" % size

    def kept(index: int) -> bytes:
        byte = reply[index : index + 1]
        return b"\\x%02x" % byte[0] if all(o[index : index + 1] == byte for o in others) else b"."

    if all(len(other) == len(reply) for other in others):
        most = min(offset, _HEADER_BYTES)
        # Without other runs, any byte may be one that varies, so the fewest are relied on.
        for count in (most,) if others else range(min(1, most), most + 1):
            header = b"".join(map(kept, range(count)))
            rest = b"" if header.strip(b".") else rb".{%d}\Z" % (len(reply) - offset - size)
            yield rb"\A%b.{%d}%b%b" % (header, offset - count, value, rest)
        return
    nearby = reply[max(0, offset - _NEARBY_BYTES) : offset]
    for start in range(len(nearby) - 1):
        yield b"".join(b"\\x%02x" % byte for byte in nearby[start:]) + value
    first = kept(0) if offset else b""
    yield rb"\A%b.*%b.{%d}\Z" % (first, value, len(reply) - offset - size)
