"""The servers of examples/: getting each one, and setting up a folder for it to run in."""

import os
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
CACHE = CHECKOUT / ".cache" / "servers"
STOCK = CACHE / "stock"
NAMES = sorted(file.parent.name for file in CHECKOUT.glob("examples/*/backtalk.toml"))

_FOLDER_MARK = "@HERE@"
_PATH = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
"""With backtalk on it."""


@dataclass(frozen=True)
class Example:
    name: str
    stock: bool = False
    """Take Debian's binary, even if there is a recipe for an instrumented one."""
    coverage: bool = False
    """Build it with gcov, for `backtalk coverage`."""

    @property
    def source(self) -> Path:
        return CHECKOUT / "examples" / self.name

    @property
    def is_instrumented(self) -> bool:
        return not self.stock and (self.source / "build.sh").exists()

    @property
    def installation(self) -> Path:
        """Holds usr/sbin and the like."""
        if not self.is_instrumented:
            return STOCK
        if self.coverage:
            return CACHE / "coverage" / self.name / "installed"
        return CACHE / "instrumented" / self.name

    def prepare(self) -> None:
        scripts = CHECKOUT / "testbed"
        subprocess.run([scripts / "prepare.sh", self.source / "packages.txt"], check=True)
        if self.is_instrumented:
            purpose = "coverage" if self.coverage else "fuzzing"
            subprocess.run([scripts / "build.sh", self.name, purpose], check=True)

    def set_up(self, folder: Path) -> Path:
        """Fill an empty or new folder, so that `backtalk fuzz` needs no arguments there."""
        folder.mkdir(parents=True, exist_ok=True)
        for path in self.source.iterdir():
            if path.is_dir():
                shutil.copytree(path, folder / path.name)
            elif path.name not in ("build.sh", "packages.txt", "setup.sh"):
                text = path.read_bytes().replace(_FOLDER_MARK.encode(), bytes(folder.resolve()))
                (folder / path.name).write_bytes(text)
                (folder / path.name).chmod(0o644)  # servers refuse a config that others may write
        (folder / "server").symlink_to(self.installation)
        if (script := self.source / "setup.sh").exists():
            environment = os.environ | {"STOCK": str(STOCK), "PATH": _PATH}
            subprocess.run(["bash", "-eu", script], cwd=folder, env=environment, check=True)
        return folder
