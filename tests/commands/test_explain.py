import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from backtalk._model.events import Answered, Entry, Progress, Status
from backtalk._model.settings.target import Remote, Target
from backtalk._report.coverage.explain import binary
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from tests.support import PROGRAMS, case, compile_program, write_seeds
from tests.support.compilers import needs
from tests.support.in_process import backtalk
from tests.support.stored_campaigns import Page

PASSWORD = "hunter2-of-the-seed"
SEEDS = (
    ["EXPORT a", "SUDO one", "MODE quiet", "COUNT", "PICK a", "PICK b", "PICK c"],
    ["MODE loud", "SUDO two", f"PASS {PASSWORD}"],
    ["SUDO three"],
)
REMOTE = Target(
    command=(), directory=Path("/"), protocol="ftp", remote=Remote(host="127.0.0.1", port=9)
)


def line_of(mark, name="blocked.c"):
    lines = (PROGRAMS / name).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if f"* {mark}" in line or f"# {mark}" in line)


def store(folder, target, played, status=None):
    """A campaign of these seeds. Each is its requests, and perhaps the states of their replies."""
    entries = [Entry(id, case(*each), name=str(id)) for id, each in enumerate(played, 1)]
    replies = {
        id: Answered((("220",), *((state,) for state in each.values())), False)
        for id, each in enumerate(played, 1)
        if isinstance(each, dict)
    }
    with CampaignWriter.create(folder / "out", Settings(target, (), 1), entries) as writer:
        writer.record(Progress(status or Status(), replies=replies))


def explained(folder, *command, options=()):
    if command:
        store(folder, Target(command=command, directory=folder, protocol="lines"), SEEDS)
    return json.loads(backtalk("explain", "out", "--json", *options, cwd=folder).stdout)


def built(folder, compiler, *flags):
    """`backtalk-` goes before a compiler that backtalk-cc is to wrap."""
    needs(real := compiler.removeprefix("backtalk-"))
    wrapper = "backtalk-cc" if real != compiler else compiler
    environment = {"BACKTALK_CC": real, "AFL_QUIET": "1"}
    source = PROGRAMS / "blocked.c"
    compile_program(folder / "server", source, *flags, compiler=wrapper, environment=environment)
    return "./server"


@pytest.mark.live
def test_a_campaign_is_told_of_its_setting_and_its_hash(tmp_path):
    options = *write_seeds(tmp_path, *SEEDS), "--execs", 1500, "--seed", 1, "-o", "out"
    backtalk("fuzz", *options, "--", built(tmp_path, "backtalk-cc"), cwd=tmp_path)
    shown = backtalk("explain", "out", "--top", 5, cwd=tmp_path).stdout
    for part in (
        f"answer (blocked.c:{line_of('configured')})\n    source  if (allow_export)",
        f"answer (blocked.c:{line_of('hashed')})\n    source  if (hash(argument) == 0x7c9f3a51)",
        "needs   hash() == 0x7c9f3a51",
        "changed: allow_export in answer",
        "A hash or a checksum may guard",
    ):
        assert part in shown


@pytest.mark.live
@pytest.mark.parametrize(
    "build",
    [
        "cc -g -O0",
        "cc -g -O2 -gdwarf-4 -no-pie -fno-pie",
        "backtalk-cc -O2",
        *(
            pytest.param(each, marks=pytest.mark.servers)
            for each in (
                "backtalk-clang -O2",
                "backtalk-clang -fsanitize=address",
                "backtalk-gcc -fsanitize=address",
                "afl-clang-fast -g",
            )
        ),
    ],
)
def test_each_build_gives_the_lines_their_values_and_their_nearest_requests(tmp_path, build):
    result = explained(tmp_path, built(tmp_path, *build.split()))
    setting, hashed, token = result["blockers"][:3]
    assert [
        (each["line"], each["cause"], each["functions"]) for each in (setting, hashed, token)
    ] == [
        (line_of("configured"), "setting", ["export_all"]),
        (line_of("hashed"), "computed", ["administer"]),
        (line_of("token"), "token", ["debug"]),
    ]
    assert (setting["needs"], setting["saw"]) == ("allow_export != 0", "only 0, in 1 case")
    assert "0xba2719ef" in hashed["saw"]  # FNV-1a of "one"
    assert token["token"] == '"<b>verbose"'
    nearest = [each["nearest_case"]["request"] for each in (setting, hashed)]
    assert nearest == ["EXPORT a", "SUDO three"]
    [switch] = [each for each in result["blockers"] if each["cause"] == "switch"]
    assert (switch["line"], switch["first_unreached"]["line"]) in [
        (line_of("chosen"), line_of("chosen") + missed) for missed in (4, 5)
    ]
    assert [(each["function"], each["name"]) for each in result["handlers"]] == [
        ("rotate", "ROTATE")
    ]
    functions = result["coverage"]["functions"]
    assert functions["total"] - functions["covered"] == 4
    assert {Path(each["path"]).name for each in result["files"]} == {"blocked.c", "serving.h"}


