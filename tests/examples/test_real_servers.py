"""Debian's servers, unpatched. `make test-servers` prepares them."""

import re
import subprocess
from collections import defaultdict
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from backtalk._model.case import Message, Transfer
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.target import Target
from backtalk._search.mutate.default import CaseMutator
from testbed import servers
from tests.support import (
    EXECUTORS,
    PROTOCOLS,
    backtalk,
    backtalk_json,
    case,
    replies,
    run_cases,
    tree,
)

pytestmark = [pytest.mark.servers, pytest.mark.ordinary_user]

FTP_SERVERS = {
    "instrumented proftpd": servers.proftpd,
    "stock proftpd": partial(servers.proftpd, program=servers.STOCK_PROFTPD),
    "stock vsftpd": servers.vsftpd,
}


@pytest.fixture(autouse=True)
def prepared():
    if not servers.INSTRUMENTED_PROFTPD.exists():
        pytest.skip("run testbed/prepare.sh first")


@pytest.fixture(params=FTP_SERVERS)
def ftp(request, tmp_path):
    (tmp_path / "server").mkdir()
    return FTP_SERVERS[request.param](tmp_path / "server")


def target_of(subject):
    return Target(
        command=subject.command,
        directory=subject.folder,
        protocol=subject.protocol,
        uid=subject.uid,
    )


def login(subject):
    return PROTOCOLS["ftp"].split((subject.folder / "seeds/browse.raw").read_bytes())[:2]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_transfers_complete_over_every_kind_of_data_connection(ftp, executor):
    openers = ["PORT 127,0,0,1,160,1", "EPRT |1|127.0.0.1|40962|", "PASV", "EPSV"]
    upload = (Transfer(Message.of(b"x" * 20_000)),)
    cases = [
        login(ftp)
        + case("SIZE new", "TYPE I", opener, "STOR new")
        + upload
        + case("SIZE new", opener, "LIST", opener, "RETR hello.txt")
        for opener in openers
    ]
    for outcome in run_cases(target_of(ftp), executor, cases, prefix=5):
        path = " ".join(outcome.path)
        assert re.fullmatch(r"220 331 230 550 200 (2..) 150 226 213( \1 150 226){2}", path), path
        assert "213 20000" in replies(outcome)


def test_a_campaign_runs_on_snapshots_and_leaves_the_files_alone(ftp, tmp_path):
    before, folder = tree(ftp.folder), tmp_path / "out"
    options = ("-o", folder, "--execs", 1500, "--seed", 1)
    backtalk("fuzz", *options, *ftp.arguments, cwd=ftp.folder, expect=(0, 1))
    status = backtalk_json("status", folder)
    assert (status["executor"], status["fuzzing_execs"]) == ("snapshot", 1500)
    assert status["states"] > 15
    assert tree(ftp.folder) == before
    is_stock = ftp.command[0] != str(servers.INSTRUMENTED_PROFTPD)
    assert status["edges"] > (1000 if is_stock else 2500)
    assert ("traps" in [each["source"] for each in status["coverage"]]) == is_stock


@pytest.mark.parametrize("flags", [(), ("-X",)])
def test_proftpd_agrees_with_restart_on_every_rung(tmp_path, flags):
    arguments = servers.proftpd(tmp_path).arguments
    for executor in ("fork", "snapshot"):
        shown = backtalk("check", "--executor", executor, *arguments, *flags, cwd=tmp_path).stdout
        assert "states: 220 331 230 215 257 200 150 226 257 221" in shown
        assert "warning" not in shown


def test_the_built_in_ftp_seeds_are_accepted(tmp_path):
    shown = backtalk("check", "-p", "ftp", "--", *servers.vsftpd(tmp_path).command, cwd=tmp_path)
    paths = re.findall(r"states: (.*)", shown.stdout)
    assert len(paths) == 3
    assert max(" ".join(paths).split()) < "400"


def test_rtsp_reaches_play_with_the_servers_own_session(tmp_path):
    has_bindings = subprocess.run(["/usr/bin/python3", "-c", "import gi"]).returncode == 0
    if not has_bindings:
        pytest.skip("GStreamer's Python bindings are not installed")
    subject = servers.gstreamer(tmp_path)
    seed = PROTOCOLS["rtsp"].split((tmp_path / "seeds/play.raw").read_bytes())
    (outcome,) = run_cases(target_of(subject), "restart", [seed])
    assert outcome.path == ["200"] * 5
    assert b"Session: 00000000" not in outcome.exchanges[-1].sent

    options = ("-o", "out", "--execs", 150, "--seed", 1)
    backtalk("fuzz", *options, "-p", "rtsp", "--", *subject.command, cwd=tmp_path, expect=(0, 1))
    assert backtalk_json("status", tmp_path / "out")["states"] > 2


def test_mutated_rtsp_cases_reach_a_session_with_a_random_id(tmp_path):
    subject, rtsp, rng = servers.gstreamer(tmp_path), PROTOCOLS["rtsp"], Random(1)
    seed = Seed(1, rtsp.split((tmp_path / "seeds/play.raw").read_bytes()), (), False)
    mutator = CaseMutator(rtsp, ())
    mutator.add(seed)
    mutants = [mutator.mutate(Choice(seed, 3), rng) for _ in range(100)]
    mutants = [each for each in mutants if each != seed.case[: len(each)]]
    sessions = defaultdict(set)
    for outcome in run_cases(replace(target_of(subject), fix_randomness=False), "fork", mutants):
        for exchange in outcome.exchanges:
            if exchange.states == ("200",):
                sessions[exchange.label].update(re.findall(rb"Session: (\S+)", exchange.sent))
    assert min(len(sessions["PLAY"]), len(sessions["TEARDOWN"])) > 3
