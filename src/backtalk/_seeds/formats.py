"""Reading any kind of seed file, told apart by what it holds."""

import codecs
import gzip
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, NothingWanted, Recording, Turn, Wanted
from backtalk._protocols.registry import BUILTIN_NAMES, builtin_protocol
from backtalk._protocols.wire.lines import is_text
from backtalk._seeds import files
from backtalk._seeds.framing import requests_in
from backtalk._seeds.transcript import SUFFIX
from backtalk._seeds.transcript.parse import has_title, lacks_only_title, parse_transcripts

_CAPTURE_START = re.compile(
    rb"\xa1\xb2(\xc3\xd4|\x3c\x4d|\xcd\x34)|(\xd4\xc3|\x4d\x3c|\x34\xcd)\xb2\xa1"
    rb"|\n\r\r\n....(\x1a\x2b\x3c\x4d|\x4d\x3c\x2b\x1a)",
    re.S,
)
_CAPTURE_NAME = re.compile(r"\.(pcapng|p?cap)(\.(gz|zst|xz|bz2|lz4|zip))?$", re.I)
_MAX_TOTAL_BYTES = 1 << 30
_OPEN_LINE = re.compile(rb"[ -~]+")
_CHUNK_BYTES = 1 << 16


def read_recordings(
    path: Path,
    wanted: Wanted,
    notify: Callable[[Notice], None],
    flag: str = "-i",
    only: Sequence[Path] | None = None,
) -> list[Recording]:
    """The conversations in a file or folder. Each has a request, and there is at least one.

    `only` narrows the folder to these of its files.
    """
    recordings, empty, unrelated = [], [], []
    size = 0
    for file in files.files_in(path, flag) if only is None else only:
        try:
            found = _read(file, wanted, notify, flag)
        except NothingWanted as error:
            unrelated.append(error)
            continue
        found = [each for each in found if each.exact or requests_in(each.turns)]
        recordings += found
        size += sum(len(turn.data) for each in found for turn in each.turns)
        if size > _MAX_TOTAL_BYTES:
            raise SetupError(
                f"The seeds in {path} come to more than {_MAX_TOTAL_BYTES >> 30} GiB.",
                "Give a folder with only the files meant as seeds.",
            )
        if not found:
            empty.append(file.name)
    if unrelated and not recordings:
        raise SetupError(unrelated[0].problem, unrelated[0].fix)
    if not recordings:
        has_seeds = flag == "-i" and wanted.protocol and wanted.protocol.seeds
        alternative = ", or leave -i out for the built-in seeds" if has_seeds else ""
        raise SetupError(
            f"There are no requests in {path}.",
            f"Give a capture, a transcript or a raw seed, or a folder of them{alternative}.",
        )
    for each in unrelated:
        notify(Notice(f"Skipped a capture. {each.problem}", warning=True))
    if empty:
        notify(Notice(f"Skipped {len(empty)} empty seeds, such as {empty[0]!r}.", warning=True))
    return recordings


def _read(
    file: Path, wanted: Wanted, notify: Callable[[Notice], None], flag: str
) -> list[Recording]:
    name = os.fsencode(file).decode(errors="replace")
    with files.opened(file, flag) as source:
        head = source.read(_CHUNK_BYTES)
        if _CAPTURE_START.match(_unpacked(head, 12) or head):
            # Only here, as dpkt is slow to import.
            from backtalk._seeds.pcap.capture import Capture

            with _seekable(source, head) as seekable:
                return Capture(seekable, name, wanted, notify).recordings()
        raw = files.within_limit(head + source.read(files.MAX_FILE_BYTES), file, flag)
    if raw.strip() and _CAPTURE_NAME.search(name):
        raise SetupError(
            f"{file} is neither pcap nor pcapng, plain or gzipped.",
            "Convert it: editcap -F pcapng FILE NEW.pcapng. If it is a raw seed, rename it.",
        )
    if file.suffix.lower() == ".gz" and raw.startswith(files.GZIP_MAGIC):
        raw = _gunzipped(raw, file, flag)
    return _of_plain_file(raw, name, wanted, notify)


