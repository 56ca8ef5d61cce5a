import shutil
import sys
from pathlib import Path

import pytest

from testbed.hosts import Network
from tests.support import PROGRAMS, compile_program
from tests.support.dask_lab import Lab


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    compile_program(folder / "server", PROGRAMS / "endless.c")
    compile_program(folder / "checked", PROGRAMS / "endless.c", "-DCHECKED")
    return folder


@pytest.fixture(scope="session")
def python_without_backtalk(tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    for folder in (Path(path) for path in sys.path if path.endswith("site-packages")):
        for entry in folder.iterdir():
            if "backtalk" not in entry.name and not (packages / entry.name).exists():
                (packages / entry.name).symlink_to(entry)
    return ["env", f"PYTHONPATH={packages}", sys.executable, "-S"]


@pytest.fixture
def lab(tmp_path, builds):
    shutil.copytree(builds, tmp_path / "work")
    with Network(tmp_path / "hosts") as network:
        yield Lab(network, tmp_path / "work")
