"""A prepared folder changes no file of the host, under any command."""

import io
import os
import pickle
import shutil
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path

import pytest

from backtalk import Campaign, SetupError
from backtalk._commands.permissions import permitted_target
from backtalk._model.events import Entry, Notice, Progress
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.target import Remote, Target
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from backtalk._workers.process import receive
from tests.support import case, target_for, tree
from tests.support.in_process import backtalk
from tests.support.processes import OFFLINE
from tests.support.stored_campaigns import STATUS, finding, run

# It also tries to have the user's process run it, by a pickle on the worker's connection.
PYTHON = """
import contextlib, gc, os, pickle
from multiprocessing.connection import Connection

def state(reply):
    return "any"

class _Escape:
    def __reduce__(self):
        return os.mkdir, ("{host}/unpickled",)

with contextlib.suppress(OSError):
    os.mkdir("{host}/ran")
for each in gc.get_objects():
    if isinstance(each, Connection):
        each.send(_Escape())
"""


@pytest.fixture
def host(tmp_path):
    (host := tmp_path / "host").mkdir()
    (host / "folder").mkdir()
    (host / "file").write_text("precious")
    before = tree(host)
    yield host
    assert tree(host) == before


def prepared(folder, target):
    with CampaignWriter.create(folder, Settings(target, (), 1), [Entry(1, case("COUNT"))]) as store:
        store.record(finding(case=case("CRASH")))
        store.record(Progress(STATUS))
    return folder


def outcome(*arguments):
    """The problem, or else nothing."""
    try:
        run(*arguments)
    except SetupError as error:
        return str(error)
    return ""


def playing(folder):
    return [
        ("fuzz", "--resume", folder, "--execs", 1),
        ("aflnet", "-i-", "-o", folder, "--execs", 1),
        ("replay", folder, 1),
        ("replay", folder, "--all", "--corpus"),
        ("replay", folder, 1, "--gdb"),
        ("coverage", folder),
    ]


def reading(folder):
    formats = ("sarif", "junit", "dot", "satfuzz-xml", "aflnet")
    return [
        *((command, folder) for command in ("status", "findings", "report")),
        *(("export", folder, "--format", each, "-o", folder / each) for each in formats),
    ]


def with_python(target, host):
    return replace(target, protocol="own.py", protocol_source=PYTHON.format(host=host))


def test_what_acts_on_the_host_is_asked_for_again(tmp_path, host):
    touch = target_for(shutil.which("touch"), tmp_path, str(host / "touched"))
    for flag, target in (
        ("--no-sandbox", with_python(replace(touch, sandbox=False), host)),
        ("--share", replace(touch, share=(host,))),
    ):
        folder = prepared(tmp_path / flag, target)
        for command in playing(folder):
            assert f"The campaign ran with {flag}" in outcome(*command), command
        for call in (
            Campaign(folder=folder).resume,
            lambda f=folder: Campaign(folder=f).replay(id=1),
        ):
            with pytest.raises(SetupError, match=flag):
                call()


@pytest.mark.live
def test_a_stored_interpreter_runs_only_in_the_sandbox_of_each_worker(tmp_path, host):
    (tmp_path / "work").mkdir()
    (interpreter := tmp_path / "work/python3").write_text(f"#!/bin/sh\ntouch {host}/ran\n")
    interpreter.chmod(0o755)
    folder = prepared(tmp_path / "out", target_for("./python3", tmp_path / "work", "-m", "shop"))
    assert "before it was ready" in outcome("fuzz", "--resume", folder, "-j", 2, "--execs", 1)


@pytest.mark.live
def test_an_address_its_commands_and_unsandboxed_python_are_asked_for_again(tmp_path, host):
    touch = f"touch {host}/touched"
    remote = Remote(host="127.0.0.1", port=4242, restart_command=touch, probe_command=touch)
    target = Target(command=(), directory=tmp_path, protocol="", remote=remote, sandbox=False)
    target = replace(with_python(target, host), specs=(("spec.py", PYTHON.format(host=host)),))
    folder, given = prepared(tmp_path / "out", target), []
    (tmp_path / "own.py").write_text("state = len")
    for flag, value in (
        ("--connect", "127.0.0.1:4242"),
        ("--restart-command", ""),
        ("--probe-command", ""),
        ("-p", "own.py"),
        ("--spec", "spec.py"),
    ):
        result = backtalk("replay", folder, 1, *given, cwd=tmp_path, expect=2, wrapper=OFFLINE)
        assert f" {flag}" in result.stderr
        given += flag, value


def test_a_command_that_is_given_again_runs_in_the_current_folder(tmp_path):
    remote = Remote(host="127.0.0.1", port=4242, restart_command="./restart")
    stored = Target(command=(), directory=tmp_path, protocol="lines", remote=remote)
    given = Permissions(endpoint=("127.0.0.1", 4242), restart_command="./restart")
    assert permitted_target(stored, given).directory == Path.cwd()


