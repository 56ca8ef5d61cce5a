"""A server whose code changes on disk while it is being run."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from backtalk._model.errors import SetupError
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.restart import RestartExecutor
from backtalk._workers.process import run_job
from tests.support import PROGRAMS, case, compile_program, target_for, wait_until

pytestmark = pytest.mark.live


class AcrossRebuild:
    def __init__(self, executor, changed):
        self.executor, self.changed = executor, changed

    def run(self, server, link):
        executor, size = self.executor(server.process), self.changed.stat().st_size
        before = executor.run(case("COUNT"))
        link.emit("rebuild")
        wait_until(link.stop_requested)
        if self.changed.stat().st_size == size:  # the sandbox still shows the first build
            assert executor.run(case("COUNT")).path == before.path
            return "kept"
        with pytest.raises(SetupError, match=f"rebuilt.*{self.changed.name}"):
            executor.run(case("CRASH"))
        return "stopped"


def after_rebuild(target, executor, changed, in_place):
    rebuilt = []

    def rebuild(event):
        written = changed if in_place else Path(f"{changed}.new")
        written.write_bytes(b"not yet whole")
        os.replace(written, changed)
        rebuilt.append(event)

    return run_job(target, AcrossRebuild(executor, changed), rebuild, lambda: bool(rebuilt))


@pytest.fixture
def folders(tmp_path):
    for name in ("build", "run"):
        (tmp_path / name).mkdir()
    return tmp_path / "build", tmp_path / "run"


def test_a_program_in_the_working_directory_is_kept(shapes, tmp_path):
    program = Path(shutil.copy(shapes, tmp_path))
    assert after_rebuild(target_for(program, tmp_path), RestartExecutor, program, True) == "kept"


def test_a_program_that_is_replaced_elsewhere_is_kept_or_noticed(shapes, folders):
    program = Path(shutil.copy(shapes, folders[0]))
    target = target_for(program, folders[1], "ill")
    assert after_rebuild(target, RestartExecutor, program, False) in ("kept", "stopped")


def test_a_library_that_is_written_under_a_parked_server_makes_no_crash(folders):
    library, source = folders[0] / "libshapes.so", PROGRAMS / "shapes.c"
    compile_program(library, "-shared", "-fPIC", source, compiler="cc")
    program = compile_program(folders[0] / "main", library, compiler="cc")
    target = target_for(program, folders[1], "ill")
    assert after_rebuild(target, ForkExecutor, library, True) == "stopped"


def test_a_module_beside_a_script_is_noticed(folders):
    module = Path(shutil.copy(PROGRAMS / "shapes.py", folders[0]))
    (script := folders[0] / "main.py").write_text("import shapes")
    target = target_for(sys.executable, folders[1], "-S", str(script), "threads")
    assert after_rebuild(target, RestartExecutor, module, True) == "stopped"
