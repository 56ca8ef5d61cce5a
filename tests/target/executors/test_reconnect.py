"""A server that lives on from case to case."""

import os
import signal
import sys
import time

import pytest

from backtalk._model.outcome import Verdict
from backtalk._target.executors.reconnect import ReconnectExecutor
from tests.support import case, in_worker, run_cases, target_for

pytestmark = pytest.mark.live


@pytest.mark.both_users
def test_memory_lasts_but_files_and_coverage_are_reset(shapes, tmp_path):
    cases = [case("TOTAL", "FIND note", "WRITE note")] * 3
    outcomes = run_cases(target_for(shapes, tmp_path, "prefork", "shared"), "reconnect", cases)
    assert [each.path for each in outcomes] == [["220", f"20{n}", "550", "250"] for n in (1, 2, 3)]
    assert len({each.features for each in outcomes}) == 1


MAPS_A_FILE = """
import mmap, socket, sys
file = open("counter", "w+b", buffering=0)
file.write(b"0")
memory = mmap.mmap(file.fileno(), 1, access=getattr(mmap, sys.argv[1]))
listener = socket.create_server(("127.0.0.1", 7070))
while True:
    with listener.accept()[0] as client:
        while client.recv(100):
            file.seek(0)
            file.write(bytes([memory[0] + 1]))
            client.sendall(b"20%b\\r\\n" % memory[:1])
"""


@pytest.mark.parametrize("access", ["ACCESS_WRITE", "ACCESS_READ"])
def test_a_file_that_is_the_servers_memory_is_not_reset_beneath_it(tmp_path, access):
    target = target_for(sys.executable, tmp_path, "-IS", "-c", MAPS_A_FILE, access, tracing=False)
    outcomes = run_cases(target, "reconnect", [case("COUNT")] * 3)
    assert [each.path for each in outcomes] == [["201"], ["202"], ["203"]]


@pytest.mark.parametrize("request_", ["CRASH", "EXIT", "DEADLOCK", "DATA"])
def test_a_server_that_cannot_go_on_is_restarted(shapes, tmp_path, request_):
    cases = [case("TOTAL"), case("TOTAL", request_), case("TOTAL")]
    outcomes = run_cases(target_for(shapes, tmp_path, "ill"), "reconnect", cases)
    assert [each.path for each in outcomes] == [["220", "201"], ["220", "202"], ["220", "201"]]


def crash_between_cases(server):
    executor = ReconnectExecutor(server)
    executor.run(case("COUNT"))
    os.kill(server.acceptor.process, signal.SIGABRT)
    while server.tasks.scan():
        time.sleep(0.001)
    late = executor.run(case("TOTAL"))
    return late.verdict, late.steps_run, executor.run(case("TOTAL")).path


def test_a_crash_between_cases_is_not_lost(shapes, tmp_path):
    seen = in_worker(target_for(shapes, tmp_path), crash_between_cases)
    assert seen == (Verdict.CRASH, 0, ["220", "201"])
