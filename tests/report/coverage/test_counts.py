"""The counts of tests/programs/counted.c, however its processes end."""

import os
import signal
import subprocess

import pytest

from backtalk._commands.coverage import CasesToMeasure, measure
from backtalk._model.errors import SetupError
from backtalk._model.settings.target import ExecutorKind
from backtalk._report.coverage.counters import Counters
from backtalk._report.coverage.figures import as_lcov
from backtalk._report.coverage.series import TimedCase, count_job, evaluate, in_batches
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.server.process import Start
from backtalk._workers.process import run_job
from tests.support import PROGRAMS, SCRIPTS, case, in_worker, target_for, tree
from tests.support.compilers import build_counted

pytestmark = pytest.mark.live

BUILDS = {
    "gcc": ("gcc", "--coverage"),
    "clang-gcov": ("clang", "--coverage"),
    "clang-source": ("clang", "-fprofile-instr-generate", "-fcoverage-mapping"),
}
KINDS = [
    "gcc",
    pytest.param("clang-gcov", marks=pytest.mark.servers),
    pytest.param("clang-source", marks=pytest.mark.servers),
]
ALWAYS = {"main", "serve"}
# In sign, serve and main: 1 + 5 + 3. Then sign's other one, and three for an unknown request.
BRANCHES = dict.fromkeys(BUILDS, ((9, 18), (10, 18), (13, 18)))
# This tool lists only the branches of blocks that begin a new line.
BRANCHES["clang-gcov"] = (6, 12), (7, 12), (9, 12)
# As Debian 12's compilers cut the program up.
PARTS = {
    "gcc": ((27, 69), (28, 69), (30, 69)),
    "clang-gcov": ((21, 47), (22, 47), (25, 47)),
    "clang-source": ((17, 37), (18, 37), (20, 37)),
}


def measured(folder, *cases, steps=0, notices=None, **settings):
    """The cases were found a second apart."""
    target = target_for("./server", folder, **settings)
    timed = [TimedCase(second, each) for second, each in enumerate(cases)]
    return measure(
        CasesToMeasure(target, timed), steps, ([] if notices is None else notices).append
    )


def reached(coverage):
    return {f.name for file in coverage.files.values() for f in file.functions.values() if f.calls}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def built(kind, tmp_path_factory):
    return build_counted(tmp_path_factory.mktemp(kind), BUILDS[kind])


def test_exact_counts_against_the_whole_program(kind, built):
    coverage = measured(built, case("sign 1"), case("sign -1"), case("other"), steps=2)
    assert reached(coverage) == {*ALWAYS, "sign"}
    assert coverage.parts_name == ("regions" if kind == "clang-source" else "blocks")
    assert set(coverage.files) == {str(built / "counted.c"), str(built / "idle.c")}
    assert [each.totals.functions for each in coverage.series] == [(3, 14)] * 3
    assert coverage.files[str(built / "counted.c")].functions["sign"].calls == 2
    assert tuple(each.totals.branches for each in coverage.series) == BRANCHES[kind]
    assert tuple(each.totals.parts for each in coverage.series) == PARTS[kind]


def test_no_way_of_ending_loses_counts(built):
    endings = ["stay", "quit", "vanish", "become", "suicide", "crash", "murder"]
    arguments = {"suicide": int(signal.SIGKILL)}
    cases = [case("sign 1", f"{name} {arguments.get(name, 0)}") for name in endings]
    notices = []
    coverage = measured(built, *cases, case("jail ", "stay "), notices=notices)
    assert reached(coverage) == {*ALWAYS, *endings, "sign", "victim", "jail"}
    assert [notice.text for notice in notices] == ["1 of 8 cases crashed the server."]


def test_a_plug_in_counts_from_when_it_is_loaded(built):
    coverage = measured(built, case("sign 1"), case("plug 4", "sign 1"), steps=1)
    assert reached(coverage) == {*ALWAYS, "sign", "plug", "twice"}
    assert [each.totals.functions for each in coverage.series] == [(3, 15), (5, 15)]


