"""Reading what a sanitizer, a failed assertion or gdb has printed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import PurePath
from posixpath import normpath

from backtalk._model.outcome import Frame, Location
from backtalk._triage.frames import Stack, own_frames, past_allocators

Symbolize = Callable[[tuple[Frame, ...]], Stack]

LEAK = "memory-leak"
STACK_OVERFLOW = "stack-overflow"
STACK_SMASHING = "stack smashing"
ASSERTION = "failed assertion"
UNDEFINED = "undefined behaviour"
UNCAUGHT = "uncaught exception"

_HEADING = re.compile(r"(?:ERROR|WARNING): (Address|Memory|Thread|Leak)Sanitizer: ([\w-]+)")
_SUMMARY = re.compile(r"SUMMARY: \w+Sanitizer: ([a-zA-Z][\w-]{2,40}(?: race)?)")
_SIGNALS = {"SEGV", "ABRT", "FPE", "ILL", "BUS", "TRAP"}
_RUNTIME_ERROR = re.compile(r"^(.{1,400}?):(\d{1,9})(?::\d+)?: runtime error: (.*)", re.M)
# Recognised by their text, since gcc never names the check, and clang only on request.
_UNDEFINED_KINDS = {
    "unsigned integer overflow|negation of .* type '(unsigned|size_t|uint)": (
        "unsigned-integer-overflow"
    ),
    "signed integer overflow|negation of|division of": "signed-integer-overflow",
    "division by zero": "division-by-zero",
    "shift exponent|left shift of": "invalid-shift",
    "index .* out of bounds": "index-out-of-bounds",
    "null pointer": "null-pointer-use",
    "misaligned address": "misaligned-pointer-use",
    "insufficient space": "insufficient-object-size",
    "pointer index expression|offset .* overflowed": "pointer-overflow",
    "not a valid value": "invalid-value-load",
    "outside the range": "float-cast-overflow",
}
_ASSERTION = re.compile(r"^[^:\n]*: ([^:\n]+):(\d{1,9}): (.{1,400}?): Assertion .*", re.M)
_ABORTS = {
    r"\*\*\* stack smashing detected": STACK_SMASHING,
    r"\*\*\* buffer overflow detected": "buffer overflow",
    r"^(free\(\): )?double free": "double free",
    r"^((free|malloc|realloc|munmap_chunk)\(\): |corrupted (size|double))": "heap corruption",
    r"^terminate called after throwing|^libc\+\+abi: terminating": UNCAUGHT,
}
_FRAME = re.compile(r"^ *#(\d{1,4}) +(?:0x([0-9a-f]+) +)?(.{1,2000})$", re.M)
_IN_MODULE = re.compile(r"(?:in (.+?) +)?\(([^()]+)\+(0x[0-9a-f]+)\)(?: \(BuildId: \w+\))? *")
_IN_SOURCE = re.compile(r"(?:in )?(.+?) (?:\(.*\) at )?(\S+?):(\d{1,9})(?::\d+)?")
_IN_GDB = re.compile(r"(?:in )?(.+?) \(.*\)(?: from (.+))?")
_ORIGINS = {
    r"^freed by thread": "freed",
    r"^Address \S+ is located in stack of thread": "declared",
    r"^(previously )?allocated by thread": "allocated",
    r"^ *Uninitialized value was created by": "created",
}
_NEIGHBOUR = re.compile(
    r"is located (\d{1,20}) bytes (?:after|before|to the \w+ of) (?:global variable '(\w+)')?"
)
_LOCAL_VARIABLE = re.compile(r"'(\w+)'.* <== Memory access")
# Further off, a sanitizer names whichever block happens to be near.
_NEAR_BYTES = 16


@dataclass(frozen=True)
class Report:
    kind: str = ""
    """Empty if the output adds nothing to the signal."""
    stack: Stack = ()
    """From the server's innermost frame on."""
    place: Stack = ()
    """The one frame that the message itself names."""
    origin: str = ""
    """Where the memory came from, such as `freed in drop (store.c:40)`."""


