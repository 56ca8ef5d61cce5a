"""The counters of a coverage build, summed over all processes.

native/preload/coverage/counters.h has the same layout.
"""

import ctypes
import os
import subprocess
from contextlib import suppress
from ctypes import Structure, c_char, c_uint32, c_uint64
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from backtalk._model.errors import SetupError
from backtalk._target.server.environment import server_environment
from backtalk._target.server.process import ServerProcess

_PAGE_WORDS, _PAGE_BYTES = 512, 4096
_MAX_MODULES, _MAX_PAGES = 512, 15000
_MARK_HIGH_HALF = 0x5BAC7A1C
_SUM, _WRITE_MARKS = 1, 2

Sums = NDArray[np.uint64]


class CounterKind(IntEnum):
    GCC = 1
    CLANG_GCOV = 2
    CLANG_SOURCE = 3


class _Module(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("first_page", c_uint32),
        ("page_count", c_uint32),
        ("path", c_char * 1024),
        ("program", c_char * 1024),
    )


class _Tally(Structure):
    _fields_ = (
        ("mode", c_uint32),
        ("module_count", c_uint32),
        ("page_count", c_uint32),
        ("has_overflowed", c_uint32),
        ("modules", _Module * _MAX_MODULES),
        ("page_offsets", c_uint64 * _MAX_PAGES),
        ("sums", c_uint64 * _PAGE_WORDS * _MAX_PAGES),
    )


@dataclass(frozen=True)
class Template:
    """A file as the coverage runtime writes it, with each counter's index in place of its count."""

    path: Path
    """Where the runtime would have put it."""
    content: bytes

    def _marks(self) -> tuple[NDArray[np.uint32], NDArray[np.intp]]:
        halves = np.frombuffer(self.content, np.uint32, len(self.content) // 4)
        return halves, np.flatnonzero(halves[1:] == _MARK_HIGH_HALF)

    @property
    def indexes(self) -> NDArray[np.uint32]:
        halves, at = self._marks()
        return halves[at]

    def filled(self, sums: Sums) -> bytes:
        halves, at = self._marks()
        result, indexes = halves.copy(), halves[at]
        # A module that was loaded after these sums were taken had not run.
        counts = np.where(indexes < len(sums), sums.take(indexes, mode="clip"), np.uint64(0))
        result[at], result[at + 1] = counts.view(np.uint32).reshape(-1, 2).T
        return result.tobytes() + self.content[result.nbytes :]


class Counters:
    """Every server that is started from now on adds to these."""

    def __init__(self, server: ServerProcess) -> None:
        self._server = server
        room = ctypes.addressof(server.memory.control.places)
        self._counters = _Tally.from_address(room + -room % 8)
        self._sums = np.frombuffer(self._counters.sums, np.uint64).reshape(-1, _PAGE_WORDS)
        self._runs: dict[int, list[tuple[int, int, int]]] = {}
        self._counters.mode = _SUM

    def _modules(self) -> dict[Path, _Module]:
        if self._counters.has_overflowed:
            raise SetupError(
                "The server has more coverage counters than backtalk has room for.",
                "Build only the part that you want measured with coverage.",
            )
        first: dict[Path, _Module] = {}
        for module in self._counters.modules[: self._counters.module_count]:
            if module.kind:
                first.setdefault(Path(os.fsdecode(module.path)), module)
        return first

    def modules(self) -> dict[Path, CounterKind]:
        """The programs and libraries with counters that have been loaded so far."""
        return {path: CounterKind(module.kind) for path, module in self._modules().items()}

    def modules_in(self, template: Template) -> set[Path]:
        pages = np.unique(template.indexes // _PAGE_WORDS)
        return {
            path
            for path, each in self._modules().items()
            if ((pages >= each.first_page) & (pages < each.first_page + each.page_count)).any()
        }

    def switch_off(self) -> None:
        self._counters.mode = 0

    def clear(self) -> None:
        self._sums[: self._counters.page_count] = 0

    def sums(self) -> Sums:
        return self._sums[: self._counters.page_count].flatten()

    def read_living(self) -> None:
        """Add the counters of the case's processes, which are about to be killed."""
        self._server.tasks.discover()
        modules = self._modules()
        for threads in self._server.tasks.processes().values():
            # The last, since the first thread may have ended and taken its view of memory along.
            with suppress(OSError):
                self._read(threads[-1].id, modules)

    def _read(self, task: int, modules: dict[Path, _Module]) -> None:
        maps = Path(f"/proc/{task}/maps").read_bytes()
        with open(f"/proc/{task}/mem", "rb", buffering=0) as memory:
            for path, module in modules.items():
                if (found := maps.find(b" %s\n" % bytes(path))) < 0:
                    continue
                header = int(maps[maps.rfind(b"\n", 0, found) + 1 : found].partition(b"-")[0], 16)
                for offset, first, count in self._runs_of(module):
                    data = os.pread(memory.fileno(), count * _PAGE_BYTES, header + offset)
                    pages = np.frombuffer(data, np.uint64).reshape(-1, _PAGE_WORDS)
                    self._sums[first : first + len(pages)] += pages

    def _runs_of(self, module: _Module) -> list[tuple[int, int, int]]:
        """Adjacent pages: their offset in the module, the first one's number, and how many."""
        if module.first_page not in self._runs:
            pages = np.arange(module.first_page, module.first_page + module.page_count)
            offsets = np.frombuffer(self._counters.page_offsets, np.uint64)
            runs = np.split(pages, np.flatnonzero(np.diff(offsets[pages]) != _PAGE_BYTES) + 1)
            self._runs[module.first_page] = [
                (int(offsets[run[0]]), int(run[0]), len(run)) for run in runs
            ]
        return self._runs[module.first_page]

    def templates(self) -> list[Template]:
        """Have each program's own runtime write its files, whatever their format and version."""
        programs = {os.fsdecode(module.program) for module in self._modules().values()} - {""}
        self._counters.mode = _WRITE_MARKS
        try:
            with TemporaryDirectory() as folder:
                for program in sorted(programs):
                    self._write_marks(program, Path(folder, str(len(os.listdir(folder)))))
                return [
                    Template("/" / file.relative_to(prefix), file.read_bytes())
                    for prefix in sorted(Path(folder).iterdir())
                    for file in sorted(prefix.rglob("*"))
                    if file.is_file()
                ]
        finally:
            self._counters.mode = _SUM

    def _write_marks(self, program: str, prefix: Path) -> None:
        prefix.mkdir()
        server = self._server
        libraries = ":".join(dict.fromkeys(str(path.parent) for path in self._modules()))
        environment = server_environment(
            {
                **os.environ,
                "GCOV_PREFIX": str(prefix),
                "GCOV_PREFIX_STRIP": "0",
                "LLVM_PROFILE_FILE": f"{prefix}/%m.profraw",
                # A wrapper script may have set this.
                "LD_LIBRARY_PATH": f"{os.environ.get('LD_LIBRARY_PATH', libraries)}:{libraries}",
            },
        )
        with suppress(OSError, subprocess.TimeoutExpired):  # shows as files that are missing
            subprocess.run(
                [program],
                cwd=server.target.directory,
                env=environment | server.memory.environment(),
                capture_output=True,
                timeout=10 * server.target.startup_s,
                check=False,
            )
