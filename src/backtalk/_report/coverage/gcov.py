"""Reading the counters of a --coverage build, with gcov or with `llvm-cov gcov`."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._report.coverage.counters import CounterKind, Sums
from backtalk._report.coverage.figures import Function, Share, SourceFile
from backtalk._report.coverage.gcov_listings import read_listings
from backtalk._report.coverage.job import Counted
from backtalk._report.coverage.tools import Tool, clang_major

# In the header of both the notes and the data: the compiler's version, and the compilation's stamp.
_VERSION, _STAMP = slice(4, 8), slice(8, 12)
_OLDEST_GCC = 9  # the first whose gcov writes JSON
_FILES_AT_ONCE = 200

Files = defaultdict[str, SourceFile]


class GcovReader:
    parts_name = "blocks"

    def __init__(self, counted: Counted, folder: Path) -> None:
        self._templates, self._folder = counted.templates, folder
        module, kind = next(iter(counted.modules.items()))
        self._is_gcc = kind is CounterKind.GCC
        for number, template in enumerate(self._templates):
            notes = template.path.with_suffix(".gcno")
            (folder / f"{number}.gcno").write_bytes(_checked_notes(notes, template.content))
        self.tool = (
            Tool.find("gcov", _gcc_major(self._templates[0].content))
            if self._is_gcc
            else Tool.find("llvm-cov", clang_major(module))
        )
        self._counts: dict[int, bytes] = {}
        self._objects: dict[int, Files] = {}

    def read(self, sums: Sums) -> dict[str, SourceFile]:
        """Only the objects that ran since the last call are read again."""
        changed = []
        for number, template in enumerate(self._templates):
            if (counts := template.filled(sums)) != self._counts.get(number):
                self._counts[number], self._objects[number] = counts, Files(SourceFile)
                (self._folder / f"{number}.gcda").write_bytes(counts)
                changed.append(f"{number}.gcda")
        for start in range(0, len(changed), _FILES_AT_ONCE):
            names = changed[start : start + _FILES_AT_ONCE]
            (self._ask_gcov if self._is_gcc else self._ask_llvm_cov)(names)
        files = Files(SourceFile)
        for each in self._objects.values():
            for path, file in each.items():
                files[path].add(file)
        return dict(files)

    def _ask_gcov(self, names: Sequence[str]) -> None:
        for document in self.tool.run(self._folder, "-b", "-t", "-i", *names).split("\n"):
            report = json.loads(document or "{}")
            for entry in report.get("files", ()):
                path = os.path.join(report.get("current_working_directory", ""), entry["file"])
                file = self._objects[_number(report["data_file"])][os.path.normpath(path)]
                for each in entry["functions"]:
                    blocks = Share(each["blocks_executed"], each["blocks"])
                    name, calls = each["name"], max(each["execution_count"], 0)
                    file.add_function(Function(name, each["start_line"], calls, blocks))
                for each in entry["lines"]:
                    line = each["line_number"]
                    file.lines[line] += max(each["count"], 0)
                    for number, branch in enumerate(each["branches"]):
                        file.branches[line, number] += max(branch["count"], 0)

    def _ask_llvm_cov(self, names: Sequence[str]) -> None:
        origins = {self._folder / name: self._templates[_number(name)].path for name in names}
        for notes, source, file in read_listings(self.tool, origins):
            self._objects[_number(notes)][source].add(file)


def _number(name: str) -> int:
    return int(Path(name).stem)


def _checked_notes(path: Path, data: bytes) -> bytes:
    try:
        notes = path.read_bytes()
    except OSError as error:
        raise SetupError(
            f"Cannot read {path}, which the compiler wrote for this build: {error.strerror}.",
            "Keep the .gcno files where they were made, or build the server again.",
        ) from None
    if notes[_STAMP] != data[_STAMP]:
        raise SetupError(
            f"{path} is from another build than the server.",
            "Build the server again, and give that binary, not an older copy.",
        )
    return notes


def _gcc_major(data: bytes) -> int:
    """Version 12.2 is written `B22*`, backwards."""
    tens, units, _, _ = data[_VERSION][::-1]
    major = 10 * (tens - ord("A")) + units - ord("0")
    if major < _OLDEST_GCC:
        raise SetupError(
            "The server was built by too old a gcc.", f"Use gcc {_OLDEST_GCC} or later."
        )
    return major
