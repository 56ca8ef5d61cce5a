"""What a corpus has reached of a Python server, from its agent's counters."""

import linecache
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from functools import partial

from backtalk._model.outcome import Location
from backtalk._report.coverage.explain.ranking import Branch, Gate
from backtalk._report.coverage.explain.survey import Blocker, FileReach, FunctionReach, Handler
from backtalk._target.coverage.python import Place

_CALL = re.compile(r"(\w+)\(")
_NAMED_FUNCTIONS = 3

_Line = tuple[str, int]
_Function = tuple[str, int, str]


class PythonReach:
    def __init__(self, places: Mapping[int, Place], reached_edges: Set[int]) -> None:
        self._places, self._reached_edges = places, reached_edges
        self._lines = defaultdict[_Function, set[_Line]](set)
        self._reached: set[_Line] = set()
        self._led_to: set[_Line] = set()
        for edge, place in places.items():
            if place.is_statement:
                self._lines[_function_of(place)].add((place.file, place.line))
                if edge in reached_edges:
                    self._reached.add((place.file, place.line))
        by_name = defaultdict[str, list[_Function]](list)
        for function in self._lines:
            by_name[function[2].rpartition(".")[2]].append(function)
        # A call is followed only if its name leaves no doubt about the function.
        self._uncalled = {
            name: functions[0]
            for name, functions in by_name.items()
            if len(functions) == 1 and self._reached.isdisjoint(self._lines[functions[0]])
        }

    def files(self) -> Iterator[FileReach]:
        by_file = defaultdict[str, list[_Function]](list)
        for function in self._lines:
            by_file[function[0]].append(function)
        for file, functions in by_file.items():
            lines = set[_Line]().union(*(self._lines[each] for each in functions))
            yield FileReach(
                path=file,
                unit="line",
                reached=len(lines & self._reached),
                total=len(lines),
                functions=tuple(
                    FunctionReach(name, line, len(own & self._reached), len(own))
                    for _, line, name in functions
                    if line and (own := self._lines[file, line, name])
                ),
                reached_lines=tuple(sorted(line for _, line in lines & self._reached)),
                missed_lines=tuple(sorted(line for _, line in lines - self._reached)),
            )

    def branches(self) -> Iterator[tuple[int, Gate[Branch]]]:
        taken = {
            (place.file, place.decision_line): edge
            for edge, place in self._places.items()
            if place.decision_line and edge in self._reached_edges
        }
        for edge, place in self._places.items():
            other = taken.get((place.file, place.decision_line))
            if other is not None and edge not in self._reached_edges:
                behind = partial(self._with_callees, self._run_from(edge))
                self._led_to |= (lines := behind())
                yield other, Gate(len(lines), behind, partial(self._describe, edge))

    def handlers(self) -> Iterator[Gate[Handler]]:
        for function, lines in self._lines.items():
            if function[1] and self._reached.isdisjoint(lines) and self._led_to.isdisjoint(lines):
                behind = partial(self._with_callees, lines)
                yield Gate(len(behind()), behind, partial(_handler, function))

    def _run_from(self, edge: int) -> list[_Line]:
        """Counters are numbered in the order of the source, so a branch's are in one run."""
        first, lines = self._places[edge], []
        while (place := self._places.get(edge)) and edge not in self._reached_edges:
            is_inside = place.file == first.file and (
                not first.function_line or f"{place.function}.".startswith(f"{first.function}.")
            )
            if not is_inside:
                break
            if place.is_statement and (place.file, place.line) not in self._reached:
                lines.append((place.file, place.line))
            edge += 1
        return lines

    def _with_callees(self, first: Iterable[_Line]) -> set[_Line]:
        lines, called = list(first), set[str]()
        for file, line in lines:
            text = linecache.getline(file, line) if os.path.isfile(file) else ""
            for name in set(_CALL.findall(text)) & self._uncalled.keys() - called:
                called.add(name)
                lines += self._lines[self._uncalled[name]]
        return set(lines)

    def _describe(self, edge: int, own: Set[Hashable]) -> Branch:
        place, (file, line) = self._places[edge], self._run_from(edge)[0]
        sizes = {each[2]: len(self._lines[each] & own) for each in self._uncalled.values()}
        largest = sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])
        blocker = Blocker(
            place=Location(function=place.function, file=place.file, line=place.decision_line),
            size=len(own),
            unit="line",
            first_missed=Location(file=file, line=line),
            functions=tuple(largest[:_NAMED_FUNCTIONS]),
        )
        return Branch(blocker, None)


def _handler(function: _Function, own: Set[Hashable]) -> Handler:
    file, line, name = function
    return Handler(Location(function=name, file=file, line=line), len(own), "line")


def _function_of(place: Place) -> _Function:
    return place.file, place.function_line, place.function
