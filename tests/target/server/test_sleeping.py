"""Sleeps that belong to no request: while a server loads, polls, or keeps house."""

import pytest

from backtalk._model.outcome import Ending
from backtalk._target.executors.reconnect import ReconnectExecutor
from backtalk._target.server.process import Start
from testbed.examples import STOCK
from tests.support import case, in_worker, run_cases, target_for

pytestmark = pytest.mark.live


def test_a_server_that_loads_after_it_listens_is_waited_for(shapes, tmp_path):
    (outcome,) = run_cases(target_for(shapes, tmp_path, "loads"), "snapshot", [case("TOTAL")])
    assert outcome.path == ["220", "201"]


def start(server):
    server.start(Start())
    return server.acceptor is None, server._loads_late


def test_a_server_that_sleeps_between_polls_is_not_taken_to_be_loading(shapes, tmp_path):
    assert in_worker(target_for(shapes, tmp_path, "naps"), start) == (True, False)


def meet_the_loop_twice(server, requests):
    executor, explain, runs = ReconnectExecutor(server), server.housekeeping.explains_sleep, []

    def note_and_explain(has_waited, client_has_left):
        timeouts.append(has_waited and not client_has_left)
        return explain(has_waited, client_has_left)

    server.housekeeping.explains_sleep = note_and_explain
    for _ in range(2):
        timeouts = []
        runs.append((executor.run(case(*requests)).ending, any(timeouts)))
        executor.stop()
    return runs


def test_a_background_loop_that_a_request_starts_is_waited_for_only_once(shapes, tmp_path):
    target = target_for(shapes, tmp_path, "sweeps", "ill", timeout_s=0.5)
    runs = in_worker(target, meet_the_loop_twice, ["SWEEP", "SILENT"])
    assert runs == [(Ending.SILENT, True), (Ending.SILENT, False)]


@pytest.mark.servers
def test_memcached_is_not_asleep_while_its_logger_polls(tmp_path):
    if not (memcached := STOCK / "usr/bin/memcached").exists():
        pytest.skip("run testbed/prepare.sh first")
    target = target_for(memcached, tmp_path, "-l", "127.0.0.1", protocol="raw", timeout_s=0.5)
    runs = in_worker(target, meet_the_loop_twice, ["watch", "version"])
    assert runs == [(Ending.SILENT, True), (Ending.SILENT, False)]
