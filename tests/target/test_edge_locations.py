"""Naming the edges that vary between runs."""

import subprocess

import pytest

from backtalk._search.feedback.coverage import Coverage, edges_of
from backtalk._target.coverage.sources import Sources
from backtalk._target.executors.fork import ForkExecutor
from tests.support import PROGRAMS, case, compile_program, in_worker, target_for
from tests.support.compilers import build, needs

pytestmark = pytest.mark.live

SOURCE = PROGRAMS / "fickle.c"
COMPILERS = [
    "cc",
    *(pytest.param(name, marks=pytest.mark.servers) for name in ("clang", "afl-clang-fast")),
]
BUILDS = {
    "optimized": ("-O2",),
    "at a fixed address": ("-O0", "-no-pie"),
    "library": ("-Dmain=run", "-shared", "-fPIC"),
}


def _places(server):
    server.memory.control.records_places = True
    executor, coverage = ForkExecutor(server), Coverage()
    first = executor.run(case("HELLO")).features
    for _ in range(8):
        coverage.compare(first, executor.run(case("HELLO")).features)
    executor.stop()
    varying, covered = coverage.varying_edges, edges_of(first).tolist()
    sources = Sources(server)
    return varying, sources.locate(varying), sources.locate(covered)


def compiled(tmp_path, compiler, *arguments, name):
    needs("addr2line")
    if not compiler.startswith("afl"):
        return build(tmp_path, compiler, *arguments, name=name)
    needs(compiler)
    return compile_program(tmp_path / name, "-g", *arguments, compiler=compiler)


@pytest.mark.parametrize("kind", BUILDS)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_varying_edges_are_named_by_function_and_line(tmp_path, compiler, kind):
    program = compiled(tmp_path, compiler, SOURCE, *BUILDS[kind], name="fickle")
    if kind == "library":
        (tmp_path / "main.c").write_text("int run(void); int main(void) { return run(); }")
        program = compiled(tmp_path, compiler, tmp_path / "main.c", program, name="main")
    varying, places, covered = in_worker(target_for(program, tmp_path), _places)
    assert sorted(places) == varying != []
    # gcc's edges are pairs of blocks, so the one that leaves the function ends in its caller.
    assert {"wobble"} <= {each.function for each in places.values()} <= {"wobble", "answer"}
    assert {each.module for each in places.values()} == {"fickle"}
    assert any(each.file == str(SOURCE) and each.line for each in places.values())
    assert any(each.function.startswith("serve") for each in covered.values())


def test_without_symbols_an_edge_keeps_its_offset(tmp_path):
    program = compiled(tmp_path, "cc", SOURCE, name="fickle")
    subprocess.run(["strip", program], check=True)
    _, places, _ = in_worker(target_for(program, tmp_path), _places)
    assert {each.name.partition("+")[0] for each in places.values()} == {"fickle"}
