"""Function names and source lines for addresses in a server's code."""

import mmap
import os
import re
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePath

from backtalk._model.outcome import Frame, Location

# Both take these flags; LLVM's is faster, and reads what any clang writes.
_TOOLS = ("llvm-addr2line", "addr2line")
_TIMEOUT_S = 20
_MOST_KNOWN = 1 << 16
_ADDRESS_LINE = re.compile(r"^0x[0-9a-f]+\n", re.M)


_known: dict[Frame, list[Location]] = {}


def symbolize(frames: tuple[Frame, ...]) -> tuple[Location, ...]:
    """Innermost first, with inlined calls. Each address is looked up once."""
    if len(_known) > _MOST_KNOWN:
        _known.clear()
    for frame, locations in locate(set(frames) - _known.keys()).items():
        _known[frame] = [_unmasked(frame.module, each) for each in locations]
    return tuple(location for frame in frames for location in _known[frame])


def _unmasked(module: str, location: Location) -> Location:
    """clang links a sanitizer's `strstr` into the program, where it has two names."""
    if location.function and not location.file:
        alias = f"__interceptor_{location.function}"
        with (
            suppress(OSError, ValueError),
            open(module, "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            if content.find(f"{alias}\0".encode()) >= 0:
                return location._replace(function=alias)
    return location


def locate(frames: Collection[Frame]) -> dict[Frame, list[Location]]:
    """Without a tool or symbols, a frame keeps its offset."""
    known: dict[Frame, list[Location]] = {}
    for module in {frame.module for frame in frames}:
        in_module = sorted({frame for frame in frames if frame.module == module})
        for frame, answer in zip(in_module, _ask(module, in_module), strict=False):
            lines = answer.splitlines()
            known[frame] = [
                Location(
                    PurePath(module).name, frame.offset, plain_name(function), *_source(source)
                )
                for function, source in zip(lines[::2], lines[1::2], strict=False)
                if function != "??"
            ]
    return {
        frame: known.get(frame) or [Location(PurePath(frame.module).name, frame.offset)]
        for frame in frames
    }


def _ask(module: str, frames: list[Frame]) -> list[str]:
    tool = next(filter(None, map(shutil.which, _TOOLS)), None)
    # The path may come from the server's output.
    if tool is None or not os.path.isfile(module):
        return []
    command = [tool, "-a", "-f", "-i", "-C", "-e", module, *(hex(frame.offset) for frame in frames)]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return _ADDRESS_LINE.split(answer.stdout.decode(errors="replace"))[1:]


def plain_name(function: str) -> str:
    """Without what an optimiser adds to the name of a part or a copy of a function."""
    return re.sub(
        r"(\.(cold|part|isra|constprop|lto_priv|llvm)(\.\d+)?)+$| \[clone .*", "", function
    )


def _source(text: str) -> tuple[str, int]:
    match = re.match(r"(?!\?\?)(.+):([1-9]\d*)", text)
    return (os.path.normpath(match[1]), int(match[2])) if match else ("", 0)
