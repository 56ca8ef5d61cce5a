"""`backtalk build` over make, Go and cargo, and the advice for a server that lacks coverage."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from backtalk._model.outcome import Operands
from backtalk._target.coverage.advice import advice_for
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.server.shared_memory import logged_comparisons
from tests.support import (
    CHECKOUT,
    PROGRAMS,
    backtalk,
    backtalk_json,
    case,
    compile_program,
    in_worker,
    run_cases,
    target_for,
)
from tests.support.compilers import SERVER, needs

pytestmark = pytest.mark.live

NOTHING = "Nothing was compiled with coverage"
LOGIN = "LOGIN tester secret"
# Debian's toolchains, and newer ones if they come first on PATH.
PATHS = [pytest.param(f"/usr/bin:{os.environ['PATH']}", id="debian")]


def toolchains(tool):
    found = shutil.which(tool)
    is_other = found and not os.path.samefile(os.path.dirname(found), "/usr/bin")
    return PATHS + [pytest.param(os.environ["PATH"], id="on-path")] * bool(is_other)


def build(folder, *arguments, expect=0, **variables):
    wrapper = "env", *(f"{name}={value}" for name, value in variables.items())
    return backtalk("build", *arguments, cwd=folder, expect=expect, wrapper=wrapper)


def copy_example(name, folder):
    shutil.copytree(CHECKOUT / "examples" / name, folder, dirs_exist_ok=True)


def features(program, *cases, executor="restart"):
    return [e.features for e in run_cases(target_for(program, program.parent), executor, cases)]


def fuzzed(folder, execs):
    options = "--seed", 1, "--execs", execs, "--stop-on-finding", "-o", "out"
    backtalk("fuzz", *options, cwd=folder, expect=1)
    (finding,) = backtalk_json("findings", folder / "out")
    return finding["title"], backtalk_json("status", folder / "out")


def test_make_keeps_the_users_compiler_and_flags_and_says_when_it_had_nothing_to_do(tmp_path):
    (tmp_path / "server.c").write_text(f'#include "{SERVER}"\nint both = OF_CC + OF_CFLAGS;\n')
    variables = {"CC": "cc -DOF_CC=1", "CFLAGS": f"-DOF_CFLAGS=1 -pthread -I{PROGRAMS}"}
    assert NOTHING not in build(tmp_path, "--asan", "make", "server", **variables).stderr
    assert all(features(tmp_path / "server", case("COUNT")))
    assert b"__asan_report_load" in (tmp_path / "server").read_bytes()
    assert NOTHING in build(tmp_path, "--", "make", "server").stderr


def test_a_makefile_that_sets_the_compiler_gets_advice_that_works(tmp_path):
    (tmp_path / "Makefile").write_text(f"CC = cc\nall:\n\t$(CC) -pthread '{SERVER}' -o server\n")
    assert "`backtalk build -- make CC=backtalk-cc`" in build(tmp_path, "make").stderr
    assert NOTHING not in build(tmp_path, "--", "make", "CC=backtalk-cc").stderr
    assert all(features(tmp_path / "server", case("COUNT")))


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill $$", 128 + signal.SIGTERM)])
def test_the_status_of_a_failed_build_is_passed_on(tmp_path, script, status):
    assert build(tmp_path, "sh", "-c", script, expect=status).stderr == ""


def test_a_command_that_cannot_run_is_explained(tmp_path):
    assert "Cannot run A=1" in build(tmp_path, "--", "A=1", "make", expect=2).stderr


def _log_of(server, probe):
    with logged_comparisons(server.memory) as comparisons:
        RestartExecutor(server).run(probe)
    return comparisons


def assert_runs_outside_backtalk(program):
    """In a network namespace of its own, where no other test holds its port."""
    client = "exec 3<>/dev/tcp/127.0.0.1/7000 && echo ADD >&3 && head -n2 <&3"
    script = f"""ip link set lo up; '{program}' >/dev/null & trap 'kill $!' EXIT
        until ({client}); do kill -0 $! || exit; sleep 0.05; done"""
    command = "unshare", "--user", "--map-root-user", "--net", "bash", "-c", script
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stdout.splitlines() == ["220 ready", "530 log in first"], result


@pytest.mark.servers
@pytest.mark.parametrize("path", toolchains("go"))
def test_go_with_cgo_and_without(tmp_path, path):
    """One test, so that the standard library is compiled once."""
    needs("go")
    copy_example("go", tmp_path)
    program = tmp_path / "printq"
    (tmp_path / "tagged.go").write_text("//go:build mine\npackage main\nvar version = 1\n")
    (tmp_path / "uses.go").write_text("package main\nvar _ = version\n")
    variables = {"PATH": path, "GOFLAGS": "-tags=mine"}
    assert build(tmp_path, "go", "build", CGO_ENABLED=1, **variables).stderr == ""
    assert_runs_outside_backtalk(program)
    short, long = case(LOGIN), case(LOGIN, "ADD 1", "SHEETS")
    forked = features(program, short, long, short, long, executor="fork")
    assert forked[0] == forked[2] != forked[1] == forked[3]
    title, status = fuzzed(tmp_path, 150_000)
    assert title == "panic in main.(*session).sheets (main.go:37)"
    assert status["executor"] in ("fork", "snapshot")
    assert status["stability"] == 1

    flags = "-ldflags=-s -w", "-gcflags=-l"
    assert build(tmp_path, "go", "build", *flags, CGO_ENABLED=0, **variables).stderr == ""
    assert_runs_outside_backtalk(program)
    assert len(set(features(program, short, long))) == 2
    log = in_worker(target_for(program, tmp_path), _log_of, case(LOGIN, "A\0B", "ADD 1234"))
    assert (Operands.BYTES, b"A\0B", b"LAYOUT") in log
    assert (Operands.CONSTANT, *(n.to_bytes(8, "little") for n in (1234, 1000))) in log


WORKSPACE = {
    ".cargo/config.toml": '[build]\nrustflags = ["--cfg", "configured", "-Awarnings"]\n',
    "build.rs": 'fn main() { println!("cargo:rustc-cfg=scripted"); }',
    "macros/Cargo.toml": '[package]\nname = "macros"\nversion = "0.1.0"\nedition = "2021"\n'
    '[lib]\nproc-macro = true\n[dependencies]\nwords = { path = "../words" }\n',
    "macros/src/lib.rs": "use proc_macro::TokenStream as T;\n"
    "#[proc_macro] pub fn item(_: T) -> T { words::item(1).parse().unwrap() }",
    "words/Cargo.toml": '[package]\nname = "words"\nversion = "0.1.0"\n',
    "words/src/lib.rs": 'pub fn item(n: u8) -> String { format!("const A: u8 = {};", n) }',
}


@pytest.mark.servers
@pytest.mark.parametrize("path", toolchains("cargo"))
def test_cargo_with_a_config_a_build_script_and_a_macro(tmp_path, path):
    needs("cargo")
    copy_example("rust", tmp_path)
    for name, text in WORKSPACE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with (tmp_path / "Cargo.toml").open("a") as file:
        file.write('[dependencies]\nmacros = { path = "macros" }\n')
    with (tmp_path / "src/main.rs").open("a") as file:
        file.write("#[cfg(all(configured, scripted))] macros::item!();\nconst B: u8 = A;\n")
    command = "cargo", "build", "--release", "--offline"
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert NOTHING not in build(tmp_path, *command, PATH=path).stderr
    assert NOTHING in build(tmp_path, *command, PATH=path).stderr
    assert_runs_outside_backtalk(tmp_path / "target/release/recipes")
    title, status = fuzzed(tmp_path, 150_000)
    assert title == "panic in recipes::Session::total (main.rs:29)"
    assert status["stability"] > 0.95


@pytest.mark.servers
def test_plain_rustc(tmp_path):
    needs("rustc")
    build(tmp_path, "rustc", "--edition=2021", CHECKOUT / "examples/rust/src/main.rs")
    assert len(set(features(tmp_path / "main", case(LOGIN), case(LOGIN, "TOTAL")))) == 2


PERL = """use IO::Socket::INET; $l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000",
    Listen => 5, ReuseAddr => 1); 1 while $l->accept"""
LANGUAGES = PROGRAMS / "languages"


@pytest.mark.servers
@pytest.mark.parametrize(
    ("script", "advice"),
    [
        (f"go build -ldflags=-s -o s {LANGUAGES}/lists.go", "`backtalk build -- go build`"),
        (f"rustc -Cstrip=symbols -o s {LANGUAGES}/lists.rs", "`backtalk build -- cargo build`"),
        (f"echo 'node {LANGUAGES}/lists.js; true' >s", "no coverage for Node."),
        ("echo 'exec perl s.pl' >s", "no coverage for Perl."),
    ],
    ids=["go", "rust", "node", "perl"],
)
def test_the_advice_fits_the_language(tmp_path, script, advice):
    (tmp_path / "s.pl").write_text(PERL)
    subprocess.run(f"{script} && chmod +x s", shell=True, cwd=tmp_path, check=True)
    text = in_worker(target_for("sh", tmp_path, "-c", "./s"), advice_for)
    assert advice in text
    assert "make" not in text


def test_the_advice_for_a_static_program_and_for_tracing_that_is_off(tmp_path):
    static = compile_program(tmp_path / "static", SERVER, "-static", compiler="cc")
    text = in_worker(target_for(static, tmp_path), advice_for)
    assert "statically linked" in text
    assert "`backtalk build -- make`" in text
    python = target_for(sys.executable, tmp_path, str(LANGUAGES / "lists.py"), tracing=False)
    assert "Leave out --no-tracing" in in_worker(python, advice_for)