def test_the_runtime_writes_nothing_even_where_it_could(built):
    before = tree(built)
    assert in_worker(target_for("./server", built), _files_after_exit) == sorted(os.listdir(built))
    assert tree(built) == before


def _files_after_exit(server):
    Counters(server)
    server.start(Start())
    player = LocalPlayer(server)
    player.greet()
    player.play(case("quit 0"))
    player.hang_up()
    return sorted(os.listdir(server.target.directory))


@pytest.mark.servers
def test_lcov_reads_the_same_totals(built, tmp_path):
    coverage = measured(built, case("sign 1"))
    (tmp_path / "all.info").write_text(as_lcov(coverage))
    command = ["genhtml", "--branch-coverage", "-o", "html", "all.info"]
    answer = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not answer.stderr
    for name in ("lines", "functions", "branches"):
        covered, total = getattr(coverage.totals, name)
        assert f"({covered} of {total} {name})" in answer.stdout


def test_forking_and_restarting_give_the_same_counts(tmp_path):
    cases = case("sign 1", "other"), case("jail ", "stay "), case("quit 0")
    forked = measured(build_counted(tmp_path), *cases)
    assert forked.files == measured(tmp_path, *cases, executor=ExecutorKind.RESTART).files


def test_each_case_is_played_with_its_own_random_stream(tmp_path):
    (tmp_path / "coin.c").write_text("""
        #include <sys/random.h>
        void heads(void) {}
        void tails(void) {}
        __attribute__((constructor)) void toss(void)
        {
            char byte = 0;
            getrandom(&byte, 1, 0) == 1 && byte & 1 ? heads() : tails();
        }""")
    sources = "coin.c", PROGRAMS / "counted.c"
    subprocess.run([*BUILDS["gcc"], "-o", "server", *sources], cwd=tmp_path, check=True)

    def sides(keys):
        batches = in_batches([TimedCase(0, case("sign 1"), key) for key in keys], [0])
        counted = run_job(target_for("./server", tmp_path), count_job(batches), [].append)
        return reached(evaluate(counted, batches)) & {"heads", "tails"}

    assert (len(sides([0, 0])), len(sides(range(6)))) == (1, 2)


def test_a_build_for_fuzzing_is_refused(tmp_path):
    with pytest.raises(SetupError, match="server has no coverage counters"):
        measured(build_counted(tmp_path, [SCRIPTS / "backtalk-cc"]), case("sign 1"))


@pytest.mark.servers
def test_counters_without_a_mapping_are_refused(tmp_path):
    with pytest.raises(SetupError, match="no map from them to its source"):
        measured(build_counted(tmp_path, BUILDS["clang-source"][:2]), case("sign 1"))


def test_notes_that_are_newer_or_missing_are_refused(tmp_path):
    subprocess.run([*BUILDS["gcc"], "-c", "idle.c"], cwd=build_counted(tmp_path), check=True)
    with pytest.raises(SetupError, match=r"idle\.gcno is from another build"):
        measured(tmp_path, case("sign 1"))
    (tmp_path / "idle.gcno").unlink()
    with pytest.raises(SetupError, match=r"Cannot read .*idle\.gcno"):
        measured(tmp_path, case("sign 1"))


def test_a_missing_or_mismatched_gcov_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GCOV", str(tool := build_counted(tmp_path) / "old-gcov"))
    with pytest.raises(SetupError, match=r"There is no .*old-gcov"):
        measured(tmp_path, case("sign 1"))
    tool.write_text("#!/bin/sh\necho 'gcov (Debian 8.3.0-6) 8.3.0'\n")
    tool.chmod(0o755)
    with pytest.raises(SetupError, match=r"needs gcov \d+, and .*old-gcov is 8\."):
        measured(tmp_path, case("sign 1"))
