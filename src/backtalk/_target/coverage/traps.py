"""Block coverage of stock ELF programs and libraries, by a trap at the start of each block.

The method is that of Nagy and Hicks, "Full-speed Fuzzing" (IEEE S&P 2019). docs/internals/traps.md
explains it, and native/preload/coverage/traps.c is the other end.
"""

import os
import platform
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from backtalk._model.outcome import Frame, Location
from backtalk._target.coverage import own_code
from backtalk._target.coverage.source import Source, SourceId
from backtalk._target.server.addr2line import locate
from backtalk._target.server.proc.descriptors import open_descriptors
from backtalk._target.server.process import ServerProcess
from backtalk._target.server.shared_memory import MAX_MODULES

if TYPE_CHECKING:
    from backtalk._target.coverage.basic_blocks import Code
    from backtalk._target.coverage.trapped_code import TrappedCode

# AFL++ claims no range, but counts from the map's start. Its edges take more code than this each.
_BYTES_PER_AFL_EDGE, _LEAST_AFL_EDGES = 16, 1 << 16


class Traps(Source):
    """The server only lists its modules at first. They get traps from `enable` on."""

    id, name, unit = SourceId.TRAPS, "traps", "block"

    def __init__(self, server: ServerProcess) -> None:
        super().__init__(server)
        self._shared = server.memory.control.traps
        self._copies: dict[Path, TrappedCode | None] = {}
        self._chosen: dict[int, TrappedCode | None] = {}
        """By their place in the server's list."""
        self._serving: set[Path] = set()
        self._afl_edges = 0
        self._is_enabled = self._is_starting = self._was_partial = False
        self.counts_start = False
        """Otherwise no trap is armed until the server is ready, so that it starts at full speed."""
        self.choose_blocks: Callable[[Path, bytes], Code | None] | None = None
        """If set, it picks the blocks of each module, which may then be an instrumented one."""
        server.memory.on_reset = self._before_case

    @property
    def is_enabled(self) -> bool:
        return self._is_enabled

    def prepare(self, environment: dict[str, str], is_on: bool) -> None:
        self._shared.is_on = self._is_starting = is_on and platform.machine() == "x86_64"
        for copy in self.trapped().values() if self._is_enabled else ():
            copy.disarm()
            if self.counts_start:
                copy.arm(known=None)

    def has_modules(self) -> bool:
        """Whether any module that the server has loaded so far can have traps."""
        self._read_listed()
        return bool(self.trapped())

    def enable(self, is_enabled: bool) -> None:
        """Call while the server is stopped."""
        self._is_enabled = is_enabled
        self._read_listed()

    def trapped(self) -> dict[Path, "TrappedCode"]:
        return {path: copy for path, copy in self._copies.items() if copy}

    def _before_case(self) -> None:
        shared, known = self._shared, self._server.known_edges
        if not (shared.needs_worker or self._is_starting or self._was_partial is (known is None)):
            return
        if self._is_starting and not self._serving:
            self._serving = self._serving_programs()
        shared.needs_worker = self._is_starting = False
        self._was_partial = known is not None
        if self._is_enabled and shared.is_on:
            if len(self._chosen) < shared.count:
                self._read_listed()
            for copy in self.trapped().values():
                copy.arm(known)

    def _serving_programs(self) -> set[Path]:
        programs = set()
        for process in self._server.tasks.processes():
            with suppress(OSError):
                if any(each.socket_inode for each in open_descriptors(process)):
                    programs.add(Path(f"/proc/{process}/exe").readlink())
        return programs

    def _read_listed(self) -> None:
        shared = self._shared
        new = {
            index: (_path(shared.modules[index].path), _path(shared.modules[index].program))
            for index in range(min(shared.count, MAX_MODULES))
            if shared.keys[index] and index not in self._chosen
        }
        wanted = {index: paths[0] for index, paths in new.items() if self._is_wanted(*paths)}
        images = {path: self._image(path) for path in set(wanted.values()) - self._copies.keys()}
        # In one order, so that all workers number the blocks alike.
        for path, image in sorted(images.items()):
            self._copies[path] = self._copy_of(path, image) if image else None
        self._chosen |= dict.fromkeys(new) | {i: self._copies[path] for i, path in wanted.items()}
        for index, copy in self._chosen.items():
            if copy:
                listed = shared.modules[index]
                listed.code_address, listed.code_bytes = copy.code.address, len(copy.code.content)
                listed.first_edge, listed.block_count = copy.edges.start, len(copy.edges)
                listed.segment = copy.segment + 1 if self._is_enabled else 0

    def _is_wanted(self, path: Path, program: Path) -> bool:
        if own_code.is_runtime(path):
            return False
        is_named = self.is_chosen(str(path), path.name)
        is_wanted = is_named or own_code.is_own(path, program, self._serving)
        return is_wanted and not own_code.is_go(program)

    def _image(self, path: Path) -> bytes:
        """Empty if the module cannot have traps."""
        try:
            image = path.read_bytes() if path.is_file() else b""
        except OSError:
            return b""
        if own_code.AFL_SIGN in image:
            self._afl_edges += max(_LEAST_AFL_EDGES, len(image) // _BYTES_PER_AFL_EDGE)
        return image if self.choose_blocks or not own_code.forbids_traps(image) else b""

    def _copy_of(self, path: Path, image: bytes) -> "TrappedCode | None":
        # Imported late, as they are slow to load, and an instrumented server does without.
        from backtalk._target.coverage.basic_blocks import read_code
        from backtalk._target.coverage.trapped_code import TrappedCode

        code = self.choose_blocks(path, image) if self.choose_blocks else read_code(image)
        edges = code and self.claim(str(path), len(code.blocks), not_below=self._afl_edges)
        return TrappedCode(code, edges) if code and edges else None

    def locate(self, edges: Collection[int]) -> dict[int, Location]:
        frames = {
            edge: Frame(str(path), copy.address_of(edge))
            for path, copy in self.trapped().items()
            for edge in edges
            if edge in copy.edges
        }
        locations = locate(frames.values())
        return {edge: locations[frame][0] for edge, frame in frames.items()}

    def functions(self) -> list[tuple[str, int, range]]:
        """Each function's module, its address in that file, and its edges."""
        return [
            (str(path), copy.address_of(copy.edges[first]), copy.edges[first:end])
            for path, copy in self.trapped().items()
            for first, end in pairwise(
                [*copy.code.blocks.searchsorted(copy.code.functions).tolist(), len(copy.edges)]
            )
        ]


def _path(listed: bytes) -> Path:
    return Path(os.path.realpath(os.fsdecode(listed)))
