"""Coverage and sanitizers. What needs clang or AFL++ runs with the real-server tests."""

import subprocess

import pytest

from backtalk._campaign.findings.faults import describe
from backtalk._search.feedback.coverage import edges_of
from tests.support import SCRIPTS, case, compile_program, run_cases, target_for
from tests.support.compilers import COMPILERS, SERVER, build, needs

pytestmark = pytest.mark.live


def edge_set(outcome):
    return set(edges_of(outcome.features).tolist())


@pytest.mark.parametrize("compiler", COMPILERS)
def test_new_code_gives_new_edges_and_longer_loops_new_buckets(tmp_path, compiler):
    target = target_for(build(tmp_path, compiler, SERVER, "-O0"), tmp_path)
    cases = [case("LOOP 40"), case("LOOP 100"), case("LOOP 10"), case("TWICE")]
    forty, hundred, ten, other = run_cases(target, "fork", cases)
    assert forty.features == hundred.features != ten.features
    assert edge_set(forty) == edge_set(ten)
    assert edge_set(other) - edge_set(ten)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_shared_library_has_coverage_of_its_own_at_any_address(tmp_path, compiler):
    library = build(tmp_path, compiler, SERVER, "-Dmain=run", "-shared", "-fPIC", name="libs.so")
    (tmp_path / "main.c").write_text(
        "int run(int, char **); int main(int n, char **v) { return run(n, v); }"
    )
    target = target_for(build(tmp_path, compiler, tmp_path / "main.c", library), tmp_path)
    one, again, other = run_cases(target, "restart", [case("COUNT"), case("COUNT"), case("ID")])
    assert one.features == again.features != other.features


@pytest.mark.parametrize("executor", ["restart", "snapshot"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_sanitizer_reports_are_crashes(tmp_path, compiler, executor):
    program = build(tmp_path, compiler, SERVER, "-fsanitize=address,undefined", "-O0")
    cases = [case("COUNT", fault) for fault in ("HEAP", "OVERFLOW", "ABORT", "EXIT 0")]
    *faults, clean = run_cases(target_for(program, tmp_path, "forks"), executor, cases, prefix=1)
    assert [describe(outcome, ()).title for outcome in faults] == [
        "heap-buffer-overflow in overrun_heap",
        "signed-integer-overflow in overflow_sum",
        "SIGABRT in handle_fault_request",
    ]
    assert clean.verdict == "ok"
    assert clean.features


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_wrappers_stand_in_for_a_compiler_in_a_build(tmp_path, compiler):
    needs(compiler)
    cxx = {"cc": "c++", "clang": "clang++"}[compiler]
    needs(cxx)
    (tmp_path / "a.c").write_text("int seven(void) { return 7; }")
    (tmp_path / "b.cc").write_text(
        '#include <string>\nextern "C" int seven();\n'
        "int main() { return std::string(seven(), 0).size(); }"
    )
    script = f"""set -e; export BACKTALK_CC={compiler} BACKTALK_CXX={cxx} PATH="{SCRIPTS}:$PATH"
        backtalk-cc -v; backtalk-cc --version; backtalk-cc -E a.c | grep -q seven
        backtalk-cc -Werror -c a.c; backtalk-c++ -Werror -c b.cc; backtalk-c++ -Werror a.o b.o -o c
        echo 'int main(void) {{ return 0; }}' | backtalk-cc -x c - -o d; ./d; ./c"""
    result = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 7, result.stderr


@pytest.mark.servers
def test_an_afl_build_with_a_map_over_64_kib(tmp_path):
    needs("afl-clang-fast")
    branches = "".join(f"if (v == {number}) v++;" for number in range(100))
    functions = "".join(f"void f{number}(void) {{ {branches} }}\n" for number in range(400))
    (tmp_path / "filler.c").write_text(f"volatile int v;\n{functions}")
    sources = (tmp_path / "filler.c", SERVER, "-O0")
    program = compile_program(tmp_path / "server", *sources, compiler="afl-clang-fast")
    asked = subprocess.run(program, env={"AFL_DUMP_MAP_SIZE": "1"}, capture_output=True, timeout=20)
    for executor in ("restart", "snapshot"):  # in one test, as the build is slow
        one, other = run_cases(target_for(program, tmp_path), executor, [case("COUNT"), case("ID")])
        assert 1 << 16 < min(edge_set(other) - edge_set(one)) <= max(edge_set(other))
        assert max(edge_set(other)) < int(asked.stdout)