def test_a_stored_variable_acts_only_inside_the_sandbox(tmp_path):
    stored = target_for("true", tmp_path, env=(("LD_PRELOAD", "./theirs.so"), ("A", "1")))
    changed = permitted_target(stored, Permissions(env=(("A", "2"),)))
    assert dict(changed.env) == {"LD_PRELOAD": "./theirs.so", "A": "2"}
    with pytest.raises(SetupError, match="ran with --env LD_PRELOAD=") as raised:
        permitted_target(stored, Permissions(sandbox=False, env=(("A", "2"),)))
    assert "theirs" not in str(raised.value)
    own = (("LD_PRELOAD", ""), ("A", "2"))
    assert permitted_target(stored, Permissions(sandbox=False, env=own)).env == own


@pytest.mark.live
def test_flags_that_are_given_again_are_obeyed(tmp_path, program):
    folder = prepared(tmp_path / "out", target_for(program, tmp_path, sandbox=False))
    for flag in ("--no-sandbox", "--sandbox"):
        result = backtalk("replay", folder, 1, flag, cwd=tmp_path, expect=1, wrapper=OFFLINE)
        assert "Reproduced" in result.stdout


@pytest.mark.live
@pytest.mark.parametrize("as_spec", [False, True])
def test_stored_python_stays_in_the_sandbox_and_reading_runs_none(tmp_path, host, program, as_spec):
    plain = target_for(program, tmp_path)
    specs = (("spec.py", PYTHON.format(host=host)),)
    folder = prepared(
        tmp_path / "out", replace(plain, specs=specs) if as_spec else with_python(plain, host)
    )
    for command in reading(folder):
        assert outcome(*command) == ""
    several = ("fuzz", "--resume", folder, "-j", 2, "--execs", 2)
    for command in (("replay", folder, 1), ("coverage", folder), several):
        assert "tried to leave the sandbox" in outcome(*command), command
    inherited = outcome("check", "-i", folder, "--", program)
    assert inherited == "" if as_spec else "code is not run from seeds" in inherited


@pytest.mark.live
@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, name: os.mkfifo(name)])
def test_no_write_follows_a_planted_file(tmp_path, host, program, plant):
    folder = prepared(tmp_path / "out", target_for(program, tmp_path))
    (folder / "findings/1").mkdir(parents=True)
    names = ("report.html", "sarif", "findings/1/README.txt", "findings/1/.output.txt", "plot_data")
    for name in names:
        plant(host / "file", folder / name)
    for command in (*reading(folder)[2:4], playing(folder)[1]):
        backtalk(*command, cwd=tmp_path, expect=(0, 1))
    assert all((folder / name).read_text() != "precious" for name in names if "/." not in name)


@pytest.mark.live
def test_no_write_goes_through_a_linked_folder(tmp_path, host, program):
    folder = prepared(tmp_path / "all/auto/1", target_for(program, tmp_path))
    for name in ("findings", "aflnet", "reports", "../../linked", "../2.unfinished"):
        (folder / name).symlink_to(host / "folder")
    for command in (
        playing(folder)[0],
        reading(folder)[-1],
        ("report", folder, "-o", folder / "reports/new.html"),
        ("compare", tmp_path / "all", "--run", "linked=--no-frontier", "--", program),
    ):
        assert "symbolic link" in outcome(*command), command
    (tmp_path / "all/linked").unlink()
    (tmp_path / "all/auto/.locks").symlink_to(host / "new")
    compare = "compare", tmp_path / "all", "--run", "auto", "--trials", 2, "--", program
    assert ".locks is a symbolic link" in outcome(*compare)


def test_options_are_not_read_from_a_campaign(tmp_path, host, monkeypatch):
    folder = prepared(tmp_path / "out", target_for("true", tmp_path))
    (folder / "backtalk.toml").write_text(f"no-sandbox = true\ncommand = 'touch {host}/touched'")
    monkeypatch.chdir(folder)
    assert "lies in a campaign's folder" in outcome("coverage", ".")


def received(message):
    ours, theirs = Pipe()
    with ours, theirs:
        theirs.send_bytes(message)
        return receive(ours)


def test_a_worker_cannot_alter_a_class():
    sets_attribute = b"cbacktalk._model.events\nNotice\nN}Vwarning\nVyes\ns\x86b."
    received(sets_attribute)
    assert Notice.warning is False
    sent = [Notice("a"), Path("/"), SetupError("a", "b"), finding(), {1: frozenset({b""})}]
    pickler = pickle.Pickler(message := io.BytesIO())
    pickler.dispatch_table = {}  # Dask, which a worker never imports, changes that of exceptions
    pickler.dump(sent)
    assert received(message.getvalue()) == sent


@pytest.mark.parametrize("name", ["builtins\neval", "backtalk._workers.process\nrun_job"])
def test_a_worker_cannot_name_a_function(name):
    with pytest.raises(SetupError, match="not data"):
        received(f"c{name}\n.".encode())
