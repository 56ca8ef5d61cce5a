"""Finding and running the programs that read a compiler's counters."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from backtalk._model.errors import SetupError

_CLANG_VERSION = re.compile(rb"clang version (\d+)\.")
_TOOL_VERSION = re.compile(r"(?:LLVM version|\)) (\d+)\.\d+")


@dataclass(frozen=True)
class Tool:
    path: str
    title: str

    @classmethod
    def find(cls, name: str, major: int | None) -> Self:
        """The one of the compiler's major version, if that is known."""
        variable = name.upper().replace("-", "_")
        names = [os.environ[variable]] if os.environ.get(variable) else [f"{name}-{major}", name]
        package = ("gcc" if name == "gcov" else "llvm") + (f"-{major}" if major else "")
        fix = f"Install it (in Debian: {package}), or name it in the variable {variable}."
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            raise SetupError(f"There is no {names[-1]} to read this build's counters.", fix)
        answer = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
        found = _TOOL_VERSION.search(answer.stdout)
        if found and major and int(found[1]) != major:
            raise SetupError(f"This build needs {name} {major}, and {path} is {found[1]}.", fix)
        return cls(path, f"{name} {major or (found[1] if found else '')}".strip())

    def run(self, folder: Path, *arguments: str | Path) -> str:
        answer = subprocess.run(
            [os.path.abspath(self.path), *arguments], cwd=folder, capture_output=True, check=False
        )
        if answer.returncode:
            reason = " ".join(answer.stderr.decode(errors="replace").strip().splitlines()[:3])
            raise SetupError(
                f"{self.path} cannot read this build's counters: {reason or 'it gave no reason'}",
                "Check that this tool belongs to the compiler that built the server, and that the"
                " server was not rebuilt during the measurement.",
            )
        return answer.stdout.decode(errors="surrogateescape")


def clang_major(module: Path) -> int | None:
    found = _CLANG_VERSION.search(module.read_bytes())
    return int(found[1]) if found else None
