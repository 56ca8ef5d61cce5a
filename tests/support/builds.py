"""The folder in which `compile_program` shares its builds. conftest.py imports the fixture."""

import os

import pytest

from tests.support import BUILDS


@pytest.fixture(scope="session", autouse=True)
def shared_builds(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has a folder inside that of the run
        folder = folder.parent
    (folder / "builds").mkdir(exist_ok=True)
    os.environ[BUILDS] = str(folder / "builds")