def _unpacked(head: bytes, length: int) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS).decompress(head, length)
    return b""


def _gunzipped(raw: bytes, file: Path, flag: str) -> bytes:
    try:
        with gzip.open(BytesIO(raw)) as unpacked:
            return files.within_limit(unpacked.read(files.MAX_FILE_BYTES + 1), file, flag)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SetupError(f"{file} is a damaged gzip file.", "Compress the seed again.") from None


@contextmanager
def _seekable(source: IO[bytes], head: bytes) -> Iterator[IO[bytes]]:
    """A capture is read twice, so one from a pipe is copied."""
    if source.seekable():
        yield source
        return
    with TemporaryFile() as copy:
        while head and copy.tell() <= files.MAX_CAPTURE_BYTES:
            copy.write(head)
            head = source.read(_CHUNK_BYTES)
        yield copy


def _of_plain_file(
    raw: bytes, name: str, wanted: Wanted, notify: Callable[[Notice], None]
) -> list[Recording]:
    if turns := _replayable(raw, name):
        return [Recording(name, turns, Boundaries.REQUESTS)]
    # Only to tell what kind of file this is. None of this text is sent.
    text = files.decoded(raw, name, errors="replace")
    if has_title(text) or name.lower().endswith(SUFFIX):
        recordings = parse_transcripts(files.decoded(raw, name), name)
        for each in recordings:
            _warn_of_open_line(each, wanted.protocol, notify)
        return recordings
    if lacks_only_title(text):
        advice = "If it is a transcript, make `# backtalk transcript` its first line."
        notify(
            Notice(
                f"{name} is taken for a raw seed, so its `>` marks are sent. {advice}", warning=True
            )
        )
    if has_title(text.replace("\0", "")):
        problem = f"{name} has a transcript's title, but is taken for a raw seed."
        notify(Notice(f"{problem} {files.UNMARKED_UTF16}", warning=True))
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        problem = f"{name} begins like UTF-16 or UTF-32, but a raw seed is sent byte for byte."
        notify(Notice(f"{problem} If it is text, save it as UTF-8.", warning=True))
    raw = _without_editor_marks(raw)
    return [Recording(name, (Turn(True, raw),), Boundaries.TYPED)] if raw.strip() else []


def _without_editor_marks(raw: bytes) -> bytes:
    """A raw seed is never decoded. One with control bytes, such as a fuzzer's, stays exact."""
    typed = raw.removeprefix(codecs.BOM_UTF8).removesuffix(files.DOS_END_MARK.encode())
    return typed.replace(b"\r\r\n", b"\r\n") if is_text(typed) else raw


def _warn_of_open_line(
    recording: Recording, protocol: Protocol | None, notify: Callable[[Notice], None]
) -> None:
    """A transcript spells out its line ends, and someone who adds a request may forget one."""
    if protocol is None and recording.protocol in BUILTIN_NAMES:
        protocol = builtin_protocol(recording.protocol)
    is_as_meant = recording.exact or recording.boundaries is Boundaries.STREAM
    if is_as_meant or not (protocol and protocol.is_text):
        return
    for request in requests_in(recording.turns):
        if _OPEN_LINE.fullmatch(request):
            text = f"In {recording.name}, {request[:40].decode()!r} has no line end."
            notify(Notice(rf"{text} If the server waits for one, write \r\n after it.", True))
            return


def _replayable(raw: bytes, name: str) -> tuple[Turn, ...]:
    """Read AFLNet's replayable format. Empty unless the lengths add up to the file's size."""
    turns, position = list[Turn](), 0
    while position < len(raw):
        start = position + 4
        position = start + int.from_bytes(raw[position:start], sys.byteorder)
        if position > start and len(turns) <= files.MAX_MESSAGES:
            turns.append(Turn(True, raw[start:position]))
    if position == len(raw) and len(turns) > files.MAX_MESSAGES:
        raise SetupError(
            f"{name} holds more than {files.MAX_MESSAGES:,} messages.",
            "Split it into several seeds.",
        )
    return tuple(turns) if position == len(raw) else ()