def read_report(output: bytes, symbolize: Symbolize) -> Report:
    text = output.decode(errors="replace").replace("\r", "")
    if error := _RUNTIME_ERROR.search(text):
        kinds = (kind for words, kind in _UNDEFINED_KINDS.items() if re.search(words, error[3]))
        stack = own_frames(read_stack(text[error.end() :], symbolize))
        return Report(
            next(kinds, UNDEFINED), stack, (Location(file=normpath(error[1]), line=int(error[2])),)
        )
    heading = _HEADING.search(text)
    if heading and heading[2] not in _SIGNALS:
        return _sanitizer_report(heading, text[heading.start() :], symbolize)
    if failed := _ASSERTION.search(text):
        # clang gives the whole declaration, and gcc the name.
        name = failed[3].partition("(")[0].rpartition(" ")[2].lstrip("*&")
        return Report(
            ASSERTION, place=(Location("", 0, name, normpath(failed[1]), int(failed[2])),)
        )
    return Report(next((kind for sign, kind in _ABORTS.items() if re.search(sign, text, re.M)), ""))


def _sanitizer_report(heading: re.Match[str], text: str, symbolize: Symbolize) -> Report:
    stack = own_frames(read_stack(text, symbolize))
    if heading[1] == "Leak":
        return Report(LEAK, past_allocators(stack))
    summary = _SUMMARY.search(text)
    return Report(summary[1] if summary else heading[2][:40], stack, (), _origin(text, symbolize))


def _origin(text: str, symbolize: Symbolize) -> str:
    distance, name = min(((int(n), name) for n, name in _NEIGHBOUR.findall(text)), default=(0, ""))
    if distance > _NEAR_BYTES:
        return ""
    variable = _LOCAL_VARIABLE.search(text)
    for heading, verb in _ORIGINS.items():
        if found := re.search(heading, text, re.M):
            stack = past_allocators(own_frames(read_stack(text[found.end() :], symbolize)))
            prefix = f"variable '{variable[1]}' " if variable else ""
            return f"{prefix}{verb} in {stack[0]}" if stack else ""
    return f"global {name}" if name else ""


def read_stack(text: str, symbolize: Symbolize) -> Stack:
    """The first stack in a sanitizer's report or in gdb's output, with or without names."""
    frames = list(_frames(text))
    bare = tuple(each for each in frames if isinstance(each, Frame))
    if len(bare) == len(frames):
        return symbolize(bare)
    parts = (symbolize((each,)) if isinstance(each, Frame) else (each,) for each in frames)
    return tuple(location for part in parts for location in part)


def _frames(text: str) -> Iterator[Frame | Location]:
    for expected, line in enumerate(_FRAME.finditer(text)):
        if int(line[1]) != expected:
            return
        if match := _IN_MODULE.fullmatch(line[3]):
            frame = Frame(match[2], int(match[3], 16))
            yield (
                Location(PurePath(frame.module).name, frame.offset, match[1]) if match[1] else frame
            )
        elif match := _IN_SOURCE.fullmatch(line[3]):
            yield Location("", 0, match[1], normpath(match[2]), int(match[3]))
        elif match := _IN_GDB.fullmatch(line[3]):
            module = PurePath(match[2] or "").name
            yield Location(module, int(line[2] or "0", 16), match[1].removeprefix("??"))


def with_names(output: bytes, symbolize: Symbolize) -> bytes:
    """The output as a sanitizer would have printed it, had it taken the time to look names up."""
    numbers = count()

    def named(line: re.Match[str]) -> str:
        nonlocal numbers
        numbers = count() if line[1] == "0" else numbers
        match = _IN_MODULE.fullmatch(line[3])
        if not match or match[1]:
            return f"    #{next(numbers)} {line[0].lstrip().partition(' ')[2]}"
        rows = [
            f"in {each.function} {f'{each.file}:{each.line}' if each.file else line[3]}"
            if each.function
            else line[3]
            for each in symbolize((Frame(match[2], int(match[3], 16)),))
        ]
        return "\n".join(f"    #{next(numbers)} 0x{line[2]} {row}" for row in rows)

    text = output.decode(errors="surrogateescape")
    bare = [_IN_MODULE.fullmatch(line[3]) for line in _FRAME.finditer(text)]
    frames = tuple(Frame(match[2], int(match[3], 16)) for match in bare if match and not match[1])
    if not frames:
        return output
    symbolize(frames)  # all at once, so that each of the calls above finds its answer ready
    return _FRAME.sub(named, text).encode(errors="surrogateescape")
