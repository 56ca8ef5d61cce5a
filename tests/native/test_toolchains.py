"""Today's compilers, C libraries and build systems."""

import os
import subprocess

import pytest

from backtalk._campaign.findings.faults import describe
from tests.support import (
    CHECKOUT,
    PROGRAMS,
    SCRIPTS,
    backtalk,
    backtalk_json,
    case,
    compile_program,
    run_cases,
    target_for,
    write_seeds,
)
from tests.support.compilers import COMPILERS, SERVER, build, needs

pytestmark = pytest.mark.live

RESOLVING = PROGRAMS / "resolving.c"
# The functions that C23 makes macros of, so that they keep their argument's const.
CONST_PRESERVING = {
    "string.h": ("memchr", "strchr", "strrchr", "strpbrk", "strstr"),
    "stdlib.h": ("bsearch",),
    "wchar.h": ("wmemchr", "wcschr", "wcsrchr", "wcspbrk", "wcsstr"),
}


def assert_has_coverage(program, folder, **settings):
    target = target_for(program, folder, **settings)
    one, again, other = run_cases(target, "restart", [case("COUNT"), case("COUNT"), case("ID")])
    assert one.verdict == other.verdict == "ok"
    assert one.features == again.features != other.features


def shell(script, folder, **variables):
    environment = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"} | variables
    result = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang-19", marks=pytest.mark.servers)])
def test_the_c_parts_compile_where_string_functions_are_macros(tmp_path, compiler):
    needs(compiler)
    for header, functions in CONST_PRESERVING.items():
        macros = "".join(
            f"#undef {name}\n"
            f"#define {name}(first, ...) _Generic((first), default: {name}(first, __VA_ARGS__))\n"
            for name in functions
        )
        (tmp_path / header).write_text(f"#include_next <{header}>\n{macros}")
    flags = "-std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -fsyntax-only"
    sources = "-I. -Ipreload *.c */*.c preload/*/*.c"
    shell(f'{compiler} {flags} -isystem "{tmp_path}" {sources}', CHECKOUT / "native")


@pytest.mark.servers
def test_a_fault_in_a_build_by_clang_19_with_asan_is_found_and_named(tmp_path):
    program = build(tmp_path, "clang-19", PROGRAMS / "overrun.c", "-O0", "-fsanitize=address")
    options = *write_seeds(tmp_path, ["NAME ada"]), "--execs", 50_000, "--seed", 1
    backtalk("fuzz", *options, "--stop-on-finding", "--", program, cwd=tmp_path, expect=1)
    (finding,) = backtalk_json("findings", tmp_path / "backtalk-out")
    assert finding["title"].startswith("heap-buffer-overflow in keep_name")


@pytest.mark.servers
@pytest.mark.parametrize(
    ("sanitizer", "fault", "title"),
    [
        ("memory", "decide", "use-of-uninitialized-value in decide"),
        ("undefined", "add", "signed-integer-overflow in add_up"),
        ("thread", "check", "in check_state"),
        ("leak", "check", "in check_state"),
    ],
)
def test_the_other_sanitizers_of_clang_19(tmp_path, sanitizer, fault, title):
    flags = "-O0", "-w", f"-fsanitize={sanitizer}"
    target = target_for(build(tmp_path, "clang-19", PROGRAMS / "reported.c", *flags), tmp_path)
    calm, faulty = run_cases(target, "fork", [case("hello"), case(fault)])
    assert calm.verdict == "ok"
    assert title in describe(faulty, ()).title


@pytest.mark.parametrize("linking", ["-pie", "-static"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_program_with_an_ifunc_resolver_has_coverage(tmp_path, compiler, linking):
    assert_has_coverage(build(tmp_path, compiler, SERVER, RESOLVING, "-O0", linking), tmp_path)


@pytest.mark.parametrize("fake_ids", [False, True])
def test_hooks_work_before_their_library_is_relocated(tmp_path, fake_ids):
    flags = "-DCALLS_HOOKS", "-shared", "-fPIC", "-Wl,-z,now"
    library = build(tmp_path, "cc", RESOLVING, *flags, name="libresolving.so")
    program = build(tmp_path, "cc", SERVER, "-Wl,--no-as-needed", library)
    assert_has_coverage(program, tmp_path, fake_ids=fake_ids)


def server_in_plugin(folder, compiler, first_statement=""):
    """A program that loads the test server from a plug-in with much thread-local data."""
    (folder / "data.c").write_text("__thread char data[1 << 16];")
    (folder / "loader.c").write_text(f"""
        #include <dlfcn.h>
        int main(int count, char **words) {{
            {first_statement};
            int (*run)(int, char **) = dlsym(dlopen("./plugin.so", RTLD_NOW), "run");
            return run(count, words);
        }}""")
    sources = SERVER, folder / "data.c", "-Dmain=run", "-shared", "-fPIC"
    compile_program(folder / "plugin.so", *sources, compiler=compiler)
    return compile_program(folder / "loader", folder / "loader.c", "-ldl", compiler=compiler)


def test_a_plugin_with_thread_local_data_loads(tmp_path):
    assert_has_coverage(server_in_plugin(tmp_path, "backtalk-cc"), tmp_path)


@pytest.mark.servers
def test_a_deferred_afl_build_counts_the_edges_of_its_plugin(tmp_path):
    needs("afl-clang-fast")
    assert_has_coverage(server_in_plugin(tmp_path, "afl-clang-fast", "__AFL_INIT()"), tmp_path)


BUILD_FILES = {
    "main.c": "int run(int, char **); int main(int n, char **v) { return run(n, v); }",
    "CMakeLists.txt": f"""
        cmake_minimum_required(VERSION 3.18)
        project(server C)
        add_library(core STATIC "{SERVER}")
        target_compile_definitions(core PRIVATE main=run)
        add_executable(server main.c)
        target_link_libraries(server core pthread)""",
    "meson.build": f"""
        project('server', 'c')
        core = static_library('core', '{SERVER}', c_args: '-Dmain=run')
        executable('server', 'main.c', link_with: core, dependencies: dependency('threads'))""",
}
BUILD_COMMANDS = {
    "cmake": "cmake -B out -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON; cmake --build out",
    "meson": "meson setup out -Db_lto=true; meson compile -C out",
}


@pytest.mark.servers
@pytest.mark.parametrize(
    ("system", "compiler"), [("cmake", "gcc"), ("cmake", "clang-19"), ("meson", "gcc")]
)
def test_a_build_system_with_a_static_library_and_link_time_optimisation(
    tmp_path, system, compiler
):
    needs(system)
    needs(compiler)
    for name, text in BUILD_FILES.items():
        (tmp_path / name).write_text(text)
    shell(f"backtalk build -- sh -ec '{BUILD_COMMANDS[system]}'", tmp_path, CC=compiler)
    assert_has_coverage(tmp_path / "out" / "server", tmp_path)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("command", "compiler"), [("ccache backtalk-cc", "gcc"), ("backtalk-cc", "ccache gcc")]
)
def test_ccache_keeps_objects_with_coverage_apart_from_plain_ones(tmp_path, command, compiler):
    needs("ccache")
    script = f"""
        for each in "ccache gcc" "{command}" "{command}"; do $each -c "{SERVER}"; done
        {command} server.o -pthread -o server; ccache --print-stats"""
    statistics = shell(script, tmp_path, BACKTALK_CC=compiler, CCACHE_DIR=str(tmp_path / "cache"))
    assert "direct_cache_hit\t1\n" in statistics
    assert_has_coverage(tmp_path / "server", tmp_path)
