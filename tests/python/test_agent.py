"""Python servers, under the interpreter of the tests and each `python3.N` on PATH that runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from backtalk._model.outcome import Operands
from backtalk._target.coverage.python import Python
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.server.environment import server_environment
from backtalk._target.server.shared_memory import SharedMemory, logged_comparisons
from tests.support import (
    PROGRAMS,
    backtalk,
    case,
    compile_program,
    in_worker,
    run_cases,
    target_for,
    write_seeds,
)

pytestmark = pytest.mark.live

OTHERS = [shutil.which(f"python3.{n}") for n in range(11, 15) if n != sys.version_info.minor]
PYTHONS = [sys.executable] + [
    each
    for each in OTHERS
    if each and not subprocess.run([each, "-V"], capture_output=True).returncode
]
GUARDED = str(PROGRAMS / "guarded.py")
WORK = "def work():\n    return 1\n\nwork()\n"


@pytest.fixture(params=PYTHONS, ids=os.path.basename)
def python(request):
    return request.param


def run(folder, *command, is_on=True, cover=(), **variables):
    """A program that is no server, and the places that it reached."""
    memory = SharedMemory()
    source = Python(
        SimpleNamespace(
            memory=memory, target=target_for(*command[:1], folder, *command[1:], cover=cover)
        )
    )
    environment = server_environment(os.environ | variables) | memory.environment()
    source.prepare(environment, is_on)
    with logged_comparisons(memory):
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True
        )
    counts = memory.counts()
    return result, [
        place for edge, place in source.places().items() if counts[edge : edge + 1].strip(b"\0")
    ]


def working_files(folder, *command, **options):
    result, places = run(folder, *command, **options)
    assert result.returncode == 0, result.stderr
    return {Path(place.file).stem for place in places if place.function == "work"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("options", "ending"), [(["-B"], "fail"), (["-B", "-X", "dev"], "succeed")]
)
def test_a_program_sees_no_difference(python, tmp_path, options, ending):
    shutil.copy(PROGRAMS / "unchanged.py", tmp_path)
    write(tmp_path, {"broken.py": "def (", "warning.py": "print(len is 1)"})
    command = python, *options, "unchanged.py", ending
    (plain, none), (traced, places) = run(tmp_path, *command, is_on=False), run(tmp_path, *command)
    assert (plain.returncode, none) == (ending == "fail", [])
    assert "at exit" in plain.stdout
    assert {"Noisy.__eq__", "comparing", "generator"} <= {place.function for place in places}
    assert vars(traced) == vars(plain)


@pytest.mark.parametrize("how", ["main.py", "-I main.py", "-E main.py", "-S main.py", "-m main"])
def test_the_agent_enters_however_python_is_started(python, tmp_path, how):
    write(tmp_path, {"main.py": WORK})
    assert working_files(tmp_path, python, *how.split()) == {"main"}


def test_the_servers_own_modules_neither_hide_the_agents_nor_keep_its_code(python, tmp_path):
    write(tmp_path, {"sitecustomize.py": WORK, "ast.py": WORK, "main.py": "import ast"})
    variables = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
    assert working_files(tmp_path, python, "main.py", **variables) == {"sitecustomize", "ast"}
    compiled = [file.read_bytes() for file in tmp_path.rglob("*.pyc")]
    assert len(compiled) == 2
    assert not any(b"\0backtalk" in each for each in compiled)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_count_too(python, tmp_path, method):
    main = f"""
import multiprocessing, subprocess, sys
def work():
    subprocess.run([sys.executable, "helper.py"])
if __name__ == "__main__":
    multiprocessing.get_context({method!r}).Process(target=work).start()
"""
    write(tmp_path, {"main.py": main, "helper.py": WORK})
    assert working_files(tmp_path, python, "main.py") == {"main", "helper"}


@pytest.mark.parametrize(
    ("arguments", "cover", "expected"),
    [
        (["main.py"], (), {"mine"}),
        (["main.py"], ("libr*",), {"mine", "part"}),
        (["-m", "library.part"], (), {"part"}),
    ],
)
def test_of_installed_packages_only_the_users_are_covered(tmp_path, arguments, cover, expected):
    about = {"direct_url.json": '{"url": "file:///src"}', "RECORD": "mine.py,,\n"}
    write(site := tmp_path / "site-packages", {"library/part.py": WORK, "mine.py": WORK})
    write(site / "mine-1.dist-info", about)
    write(tmp_path, {"main.py": "import library.part, mine"})
    options = {"cover": cover, "PYTHONPATH": str(site)}
    assert working_files(tmp_path, sys.executable, *arguments, **options) == expected


def comparisons_of(server, requests):
    with logged_comparisons(server.memory) as found:
        RestartExecutor(server).run(requests)
    return found


def test_each_kind_of_comparison_is_logged(python, tmp_path):
    verbs = "EQUAL", "IN", "WITHIN", "ENDS", "TABLE", "NUMBER", "CALL", "MATCH"
    requests = case(*(f"{verb} 12345" for verb in verbs))
    found = in_worker(target_for(python, tmp_path, GUARDED), comparisons_of, requests)
    words = b"sesame", b"omega", b"platinum", b"rewind", b"north"
    assert set(found) >= {
        *((Operands.BYTES, b"12345", word) for word in words),
        (Operands.BYTES, b"1234", b"pre-"),
        (Operands.BYTES, b"345", b".gz"),
        (Operands.SEARCH, b"12345", b"needle"),
        (Operands.CONSTANT, (12345).to_bytes(4, "little"), (731942).to_bytes(4, "little")),
    }


@pytest.mark.parametrize("design", ["threads", "asyncio"])
def test_every_executor_counts_the_same_edges(tmp_path, design):
    target = target_for(sys.executable, tmp_path, GUARDED, design)
    cases = [case("IN x", "IN alpha"), case("IN x", "TABLE y"), case("IN x", "IN alpha")]
    restart, *others = (
        [outcome.features for outcome in run_cases(target, kind, cases, prefix=1)]
        for kind in ("restart", "fork", "snapshot")
    )
    assert restart[0] == restart[2] != restart[1]
    assert others == [restart] * 2


def test_a_secret_word_is_found_with_no_dictionary(tmp_path):
    options = (
        *write_seeds(tmp_path, ["EQUAL open"]),
        "--seed",
        1,
        "--execs",
        20_000,
        "--stop-on-finding",
    )
    shown = backtalk("fuzz", *options, "--", sys.executable, GUARDED, cwd=tmp_path, expect=1).stdout
    assert "OverflowError in answer (guarded.py:17)" in shown


WITH_A_LIBRARY = """
import ctypes, socket
twice, listener = ctypes.CDLL("./plug-in.so").twice, socket.create_server(("127.0.0.1", 7000))
while client := listener.accept()[0]:
    while request := client.recv(99):
        client.send(b"200 %d\\r\\n" % twice(len(request)))
    client.close()
"""


@pytest.mark.parametrize(("compiler", "source"), [("backtalk-cc", "compiled in"), ("cc", "traps")])
def test_native_code_counts_beside_python(tmp_path, compiler, source):
    write(tmp_path, {"main.py": WITH_A_LIBRARY, "a.c": "int twice(int n) { return 2 * n; }"})
    compile_program(
        tmp_path / "plug-in.so", "-shared", "-fPIC", tmp_path / "a.c", compiler=compiler
    )
    options = *write_seeds(tmp_path, ["WORD"]), "--", sys.executable, "main.py"
    shown = backtalk("check", *options, cwd=tmp_path).stdout
    assert "Python" in shown
    assert source in shown
