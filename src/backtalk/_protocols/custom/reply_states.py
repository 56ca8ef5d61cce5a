"""States for an unknown protocol: the start of each reply, without the parts that vary."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from string import ascii_letters, digits
from typing import Any, NamedTuple

from backtalk._model.outcome import State
from backtalk._protocols.custom.length_prefix import LengthPrefix, infer_prefix
from backtalk._protocols.wire.lines import verb_length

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

_SHIFTS = (0, -1, 1, -2, 2, -3, 3, -4, 4)
_FEWEST_COUNTS = 3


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
        """The reply's state. `said` is the client's last bytes, by which echoes are recognised."""
        parts = [part for _, part in self.parts(reply, request, said)]
        return " ".join(parts).rstrip(f" {MASK}")[:60].rstrip() or PLAIN

    def parts(self, reply: bytes, request: bytes, said: bytes) -> Iterator[tuple[str, str]]:
        """Yield each part of the state's name, with a key for its place in the reply."""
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


class Reply(NamedTuple):
    request: bytes
    data: bytes


Run = Sequence[Reply]
"""The greeting and the reply to each request, empty where there was none."""


def study(repeats: Sequence[Sequence[Run]]) -> Shapes:
    """Learn which parts of replies vary. Each item of `repeats` holds several runs of one case."""
    runs = [[reply for reply in run if reply.data] for same in repeats for run in same]
    replies = [reply for run in runs for reply in run]
    if not replies:
        return Shapes()
    shapes = Shapes(text=2 * sum(looks_like_text(each.data) for each in replies) > len(replies))
    pairs = list(_same_step_pairs(repeats))
    if not shapes.text:
        _study_offsets(shapes, runs, pairs)
    for pair in pairs:
        one, other = (shapes.parts(each.data, each.request, each.request) for each in pair)
        for (key, part), (other_key, other_part) in zip(one, other, strict=False):
            if part != other_part:
                shapes.varying += {key, other_key}.difference(shapes.varying)
                break
    shapes.varying.sort()
    return shapes


def kind_offset(requests: Sequence[bytes], prefix: LengthPrefix | None) -> int | None:
    """The first byte of binary requests that is neither a constant nor their length."""
    if 2 * sum(map(looks_like_text, requests)) > len(requests):
        return None
    lengths = range(prefix.offset, prefix.end) if prefix else ()
    offsets = [offset for offset in range(WINDOW_BYTES) if offset not in lengths]
    return next((n for n in offsets if len({each[n:][:1] for each in requests}) > 1), offsets[0])


def _same_step_pairs(repeats: Sequence[Sequence[Run]]) -> Iterator[tuple[Reply, Reply]]:
    """Replies of one size to the same step. Those of another size may be of another kind."""
    for same in repeats:
        for one, other in combinations(same, 2):
            pairs = zip(one, other, strict=False)
            yield from ((a, b) for a, b in pairs if a.data and len(a.data) == len(b.data))


def _study_offsets(shapes: Shapes, runs: Sequence[Run], pairs: list[tuple[Reply, Reply]]) -> None:
    replies = [reply for run in runs for reply in run]
    if prefix := infer_prefix(each.data for each in replies):
        shapes.prefix = prefix
        shapes.ignored.append(prefix.end - 1 if prefix.endian == "big" else prefix.offset)
    for offset in range(WINDOW_BYTES):
        values = {each.data[offset] for each in replies if len(each.data) > offset}
        if len(values) == 1:
            shapes.constant[str(offset)] = min(values)
        changes = [a.data[offset:][:1] != b.data[offset:][:1] for a, b in pairs]
        if 4 * sum(changes) > 3 * len(changes) or _counts_up(runs, offset):
            shapes.ignored.append(offset)
        # A constant is found anywhere, so only its own offset says that it may be an echo.
        for source in (offset + shift for shift in _SHIFTS[: 1 if len(values) < 2 else None]):
            answers = [each for each in replies if each.request and len(each.data) > offset]
            echoes = (each.data[offset:][:1] == each.request[source:][:1] for each in answers)
            if source >= 0 and answers and all(echoes):
                shapes.echoed[str(offset)] = source
                break


def _counts_up(runs: Sequence[Run], offset: int) -> bool:
    steps = [
        (later.data[offset] - earlier.data[offset]) % 256
        for run in runs
        for earlier, later in pairwise(each for each in run if each.request)
        if min(len(earlier.data), len(later.data)) > offset
    ]
    return len(steps) >= _FEWEST_COUNTS and set(steps) == {1}


def kind_pattern(requests: Sequence[bytes]) -> str | None:
    """For text that begins with no verb, such as JSON: the first word in which requests differ."""
    if len(set(requests)) < 2 or any(verb_length(each) or not each.isascii() for each in requests):
        return None
    first, last = min(requests), max(requests)
    size = next(n for n in range(len(last)) if first[n : n + 1] != last[n : n + 1])
    shared = first[:size].decode().rstrip(ascii_letters + digits + "_")
    return rf"^{re.escape(shared)}(\w{{1,20}})" if shared and shared.isprintable() else None
