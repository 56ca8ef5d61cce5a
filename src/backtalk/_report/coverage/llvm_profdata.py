"""Reading the counters of clang's source-based coverage, with llvm-profdata and llvm-cov."""

import json
from collections import Counter, defaultdict
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._report.coverage.counters import Sums
from backtalk._report.coverage.figures import Function, Share, SourceFile
from backtalk._report.coverage.job import Counted
from backtalk._report.coverage.tools import Tool, clang_major

_CODE_REGION = 0
# llvm-cov subtracts counters, and a difference below zero comes out as a count above this.
_MAX_COUNT = 1 << 62


class SourceBasedReader:
    parts_name = "regions"

    def __init__(self, counted: Counted, folder: Path) -> None:
        self._counted, self._folder = counted, folder
        for module in counted.modules:
            if b"__llvm_covmap" not in module.read_bytes():
                raise SetupError(
                    f"{module} has counters, but no map from them to its source.",
                    "Build it with -fcoverage-mapping as well as -fprofile-instr-generate.",
                )
        major = clang_major(next(iter(counted.modules)))
        self.tool, self._merger = Tool.find("llvm-cov", major), Tool.find("llvm-profdata", major)

    def read(self, sums: Sums) -> dict[str, SourceFile]:
        profiles = [self._folder / f"{n}.profraw" for n in range(len(self._counted.templates))]
        for profile, template in zip(profiles, self._counted.templates, strict=True):
            profile.write_bytes(template.filled(sums))
        self._merger.run(self._folder, "merge", "-o", "all.profdata", *profiles)
        files = defaultdict[str, SourceFile](SourceFile)
        self._read_functions(files)
        self._read_lines(files)
        return dict(files)

    def _export(self, *options: str) -> str:
        first, *others = self._counted.modules
        objects = [f"-object={module}" for module in others]
        profile = "-instr-profile=all.profdata"
        return self.tool.run(self._folder, "export", profile, *options, first, *objects)

    def _read_functions(self, files: defaultdict[str, SourceFile]) -> None:
        for each in json.loads(self._export("-skip-expansions"))["data"][0]["functions"]:
            # A region is: two places, its count, its file, the file that it expands, its kind.
            regions = each["regions"]
            share = Share.of(_count(r[4]) for r in regions if r[7] == _CODE_REGION)
            name = each["name"].rpartition(";" if ";" in each["name"] else ":")[2]
            function = Function(name, regions[0][0], _count(each["count"]), share)
            files[each["filenames"][regions[0][5]]].add_function(function)

    def _read_lines(self, files: defaultdict[str, SourceFile]) -> None:
        for record in self._export("-format=lcov", "-skip-functions").split("end_of_record\n")[:-1]:
            heading, *entries = record.splitlines()
            file, branches_seen = files[heading.removeprefix("SF:")], Counter[int]()
            for kind, _, values in (entry.partition(":") for entry in entries):
                if kind in ("DA", "BRDA"):
                    numbers = [int(value.replace("-", "0")) for value in values.split(",")]
                    line, count = numbers[0], _count(numbers[-1])
                    if kind == "DA":
                        file.lines[line] += count
                    else:
                        file.branches[line, branches_seen[line]] += count
                        branches_seen[line] += 1


def _count(value: int) -> int:
    return value if 0 <= value < _MAX_COUNT else 0
