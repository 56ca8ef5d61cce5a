"""Reading the annotated source of `llvm-cov gcov`, which has no JSON."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._report.coverage.figures import Function, Share, SourceFile
from backtalk._report.coverage.tools import Tool

_ANNOTATION = re.compile(
    r"^(?: +-: +0:Source:(?P<source>.*)\n.*:Graph:(?P<notes>.*)"
    r"|function (?P<function>\S+) called (?P<calls>\d+)"
    r"| *(?P<count>\d+|[#$]{5}): *(?P<line>\d+)(?P<block>-block|:)"
    r"|branch +\d+ (?:taken (?P<taken>\d+)|never))",
    re.M,
)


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
                blocks += [count] * (item["block"] != ":")
        else:
            file.branches[line, branches_seen[line]] += int(item["taken"] or 0)
            branches_seen[line] += 1
    for name, calls, lines, blocks in functions:
        file.add_function(Function(name, min(lines, default=line), calls, Share.of(blocks)))
    return file
