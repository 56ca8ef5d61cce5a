"""Getting a sanitizer's reports from a server that has closed or redirected its standard error."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# The sanitizer adds the id of the process. The name is that of a log, so the sandbox reads it.
_NAME = "sanitizer.log"
_SANITIZERS = "ASAN", "UBSAN", "MSAN", "LSAN", "TSAN"


class ReportFiles:
    """Only for a server that needs them, as no file can be opened in a chroot or under seccomp."""

    def __init__(self, output_fd: int, is_sandboxed: bool) -> None:
        self._output = os.fstat(output_fd)
        self._is_sandboxed = is_sandboxed
        self._are_needed = False
        self._folder: Path | None = None
        """Without a sandbox, while the server runs."""
        self._read_to: dict[Path, int] = {}

    def become_needed(self, processes: Iterable[int]) -> bool:
        """True, once, if one of these would lose a report. The server must then be restarted."""
        if self._are_needed:
            return False
        self._are_needed = any(map(self._would_lose_report, processes))
        return self._are_needed

    def _would_lose_report(self, process: int) -> bool:
        with suppress(OSError):
            if os.path.samestat(os.stat(f"/proc/{process}/fd/2"), self._output):
                return False
        with suppress(OSError):
            maps, program = (Path(f"/proc/{process}/{name}") for name in ("maps", "exe"))
            return (
                b"san.so" in maps.read_bytes()
                or b"__sanitizer_set_report_path" in program.read_bytes()
            )
        return False

    def before_start(self, environment: dict[str, str]) -> None:
        if not self._are_needed:
            return
        if not self._is_sandboxed:
            self._folder = Path(tempfile.mkdtemp(prefix="backtalk-"))
        for name in _SANITIZERS:
            environment[f"{name}_OPTIONS"] += f':log_path="{self._folder or "/tmp"}/{_NAME}"'

    def take(self) -> Iterator[bytes]:
        if self._folder:
            with suppress(OSError):
                for path in self._folder.iterdir():
                    # Not removed, as its process keeps it open for later reports.
                    data = path.read_bytes()
                    yield data[self._read_to.get(path, 0) :]
                    self._read_to[path] = len(data)

    def after_stop(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None
            self._read_to.clear()
