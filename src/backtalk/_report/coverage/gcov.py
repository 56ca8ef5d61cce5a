"""Reading the counters of a --coverage build, with gcov or with `llvm-cov gcov`."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._report.coverage.counters import CounterKind, Sums
from backtalk._report.coverage.figures import Function, Share, SourceFile
from backtalk._report.coverage.job import Counted
from backtalk._report.coverage.tools import Tool, clang_major

_ANNOTATION = re.compile(
    r"^(?: +-: +0:Source:(?P<source>.*)\n.*:Graph:(?P<notes>.*)"
    r"|function (?P<function>\S+) called (?P<calls>\d+)"
    r"| *(?P<count>\d+|[#$]{5}): *(?P<line>\d+)(?P<block>-block|:)"
    r"|branch +\d+ (?:taken (?P<taken>\d+)|never))",
    re.M,
)

# In the header of both the notes and the data: the compiler's version, and the compilation's stamp.
_VERSION, _STAMP = slice(4, 8), slice(8, 12)
_OLDEST_GCC = 9  # the first whose gcov writes JSON
_FILES_AT_ONCE = 200

Files = defaultdict[str, SourceFile]


def read_listings(
    tool: Tool, origins: Mapping[Path, Path]
) -> Iterator[tuple[str, str, SourceFile]]:
    """Each notes file and source, for data files that are given with their places in the build."""
    sources = defaultdict[Path, list[str]](list)
    for source, notes, _ in _sections(tool.run(Path("/"), "gcov", "-t", *origins)):
        sources[Path(notes).with_suffix(".gcda")].append(source)
    by_folder = defaultdict[Path, list[Path]](list)
    for data_file, names in sources.items():
        by_folder[_compiled_in(origins[data_file], names)].append(data_file)
    for folder, data_files in by_folder.items():
        listing = tool.run(folder, "gcov", "-a", "-b", "-c", "-t", *data_files)
        for source, notes, items in _sections(listing):
            yield notes, os.path.normpath(folder / source), _annotated(items)


def _compiled_in(origin: Path, sources: list[str]) -> Path:
    """Clang does not note the folder that it ran in, which is mostly at or above its output."""
    for folder in origin.parents:
        if all(os.path.exists(folder / source) for source in sources):
            return folder
    raise SetupError(
        f"llvm-cov needs the source of {origin.with_suffix('.gcno')}: {', '.join(sources)}.",
        "Keep the source where it was compiled, or build with gcc.",
    )


def _sections(listing: str) -> Iterator[tuple[str, str, list[re.Match[str]]]]:
    items = list(_ANNOTATION.finditer(listing))
    starts = [index for index, item in enumerate(items) if item["source"]]
    for start, end in zip(starts, [*starts[1:], len(items)], strict=False):
        yield items[start]["source"], items[start]["notes"], items[start + 1 : end]


def _annotated(items: list[re.Match[str]]) -> SourceFile:
    file = SourceFile()
    functions: list[tuple[str, int, list[int], list[int]]] = []
    line, branches_seen = 0, Counter[int]()
    for item in items:
        if item["function"]:
            functions.append((item["function"], int(item["calls"]), [], []))
        elif item["count"]:
            line, count = int(item["line"]), int(item["count"]) if item["count"].isdigit() else 0
            if item["block"] == ":":
                file.lines[line] += count
            if functions:
                *_, lines, blocks = functions[-1]
                lines.append(line)
                if item["block"] != ":":
                    blocks.append(count)
        else:
            file.branches[line, branches_seen[line]] += int(item["taken"] or 0)
            branches_seen[line] += 1
    for name, calls, lines, blocks in functions:
        file.add_function(Function(name, min(lines, default=line), calls, Share.of(blocks)))
    return file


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
            f"The server was built by gcc {major}, whose counters backtalk cannot read.",
            f"Build it with gcc {_OLDEST_GCC} or later.",
        )
    return major
