import os
import subprocess

import pytest
from hypothesis import settings

from testbed.examples import Example
from tests.support import PROGRAMS, compile_program
from tests.support.builds import shared_builds  # noqa: F401
from tests.support.remote_hosts import Bench
from tests.support.warm_start import starter

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    for marker in (
        "live: starts a process, so `make test-fast` leaves it out",
        "cold_start: backtalk and its workers start as new programs, never as forks",
        "ordinary_user: `make` runs it once, and as nobody in place of root",
        "instrumented: needs the builds of examples/; run by `make test-examples`",
    ):
        config.addinivalue_line("markers", marker)


def is_live(test):
    return any(map(test.get_closest_marker, ("live", "servers")))


@pytest.fixture(scope="session", autouse=True)
def warm_starts(shared_builds):  # noqa: F811 (it adds to the environment, so it comes first)
    starter.install()
    yield
    starter.close()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    starter.is_wanted = is_live(item) and not item.get_closest_marker("cold_start")


@pytest.fixture(autouse=True)
def only_live_tests_start_backtalk(request, monkeypatch):
    """Or a forgotten mark would slowly make the fast tier slow."""
    if is_live(request.node):
        return
    start = subprocess.Popen.__init__

    def checked(self, args, *more, **options):
        assert "backtalk" not in str(args), "mark this test with @pytest.mark.live"
        start(self, args, *more, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", checked)


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """The test server, built with backtalk-cc."""
    return compile_program(tmp_path_factory.mktemp("bin") / "server", PROGRAMS / "server.c")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The server of many shapes, built with backtalk-cc."""
    return compile_program(tmp_path_factory.mktemp("bin") / "shapes", PROGRAMS / "shapes.c")


@pytest.fixture(scope="session")
def ailing(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "ailing", PROGRAMS / "ailing.c")


@pytest.fixture
def bench(ailing, tmp_path):
    """One host, with only loopback."""
    with Bench(ailing, tmp_path, has_device=False) as made:
        yield made


@pytest.fixture
def wired_bench(ailing, tmp_path):
    """Two hosts on a wire that leads nowhere else."""
    with Bench(ailing, tmp_path, has_device=True) as made:
        yield made


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with a server's cert.pem and key.pem."""
    folder = tmp_path_factory.mktemp("keys")
    subprocess.run(["sh", Example("openssl").source / "setup.sh"], cwd=folder, check=True)
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and item.get_closest_marker("servers"):
        report.outcome = "failed"
        report.longrepr = f"A real-server test may not be skipped in CI: {report.longrepr}"
    return report
