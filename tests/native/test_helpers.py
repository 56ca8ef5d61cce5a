"""Programs that the server runs with an environment of its own making."""

import pytest

from backtalk._campaign.findings.faults import describe
from tests.support import PROGRAMS, case, compile_program, replies, run_cases, target_for

pytestmark = pytest.mark.live

WAYS = (
    *("execl", "execle", "execlp", "execv", "execve", "execvp", "execvpe", "fexecve", "execveat"),
    *("syscall", "vfork", "posix_spawn", "posix_spawnp", "system", "popen", "env", "closed"),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "server", PROGRAMS / "helpers.c")


def with_helper(server, folder, *flags, **settings):
    compile_program(folder / "helper", PROGRAMS / "helpers.c", "-O0", *flags)
    return target_for(server, folder, **settings)


def test_a_helper_has_coverage_and_its_crash_is_named_however_it_is_run(server, tmp_path):
    cases = [case(f"{way} {order}") for way in WAYS for order in ("rest", "crash")]
    outcomes = run_cases(with_helper(server, tmp_path), "fork", cases)
    for way, calm, crashed in zip(WAYS, outcomes[::2], outcomes[1::2], strict=True):
        assert calm.verdict == "ok", way
        assert calm.features != crashed.features, way
        assert describe(crashed, ()).title == "SIGSEGV in help", way


@pytest.mark.parametrize("way", ["execve", "system"])
def test_a_helpers_sanitizer_report_is_a_crash(server, tmp_path, monkeypatch, way):
    monkeypatch.setenv("ASAN_OPTIONS", "strip_path_prefix='it is quoted'")
    target = with_helper(server, tmp_path, "-fsanitize=address")
    calm, crashed = run_cases(target, "fork", [case(f"{way} rest"), case(f"{way} overrun")])
    assert (calm.verdict, replies(calm)) == ("ok", ["200"])
    assert describe(crashed, ()).title == "heap-buffer-overflow in help"


def test_a_helper_keeps_its_own_variables_and_gets_none_of_the_users(server, tmp_path, monkeypatch):
    monkeypatch.setenv("USERS", "secret")
    (outcome,) = run_cases(with_helper(server, tmp_path), "fork", [case("execve show")])
    assert replies(outcome) == ["200 kept (null) :verbosity=0"]


def test_the_crash_of_a_static_helper_is_seen(server, tmp_path):
    target = with_helper(server, tmp_path, "-static")
    outcomes = run_cases(target, "fork", [case("execve rest"), case("execve crash")])
    assert [each.verdict for each in outcomes] == ["ok", "crash"]
