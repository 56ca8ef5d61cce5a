"""A campaign in the layout of AFLNet's output folder, for the scripts that read that."""

import os
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from backtalk._model.case import Send
from backtalk._model.events import Entry, Finding, Kind, Sample, Status
from backtalk._report.state_graph import as_dot, machine_of
from backtalk._store.files import write_file
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import DATABASE

_QUEUE, _REPLAYABLE = "queue", "replayable-queue"
_CRASHES, _HANGS = "replayable-crashes", "replayable-hangs"
_HANG_KINDS = Kind.HANG, Kind.DEADLOCK, Kind.MEMORY, Kind.TASKS, Kind.WEDGE
_PLOT_HEADING = (
    "# unix_time, cycles_done, cur_path, paths_total, pending_total, pending_favs, map_size,"
    " unique_crashes, unique_hangs, max_depth, execs_per_sec, n_nodes, n_edges"
)
_AFL_MAP_EDGES = 1 << 16
# Above any that Linux hands out. To `kill`, 0 would mean the caller's whole group.
_NO_PROCESS = 1 << 22


class _File(NamedTuple):
    name: str
    content: bytes
    unix_time: float | None = None


def export_aflnet(store: CampaignReader, folder: Path) -> None:
    AflnetFolder(folder).update(store)


class AflnetFolder:
    """Writes only what has changed since its last update, and never shows half a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, int] = {}

    def update(self, store: CampaignReader, process_id: int = _NO_PROCESS) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in (_QUEUE, _REPLAYABLE, _CRASHES, _HANGS):
            # The cases hold passwords, and the user may have made the outer folder public.
            (self._folder / name).mkdir(0o700, exist_ok=True)
        for file in _Snapshot(store).files(process_id):
            if self._written.get(file.name) != hash(file):
                write_file(self._folder, file.name, file.content)
                if (at := file.unix_time) is not None:
                    os.utime(self._folder / file.name, (at, at), follow_symlinks=False)
                self._written[file.name] = hash(file)


class _Snapshot:
    def __init__(self, store: CampaignReader) -> None:
        self._store = store
        self._status = store.status()
        self._entries = store.entries()
        self._depths = _greatest_depths(self._entries)
        findings = store.findings()
        self._hangs = [each for each in findings if each.kind in _HANG_KINDS]
        self._crashes = [each for each in findings if each.kind not in _HANG_KINDS]
        self._samples = store.timeline() or [
            Sample((store.folder / DATABASE).stat().st_mtime, self._status)
        ]
        # A sample is stored a little late, and never early.
        lags = [unix_time - status.elapsed_s for unix_time, status in reversed(self._samples)]
        self._origins = list(accumulate(lags, min))[::-1]

    def _unix_time(self, elapsed_s: float) -> float:
        """Convert campaign time, which stands still between runs, to Unix time."""
        after = bisect_left(self._samples, elapsed_s, key=lambda each: each.status.elapsed_s)
        return self._origins[min(after, len(self._origins) - 1)] + elapsed_s

    def files(self, process_id: int) -> Iterator[_File]:
        sent = self._store.sent_requests()
        for entry in self._entries:
            unplayed = (s.message.with_defaults() for s in entry.case if type(s) is Send)
            requests = sent[entry.id] if entry.id in sent else list(unplayed)
            name, found = _name_of(entry), self._unix_time(entry.found_s)
            yield _File(f"{_QUEUE}/{name}", b"".join(requests), found)
            yield _File(f"{_REPLAYABLE}/{name}", _replayable(requests), found)
        for folder, findings in ((_CRASHES, self._crashes), (_HANGS, self._hangs)):
            for each in findings:
                name = f"{folder}/id:{each.id:06d}"
                yield _File(name, _replayable(each.requests), self._unix_time(each.found_s))
        yield _File("ipsm.dot", as_dot(machine_of(self._store)).encode())
        yield _File("plot_data", "".join(f"{line}\n" for line in self._plot_lines()).encode())
        lines = (f"{name:<17} : {value}\n" for name, value in self._stats(process_id).items())
        yield _File("fuzzer_stats", "".join(lines).encode())

    def _plot_lines(self) -> Iterator[str]:
        yield _PLOT_HEADING
        before = Status()
        for _, now in self._samples:
            crashes, hangs = (
                sum(each.found_s <= now.elapsed_s for each in findings)
                for findings in (self._crashes, self._hangs)
            )
            found = bisect_right(self._entries, now.elapsed_s, key=lambda entry: entry.found_s)
            rate = (now.execs - before.execs) / (now.elapsed_s - before.elapsed_s or 1)
            yield (
                f"{int(self._unix_time(now.elapsed_s))}, 0, 0, {now.corpus}, 0, 0,"
                f" {now.edges / _AFL_MAP_EDGES:.2%}, {crashes}, {hangs}, {self._depths[found]},"
                f" {rate:.2f}, {now.states}, {now.transitions}"
            )
            before = now

    def _stats(self, process_id: int) -> dict[str, int | str]:
        """In AFL's order, with 0 for what backtalk does not count."""
        status, target = self._status, self._store.settings().target
        finds = [entry for entry in self._entries if entry.found_s]
        return {
            "start_time": int(self._unix_time(0)),
            "last_update": int(self._unix_time(status.elapsed_s)),
            "fuzzer_pid": process_id,
            "cycles_done": 0,
            "execs_done": int(status.execs),
            "execs_per_sec": f"{status.execs_per_sec:.2f}",
            "paths_total": len(self._entries),
            "paths_favored": 0,
            "paths_found": len(finds),
            "paths_imported": 0,
            "max_depth": self._depths[-1],
            **dict.fromkeys(("cur_path", "pending_favs", "pending_total", "variable_paths"), 0),
            "stability": f"{status.stability:.2%}",
            "bitmap_cvg": f"{status.edges / _AFL_MAP_EDGES:.2%}",
            "unique_crashes": len(self._crashes),
            "unique_hangs": len(self._hangs),
            "last_path": self._latest(finds),
            "last_crash": self._latest(self._crashes),
            "last_hang": self._latest(self._hangs),
            "execs_since_crash": 0,
            "exec_timeout": round(target.timeout_s * 1000),
            "afl_banner": _inert(target.name),
            "afl_version": "backtalk",
            "target_mode": _inert(status.executor) or "default",
            "command_line": " ".join(map(_inert, target.command)),
            "slowest_exec_ms": 0,
        }

    def _latest(self, found: Sequence[Entry | Finding]) -> int:
        return max((int(self._unix_time(each.found_s)) for each in found), default=0)


def _greatest_depths(entries: Sequence[Entry]) -> list[int]:
    """The longest line of descent among the first 0, 1, 2 and so on entries."""
    depths: dict[int | None, int] = {}
    for entry in entries:
        depths[entry.id] = depths.get(entry.parent, 0) + 1
    return list(accumulate(depths.values(), max, initial=0))


def _name_of(entry: Entry) -> str:
    if entry.parent is not None:
        return f"id:{entry.id:06d},src:{entry.parent:06d}"
    # The usual suffix of raw seeds, as `-i` would be misled by one such as .pcap.
    stem = _inert(entry.name.rpartition("/")[2].removesuffix(".raw"))[:100]
    return f"id:{entry.id:06d},orig:{stem}.raw"


def _replayable(requests: Sequence[bytes]) -> bytes:
    return b"".join(len(each).to_bytes(4, sys.byteorder) + each for each in requests)


def _inert(text: str) -> str:
    """afl-whatsup runs fuzzer_stats as a shell script, and other scripts leave names unquoted."""
    return re.sub(r"[^A-Za-z0-9_./=+-]", "_", text)
