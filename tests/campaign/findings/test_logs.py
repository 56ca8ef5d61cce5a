"""Reports that a server writes elsewhere than to the standard error that it was given."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from backtalk._campaign.findings.faults import describe
from backtalk._campaign.findings.verify_fix import lacking_sanitizer
from backtalk._target.server.python_packages import own_package_paths, own_packages
from backtalk._target.server.rebuilds import Build, Rebuilt
from tests.support import BACKTALK, PROGRAMS, case, compile_program, run_cases, target_for
from tests.support.sample_campaign import FINDING

pytestmark = pytest.mark.live

OLD_REPORT = PROGRAMS.parent / "triage/tracebacks/python-thread-3.11.txt"


def titles(target, executor, *requests):
    outcomes = run_cases(target, executor, [case(each) for each in requests])
    return [None if each.verdict == "ok" else describe(each, ()).title for each in outcomes]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("compiler", "sanitizer", "executor", "request_", "title"),
    [
        ("gcc", "address", "fork", "OVERRUN", "heap-buffer-overflow in overrun"),
        ("clang", "address", "restart", "OVERRUN", "heap-buffer-overflow in overrun"),
        ("clang", "address,undefined", "fork", "ADD", "signed-integer-overflow in answer"),
        ("gcc", "thread", "reconnect", "RACE", "data race in count (daemon.c:19)"),
    ],
)
def test_a_daemons_sanitizer_is_heard(tmp_path, compiler, sanitizer, executor, request_, title):
    flags = "-g", "-O0", f"-fsanitize={sanitizer}", PROGRAMS / "daemon.c"
    program = compile_program(tmp_path / "server", *flags, compiler=compiler)
    target = target_for(program, tmp_path)
    assert titles(target, executor, "NOOP", request_, "NOOP") == [None, title, None]


@pytest.mark.parametrize(
    ("symptom", "sanitizer"), [("memory error", "ASan"), ("undefined behaviour", "UBSan")]
)
def test_a_finding_whose_report_was_lost_still_needs_its_sanitizer(symptom, sanitizer):
    finding = replace(FINDING, title=f"{symptom} in f", output=b"")
    assert sanitizer in lacking_sanitizer(finding, {"TSan"})
    assert not lacking_sanitizer(finding, {sanitizer})


@pytest.mark.parametrize(
    ("executor", "log"),
    [
        ("restart", "journal"),
        ("fork", "/var/log/shop"),
        ("snapshot", "a.log"),
        ("reconnect", "a"),
        ("reconnect", "late/a.log"),
        ("fork", "late.log"),
    ],
)
def test_a_log_file_counts_with_what_it_gains_in_the_case(tmp_path, executor, log):
    shutil.copy(OLD_REPORT, tmp_path / "old.log")
    command = "-S", str(PROGRAMS / "logged.py"), log
    target = target_for(sys.executable, tmp_path, *command, fail_on_output=("got bug",))
    found = titles(target, executor, "MOVE", "COPY", "NUMBER x", "NUMBER 1", "BUG", "NOOP")
    error = "ValueError in handle (logged.py:23)"
    assert found == [None, None, error, None, "output matches got bug", None]


def test_an_installed_server_has_own_code(tmp_path):
    (package := tmp_path / "site-packages/shop").mkdir(parents=True)
    shutil.copy(PROGRAMS / "logged.py", package / "__main__.py")
    settings = {"env": (("PYTHONPATH", str(package.parent)),)}
    target = target_for(sys.executable, tmp_path, "-Sm", "shop", "/dev/stderr", **settings)
    assert titles(target, "restart", "NUMBER x") == ["ValueError in handle (__main__.py:23)"]


@pytest.mark.parametrize(
    ("command", "packages"),
    [
        ("python3 -u -m shop.server -m other", {"shop"}),
        ("env A=1 /venv/bin/python3.13 -mshop", {"shop"}),
        (f"{BACKTALK} --bind localhost:80", {"backtalk"}),
        ("python -m uvicorn --http h11 --host 127.0.0.1 shop.web:app", {"shop"}),
        ("python -m gunicorn -k uvicorn.workers.UvicornWorker shop.wsgi", {"shop"}),
        ("python -m uvicorn shop:app --log-config logging.yaml", {"shop"}),
        ("python -m flask --app shop run", {"shop"}),
        ("python -m aiosmtpd -n -l localhost:8025", set()),
        ("python server.py -m mode", set()),
        ("./server -m mode", set()),
    ],
)
def test_the_command_names_the_servers_own_package(command, packages):
    program, *arguments = command.split()
    assert own_packages(target_for(program, Path(), *arguments)) == packages


def test_the_source_of_a_package_that_is_run_by_its_name_is_watched(tmp_path):
    (package := tmp_path / "elsewhere/shop").mkdir(parents=True)
    (module := package / "__main__.py").write_text("")
    settings = {"env": (("PYTHONPATH", str(package.parent)),), "sandbox": False}
    target = target_for(sys.executable, tmp_path, "-m", "shop", **settings)
    build = Build(target, own_package_paths(target))
    build.check()
    module.write_text("edited")
    with pytest.raises(Rebuilt, match=r"shop/__main__\.py"):
        build.check()