@pytest.mark.live
def test_passwords_and_the_servers_own_keys_are_masked(tmp_path):
    masked = json.dumps(explained(tmp_path, built(tmp_path, "cc", "-g")))
    backtalk("report", "out", cwd=tmp_path)
    plain = json.dumps(explained(tmp_path, options=["--show-secrets"]))
    for secret in (PASSWORD, "key1zq"):
        assert secret in plain
        assert secret not in masked + (tmp_path / "out/report.html").read_text()


@pytest.mark.live
def test_a_stripped_program_is_explained_in_blocks(tmp_path):
    result = explained(tmp_path, built(tmp_path, "cc", "-s"))
    first = result["blockers"][0]
    assert (first["module"], first["line"], first["unit"]) == ("server", 0, "block")
    assert (first["needs"], first["strings"]) == ("a global != 0", '"Exporting all."')
    assert f" 1. server+{first['offset']:#x}\n" in backtalk("explain", "out", cwd=tmp_path).stdout
    assert "build with -g" in result["limit"]


@pytest.mark.live
def test_a_python_server_is_explained(tmp_path):
    shutil.copy(PROGRAMS / "blocked.py", tmp_path)
    result = explained(tmp_path, sys.executable, "blocked.py")
    blockers = result["blockers"]
    assert [each["function"] for each in result["handlers"]] == ["do_rotate"]
    assert [(each["line"], each["unreached"], each["functions"]) for each in blockers] == [
        (line_of("configured", "blocked.py"), 5, ["export_all"]),
        (line_of("hashed", "blocked.py"), 2, []),
    ]
    assert blockers[0]["nearest_case"]["request"] == "EXPORT a"


@pytest.mark.live
def test_a_program_that_cannot_be_traced_is_told_so(tmp_path):
    result = explained(tmp_path, built(tmp_path, "cc", "-static"))
    assert (result["blockers"], result["coverage"]) == ([], {})
    assert "dynamically linked" in result["limit"]


@pytest.mark.parametrize(
    ("played", "status", "kind", "part"),
    [
        ([{"USER a": "331", "PASS b": "530", "PWD": "530"}], None, "login", "PASS gets 530"),
        (
            [{"USER a": "331", "PASS b": "230", "MKD a": "550", "PWD": "500"}, {"PWD": "257"}],
            None,
            "refused",
            "accepted: MKD (mostly 550). ",
        ),
        ([{"PWD": "257"}], Status(states=90, edges=200), "states", "90 states for only 200"),
    ],
)
def test_a_remote_campaign_gets_advice_from_its_replies(tmp_path, played, status, kind, part):
    store(tmp_path, REMOTE, played, status)
    result = explained(tmp_path)
    [advice] = result["advice"]
    assert (advice["kind"], part in advice["text"]) == (kind, True)
    assert "only connects" in result["limit"]


def test_a_command_from_a_folder_does_not_run_outside_the_sandbox(tmp_path):
    store(tmp_path, replace(REMOTE, remote=None, command=("touch", "x"), sandbox=False), SEEDS)
    assert "never taken from a folder" in backtalk("explain", "out", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [(["nowhere"], "There is no campaign"), (["out", "--source-root", "no"], "no folder no")],
)
def test_bad_input(tmp_path, arguments, problem):
    store(tmp_path, REMOTE, SEEDS)
    assert problem in backtalk("explain", *arguments, cwd=tmp_path, expect=2).stderr


@pytest.mark.live
def test_the_report_marks_the_source_until_that_changes(tmp_path):
    for name in ("blocked.c", "serving.h"):
        shutil.copy(PROGRAMS / name, tmp_path)
    compile_program(tmp_path / "server", tmp_path / "blocked.c", "-g", compiler="cc")
    explained(tmp_path, "./server")
    page, line = Page(tmp_path / "out"), line_of("configured")
    for part in (
        f"1. answer (blocked.c:{line})",
        f"lines from line {line + 1}, with export_all",
        f"{line} + if (allow_export) /* configured */ {line + 1} - export_all(argument, reply);",
        'needs x == "<b>verbose"',
        "< 220 ready > EXPORT a",
        "file missing total reached blocked.c",
    ):
        assert part in page.text
    links = {each[1:] for each in page.values("href") if each.startswith("#")}
    assert f"f0-{line}" in links <= set(page.values("id"))
    (tmp_path / "blocked.c").write_text("edited\n" * 100)
    text = Page(tmp_path / "out").text
    assert "The source of 1 file is not shown" in text
    assert "edited" not in text


def test_a_stripped_program_has_the_lines_of_its_installed_debug_file(tmp_path, monkeypatch):
    built(tmp_path, "cc", "-g", "-Wl,--build-id=0xab0123456789cdef")
    (tmp_path / "ab").mkdir()
    for options in ("--only-keep-debug server ab/0123456789cdef.debug", "--strip-all server"):
        subprocess.run(["objcopy", *options.split()], cwd=tmp_path, check=True)
    program = tmp_path / "server"
    assert not binary.Binary(program, program.read_bytes()).rows()
    monkeypatch.setattr(binary, "_DEBUG_FILES", tmp_path)
    read = binary.Binary(program, program.read_bytes())
    assert (str(PROGRAMS / "blocked.c"), line_of("hashed")) in {row[1:] for row in read.rows()}
    assert "export_all" in read.function_names.values()
