"""What a corpus has reached of a native module, from the traps of its blocks."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import replace
from functools import partial

from backtalk._model.outcome import Frame, Location
from backtalk._report.coverage.explain.conditions import test_of
from backtalk._report.coverage.explain.flow import Flow, Instruction
from backtalk._report.coverage.explain.ranking import Branch, Gate
from backtalk._report.coverage.explain.survey import Blocker, FileReach, FunctionReach, Handler
from backtalk._report.coverage.explain.tables import handlers_in_tables
from backtalk._target.server.addr2line import locate, plain_name
from backtalk._triage.frames import is_runtime

_PATH_BLOCKS, _PLACE_INSTRUCTIONS = 6, 40
_NAMED_FUNCTIONS, _NAMED_STRINGS = 3, 4
_TELLING = re.compile(r"[A-Za-z]{4}")
_LINKED_IN = {"_start", "_dl_relocate_static_pie", "__libc_csu_init", "__libc_csu_fini"}

_Unit = tuple[str, int]
"""A file and a line. Without debug information, the module and a block's address."""


class NativeReach:
    def __init__(self, flow: Flow, first_edge: int, reached_edges: Set[int]) -> None:
        self._flow, self._module = flow, str(flow.binary.path)
        self._edges = {block: edge for edge, block in enumerate(sorted(flow.blocks), first_edge)}
        self._reached = {block for block, edge in self._edges.items() if edge in reached_edges}
        self._units = self._units_by_block()
        self._reached_units = self._units_in(self._reached)
        self._uncalled = {
            start: self._units_in(blocks) - self._reached_units
            for start, blocks in flow.functions.items()
            if self._reached.isdisjoint(blocks)
        }
        self._callees = {
            start: {
                callee
                for block in map(flow.blocks.__getitem__, flow.functions[start])
                for callee in (*block.callees, *block.successors)
                if callee in self._uncalled
            }
            for start in self._uncalled
        }
        self._predecessors = defaultdict[int, list[int]](list)
        for block in self._reached:
            for successor in flow.blocks[block].successors:
                self._predecessors[successor].append(block)
        self._names = self._function_names()
        symbols = flow.binary.function_names
        self._demangled = {symbols[a]: name for a, name in self._names.items() if a in symbols}
        self._heads = {
            start: units[0]
            for start in flow.functions
            if (units := self._units[start]) and units[0][0] != self._module
        }
        self._never_ran = set(self._uncalled).difference(self._ran_inlined())
        self._led_to: set[int] = set()

    def _ran_inlined(self) -> Iterator[int]:
        """The uncalled functions with a reached line between their head and the next function's."""
        heads = sorted(set(self._heads.values()))
        for start in self._uncalled.keys() & self._heads.keys():
            reached = self._units_in(self._flow.functions[start]) & self._reached_units
            head = self._heads[start]
            if any(e[0] == head[0] and heads[bisect_right(heads, e) - 1] == head for e in reached):
                yield start

    def _units_by_block(self) -> dict[int, list[_Unit]]:
        blocks, starts = self._flow.blocks, list(self._edges)
        units: dict[int, list[_Unit]] = {start: [] for start in starts}
        rows, with_lines = self._flow.binary.rows(), set()
        foreign = {f for f in {row.file for row in rows} if is_runtime(Location(file=f))}
        for address, file, line in rows:
            start = starts[bisect_right(starts, address) - 1]
            if start <= address < blocks[start].end:
                with_lines.add(blocks[start].function)
                if file not in foreign:
                    units[start].append((file, line))
        for start, block in blocks.items():
            is_startup_code = self._flow.binary.function_names.get(block.function) in _LINKED_IN
            if block.function not in with_lines and not is_startup_code:
                units[start].append((self._module, start))
        return units

    def _units_in(self, blocks: Iterable[int]) -> set[_Unit]:
        return {unit for block in blocks for unit in self._units[block]}

    def _function_names(self) -> dict[int, str]:
        symbols = self._flow.binary.function_names
        names = {start: plain_name(symbols.get(start, "")) for start in self._flow.functions}
        mangled = [Frame(self._module, a) for a, name in names.items() if name[:2] in ("_Z", "_R")]
        for frame, locations in locate(mangled).items():
            names[frame.offset] = locations[-1].function or names[frame.offset]
        return {start: name or f"{start:#x}" for start, name in names.items()}

    def files(self) -> Iterator[FileReach]:
        by_function = defaultdict[tuple[str, int, str], set[_Unit]](set)
        by_file = defaultdict[str, set[int]](set)
        for start, blocks in self._flow.functions.items():
            if units := [unit for block in blocks for unit in self._units[block]]:
                file, line = units[0]
                by_function[file, line * (file != self._module), self._names[start]].update(units)
                for file, number in units:
                    by_file[file].add(number)
        functions = defaultdict[str, list[FunctionReach]](list)
        ran = {name for start, name in self._names.items() if start not in self._never_ran}
        for (file, line, name), own in by_function.items():
            # What it shares with others, by inlining, does not make it a called function.
            count = len(own & self._reached_units) if name in ran else 0
            total = len(own - self._reached_units) + count
            if total:
                functions[file].append(FunctionReach(name, line, count, total))
        for file, numbers in by_file.items():
            reached = {each for each in numbers if (file, each) in self._reached_units}
            has_lines = file != self._module
            yield FileReach(
                path=file,
                unit="line" if has_lines else "block",
                reached=len(reached),
                total=len(numbers),
                functions=tuple(functions[file]),
                reached_lines=tuple(sorted(reached)) * has_lines,
                missed_lines=tuple(sorted(numbers - reached)) * has_lines,
            )

    def branches(self) -> Iterator[tuple[int, Gate[Branch]]]:
        for start in sorted(self._reached):
            block = self._flow.blocks[start]
            missed = [s for s in block.successors if s in self._edges and s not in self._reached]
            # With no side taken, a call in the block has never returned.
            if (block.is_branch or block.is_switch) and 0 < len(missed) < len(block.successors):
                behind = partial(self._units_behind, missed)
                describe = partial(self._describe, start, missed)
                yield self._edges[start], Gate(len(behind()), behind, describe)

    def handlers(self) -> Iterator[Gate[Handler]]:
        wanted = self._never_ran - self._led_to
        for start, name in handlers_in_tables(self._flow.binary, self._flow.functions).items():
            if start in wanted:
                behind = partial(self._units_behind, [start])
                yield Gate(len(behind()), behind, partial(self._handler, start, name))

    def _handler(self, start: int, name: str, own: Set[Hashable]) -> Handler:
        file, line = self._heads.get(start, ("", 0))
        function = self._names[start] * (start in self._flow.binary.function_names)
        place = Location(self._flow.binary.path.name, start, function, file, line)
        return Handler(place, len(own), "line" if file else "block", name)

    def _behind(self, starts: list[int]) -> tuple[list[int], set[int]]:
        """The unreached blocks, nearest first, and the functions that are never called."""
        blocks, seen, functions = list(starts), set(starts), set[int]()
        for start in blocks:
            if start in self._uncalled:
                functions.add(start)
                continue
            block = self._flow.blocks[start]
            for each in (*block.successors, *block.callees):
                if each in self._edges and each not in self._reached and each not in seen:
                    seen.add(each)
                    blocks.append(each)
        new = functions
        while new := {callee for each in new for callee in self._callees[each]} - functions:
            functions |= new
        return blocks, functions

    def _units_behind(self, starts: list[int]) -> set[_Unit]:
        blocks, functions = self._behind(starts)
        self._led_to |= functions
        units = self._units_in(blocks) - self._reached_units
        return units.union(*(self._uncalled[each] for each in functions))

    def _describe(self, start: int, missed: list[int], own: Set[Hashable]) -> Branch:
        block, (blocks, functions) = self._flow.blocks[start], self._behind(missed)
        test, path = None, self._path_to(start)
        if block.is_branch:
            test = test_of(self._flow.binary, path, missed == block.successors[:1])
        units = [unit for each in blocks for unit in self._units[each] if unit in own]
        has_lines = any(unit[0] != self._module for unit in units or self._units[block.function])
        sizes = {each: len(self._uncalled[each] & own) for each in functions & self._never_ran}
        largest = sorted(filter(sizes.get, sizes), key=lambda each: (-sizes[each], each))
        place = self._place(start, path)
        lines = [Location(file=file, line=line) for file, line in units if file != self._module]
        # The very first may be that of a helper which was inlined there.
        onward = [each for each in lines if each.file == place.file and each.line > place.line]
        names = list(dict.fromkeys(self._names[each] for each in largest))
        inside = [each for function in largest for each in self._flow.functions[function]]
        blocker = Blocker(
            place=place,
            size=len(own),
            unit="line" if has_lines else "block",
            first_missed=next(iter(onward or lines), None),
            functions=tuple(each for each in names if each[:2] != "0x")[:_NAMED_FUNCTIONS],
            strings=() if has_lines else self._strings_in([*blocks, *inside], own),
            is_switch=block.is_switch,
        )
        if test and test.condition.name in self._demangled:
            test.condition = replace(test.condition, name=self._demangled[test.condition.name])
        return Branch(blocker, test)

    def _strings_in(self, blocks: list[int], own: Set[Hashable]) -> tuple[str, ...]:
        flow, owned = self._flow, (each for each in blocks if (self._module, each) in own)
        strings = (flow.binary.string_at(a) for each in owned for a in flow.blocks[each].constants)
        return tuple(dict.fromkeys(filter(_TELLING.search, strings)))[:_NAMED_STRINGS]

    def _path_to(self, start: int) -> list[Instruction]:
        """Back for as long as the corpus has come only one way."""
        starts = [start]
        while len(starts) < _PATH_BLOCKS and len(before := self._predecessors[starts[0]]) == 1:
            starts.insert(0, before[0])
        flow = self._flow
        return [each for at in starts for each in flow.instructions(at, flow.blocks[at].end)]

    def _place(self, start: int, path: list[Instruction]) -> Location:
        block = self._flow.blocks[start]
        # An optimiser may leave the jump itself without a line.
        frames = [Frame(self._module, each.address) for each in path[::-1][:_PLACE_INSTRUCTIONS]]
        located = locate(frames)
        for location in (each for frame in frames for each in located[frame]):
            if location.line and not is_runtime(location):
                return location
        file, line = ([("", 0), *self._units[start]])[-1]
        place = Location(self._flow.binary.path.name, block.last)
        if block.function in self._flow.binary.function_names:
            place = place._replace(function=self._names[block.function])
        return place._replace(file=file, line=line) if file != self._module else place
