"""Measuring a server that was not built for it: a stock binary by traps, Python by its agent."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import Verdict
from backtalk._report.coverage.figures import Function, Share, SourceFile
from backtalk._search.feedback.coverage import edges_of
from backtalk._target.coverage.python import Place
from backtalk._target.local import LocalServer
from backtalk._target.server.process import Start


class TrappedFunction(NamedTuple):
    module: str
    name: str
    first_edge: int
    end_edge: int


@dataclass(frozen=True)
class Traced:
    places: dict[int, Place]
    functions: list[TrappedFunction]
    reached: list[dict[int, int]]
    """For each batch, how many of its cases reached each edge. The start-up is one more case."""

    @property
    def tool(self) -> str:
        used = {"traps": self.functions, "Python's agent": self.places}
        return " and ".join(name for name, found in used.items() if found)

    def files(self, counts: Counter[int]) -> dict[str, SourceFile]:
        files = defaultdict[str, SourceFile](SourceFile)
        for module, name, first, end in self.functions:
            blocks = [counts[edge] for edge in range(first, end)]
            files[module].add_function(Function(name, 0, max(blocks), Share.of(blocks)))
        _add_python(files, ((place, counts[edge]) for edge, place in self.places.items()))
        return dict(files)


def _add_python(files: dict[str, SourceFile], counted: Iterable[tuple[Place, int]]) -> None:
    blocks = defaultdict[tuple[str, int, str], list[int]](list)
    branches_seen = Counter[tuple[str, int]]()
    for place, count in counted:
        file = files[place.file]
        if place.is_statement:
            file.lines[place.line] = max(file.lines[place.line], count)
        if line := place.decision_line:
            file.branches[line, branches_seen[place.file, line]] = count
            branches_seen[place.file, line] += 1
        if place.function_line:
            blocks[place.file, place.function_line, place.function].append(count)
    for (path, line, name), counts in blocks.items():
        # A property's getter and setter have one name.
        name += f"@{line}" * (name in files[path].functions)
        files[path].add_function(Function(name, line, max(counts), Share.of(counts)))


def trace(
    server: LocalServer,
    sample: Sequence[Case],
    batches: Sequence[Sequence[Case]],
    random_keys: Iterable[int],
    notify: Callable[[Notice], None],
) -> tuple[Traced, list[Verdict]]:
    sources, keys = server.coverage, iter(random_keys)
    for case in sample:  # so that it lists its modules, which it does not beside gcov's counters
        server.play(case)
    if not (sources.traps.has_modules() or sources.python.ranges()):
        raise SetupError(
            f"{server.target.name} has no coverage counters, and no code that can be traced.",
            "After `--`, give a build made with --coverage, a Python server, or a stock binary that"
            " is neither instrumented nor statically linked.",
        )
    executor = server.executor([Entry(id, case) for id, case in enumerate(sample, 1)], notify)
    reached, verdicts = [Counter[int]() for _ in batches], list[Verdict]()
    for batch, counts in zip(batches, reached, strict=True):
        for case in batch:
            if (key := next(keys, 0)) != server.random_key:
                server.random_key = key
                executor.stop()  # the server reads the key when it starts
            outcome = executor.run(case)
            counts.update(edges_of(outcome.features).tolist())
            verdicts.append(outcome.verdict)
    executor.stop()
    reached[0].update(start_up_edges(server))
    functions = _trapped_functions(server) if sources.traps.is_enabled else []
    return Traced(sources.python.places(), functions, list(map(dict, reached))), verdicts


def start_up_edges(server: LocalServer) -> list[int]:
    server.coverage.traps.counts_start = True
    server.process.start(Start())
    edges: list[int] = edges_of(server.process.memory.features()).tolist()
    server.process.stop()
    return edges


def _trapped_functions(server: LocalServer) -> list[TrappedFunction]:
    functions = [each for each in server.coverage.traps.functions() if each[2]]
    names = {module: _function_names(module) for module in {each[0] for each in functions}}
    return [
        TrappedFunction(module, names[module].get(address) or hex(address), edges.start, edges.stop)
        for module, address, edges in functions
    ]


def _function_names(module: str) -> dict[int, str]:
    """By address. Static functions that share a name get their address after it."""
    with open(module, "rb") as file:
        names = {
            symbol["st_value"]: symbol.name
            for section in ELFFile(file).iter_sections()
            if isinstance(section, SymbolTableSection)
            for symbol in section.iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC"
        }
    uses = Counter(names.values())
    return {address: name + f"@{address:#x}" * (uses[name] > 1) for address, name in names.items()}
