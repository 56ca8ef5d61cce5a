"""Running cases in a real worker, and backtalk as a user does."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from backtalk._model.case import Message, Send
from backtalk._model.events import Entry
from backtalk._model.settings.target import Target
from backtalk._protocols.builtin.lines import Lines
from backtalk._protocols.registry import BUILTIN_NAMES, builtin_protocol
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.reconnect import ReconnectExecutor
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.server.upcoming import upcoming_of
from backtalk._workers.process import run_job
from tests.support.warm_start import starter

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = CHECKOUT / "tests/programs"
SCRIPTS = Path(sys.executable).parent
BACKTALK = str(SCRIPTS / "backtalk")
BUILDS = "TEST_BUILDS"
"""The environment variable that names the folder of the programs built in this test run."""
EXECUTORS = ("restart", "fork", "snapshot", "auto")


class Reconnecting(Lines):
    reconnects = True


class _Protocols(Mapping):
    """Imported when asked for, as every worker that a test starts imports this module."""

    def __getitem__(self, name):
        return builtin_protocol(name)

    def __iter__(self):
        return iter(BUILTIN_NAMES)

    def __len__(self):
        return len(BUILTIN_NAMES)


PROTOCOLS = _Protocols()


def case(*requests):
    return tuple(Send(Message.of(request.encode() + b"\r\n")) for request in requests)


def replies(outcome):
    return [exchange.received.decode().strip() for exchange in outcome.exchanges[1:]]


def target_for(program, directory, *arguments, **settings):
    settings.setdefault("protocol", "lines")
    return Target(command=(str(program), *arguments), directory=directory, **settings)


@dataclass
class _Call:
    function: object
    arguments: tuple

    def run(self, server, link):
        return self.function(server.process or server, *self.arguments)


def in_worker(target, function, *arguments):
    """Call `function(server, *arguments)` inside the sandbox."""
    return run_job(target, _Call(function, arguments), lambda event: None)


def run_as_mutants(server, executor, cases, prefix):
    outcomes, upcoming = [], upcoming_of(cases)
    for index, each in enumerate(upcoming):
        alike = takewhile(lambda e: e.case[:prefix] == each.case[:prefix], upcoming[index:])  # noqa: B023
        server.upcoming, server.may_skip_teardown = list(alike), not each.has_teardown
        outcomes.append(executor.run(each.case, prefix))
    return outcomes


def _run_cases(server, kind, cases, prefix, protocol):
    server.protocol = protocol or server.protocol
    if kind == "auto":
        from backtalk._target.executors.auto import AutoExecutor  # NumPy would slow every worker

        executor = AutoExecutor(server, [Entry(1, case("COUNT", "COUNT"))], lambda notice: None)
    elif kind == "restart":
        executor = RestartExecutor(server)
    elif kind == "reconnect":
        executor = ReconnectExecutor(server)
    else:
        executor = ForkExecutor(server)
    if is_snapshot := kind in ("snapshot", "plain", "mutants"):
        executor = SnapshotExecutor(executor)
        executor.is_fast = kind != "plain"
    if kind == "mutants":
        outcomes = run_as_mutants(server, executor, cases, prefix)
    else:
        outcomes = [executor.run(each, prefix) for each in cases]
    # Or a snapshot executor that only ever fell back on whole forks would pass for sound.
    assert not is_snapshot or executor.cases_resumed == len(cases), executor.obstacle
    return outcomes


def run_cases(target, kind, cases, prefix=0, protocol=None):
    """Two kinds are variants of `snapshot`: "plain" has no C, and "mutants" has batches."""
    return in_worker(target, _run_cases, kind, cases, prefix, protocol)


def compile_program(output, *arguments, compiler="backtalk-cc", environment=None):
    """Each caller gets a file of its own, but a program of tests/programs is built only once."""
    program = SCRIPTS / compiler if compiler.startswith("backtalk") else compiler
    command = [str(each) for each in (program, "-O1", "-pthread", *arguments)]
    environment = os.environ | (environment or {})
    if BUILDS not in environment or not all(map(_is_same_for_all_tests, command[1:])):
        subprocess.run([*command, "-o", output], check=True, env=environment)
        return output
    # The working directory goes into the debug information.
    key = command, os.getcwd(), sorted(e for e in environment.items() if "PYTEST" not in e[0])
    built = Path(environment[BUILDS], hashlib.sha256(repr(key).encode()).hexdigest())
    with built.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            subprocess.run([*command, "-o", built], check=True, env=environment)
    Path(output).unlink(missing_ok=True)  # as a linker does, since the old program may be running
    shutil.copy(built, output)
    return output


def _is_same_for_all_tests(argument):
    """Not a file that a test has written, nor a flag that puts files beside the output."""
    if argument.startswith("-"):
        return not re.search("/|coverage|profile|split-dwarf", argument)
    return Path(argument).is_relative_to(PROGRAMS)


def backtalk(*arguments, cwd, expect=0, wrapper=()):
    command = [*wrapper, BACKTALK, *map(str, arguments)]
    if starter.applies and not wrapper:
        result = starter.run(command, cwd, timeout=280)
    else:
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=280)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode in (expect if isinstance(expect, tuple) else (expect,)), result
    return result


def backtalk_json(command, folder):
    return json.loads(backtalk(command, folder, "--json", cwd=folder).stdout)


def write_seeds(folder, *conversations):
    (folder / "seeds").mkdir()
    for number, requests in enumerate(conversations):
        (folder / "seeds" / str(number)).write_bytes("\r\n".join([*requests, ""]).encode())
    return ["-p", "lines", "-i", "seeds"]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)
    return result


def tree(folder):
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }
