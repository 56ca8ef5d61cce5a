"""Building test programs with backtalk-cc over each compiler, and with coverage counters."""

import shutil
import subprocess

import pytest

from tests.support import PROGRAMS, compile_program

SERVER = PROGRAMS / "server.c"
COMPILERS = ["cc", pytest.param("clang", marks=pytest.mark.servers)]


def needs(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")


def build(tmp_path, compiler, *arguments, name="server"):
    needs(compiler)
    return compile_program(tmp_path / name, *arguments, environment={"BACKTALK_CC": compiler})


def build_counted(folder, compiler=("gcc", "--coverage")):
    shutil.copy(PROGRAMS / "counted.c", folder)
    (folder / "idle.c").write_text("int idle(int n)\n{\n  if (n)\n    return 1;\n  return 2;\n}\n")
    (folder / "plug.c").write_text("int twice(int n)\n{\n  return 2 * n;\n}\n")
    for arguments in ("-c counted.c idle.c", "-o server counted.o idle.o"):
        subprocess.run([*compiler, *arguments.split()], cwd=folder, check=True)
    plug_in = [*compiler, "-shared", "-fPIC", "-o", "plug-in.so", "plug.c"]
    subprocess.run(plug_in, cwd=folder, check=True)
    return folder
