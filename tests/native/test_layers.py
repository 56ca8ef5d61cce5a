"""In the preloaded library, includes and calls point one way, as imports do in the Python."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

PRELOAD = Path(__file__).parents[2] / "native/preload"
# A folder may use only itself and those after it.
LAYERS = ["fork_server", "faults", "determinism", "sandbox", "coverage", "hooks"]
# Not the hooks: a call of one of those is a call of libc, as far as the caller knows.
DEFINITION = re.compile(r"^(?!static|HOOK|__attribute__)\w[\w *]*?(\w+)\([^;{]*\)\n\{", re.M)

CODE = {
    path.relative_to(PRELOAD): re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
    for path in PRELOAD.rglob("*.[ch]")
}
HOMES = {name: path for path, code in CODE.items() for name in DEFINITION.findall(code)}


def files_used_by(path):
    includes = map(Path, re.findall(r'#include "(\w+/.+)"', CODE[path]))
    names = re.findall(r"\w+", CODE[path]) if path.suffix == ".c" else ()
    return {*includes, *(HOMES[name] for name in names if name in HOMES)} - {path}


def test_no_folder_uses_one_above_it():
    upwards = [
        (path, used)
        for path in CODE
        for used in files_used_by(path)
        if LAYERS.index(used.parts[0]) < LAYERS.index(path.parts[0])
    ]
    assert upwards == []
    assert {path.parts[0] for path in CODE} == set(LAYERS)


def test_no_files_call_each_other():
    TopologicalSorter({path: files_used_by(path) for path in CODE}).prepare()  # raises CycleError
    assert Path("coverage/counters.c") in files_used_by(Path("fork_server/rewind.c"))
