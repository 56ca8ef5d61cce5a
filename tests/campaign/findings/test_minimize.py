import itertools
from dataclasses import replace

import pytest

from backtalk._campaign.findings import minimize
from backtalk._campaign.findings.confirm import Confirmer
from backtalk._campaign.findings.faults import describe
from backtalk._campaign.findings.minimize import Minimizer
from backtalk._target.local import LocalServer
from tests.support import PROGRAMS, case, compile_program, in_worker, target_for

pytestmark = pytest.mark.live


def _minimized(server, steps):
    local = LocalServer(server)
    finding, *_ = Confirmer(local, set()).confirm(describe(local.play(steps), steps), [steps])
    return Minimizer(local, finding, set(), print).run(600, True, lambda: False)


def _in_slices(process, steps):
    """With a clock that takes a second at each reading, so that a slice has time for few trials."""
    minimize.monotonic = itertools.count().__next__
    server, notices = LocalServer(process), []
    finding = replace(describe(server.play(steps), steps), id=7, reproduced=5, attempts=5)
    minimizer, slices = Minimizer(server, finding, set(), notices.append), 1
    while not (done := minimizer.run(4, False, lambda: False)):
        slices += 1
    out_of_time = Minimizer(server, finding, set(), notices.append).run(0, True, lambda: False)
    return slices, done, notices, out_of_time


def test_shrinking_goes_on_where_it_stopped_and_the_last_slice_settles(program, tmp_path):
    steps = case("COUNT", "ID", "COUNT", "CRASH", "ID")
    slices, done, notices, out_of_time = in_worker(target_for(program, tmp_path), _in_slices, steps)
    assert slices > 1
    assert done.case == case("CRASH")
    assert notices[0].name == "shrinking finding 7"
    assert notices[0].detail.startswith("4 steps and ")
    assert out_of_time.case == steps[:4]
    assert out_of_time.reproducer.source


def test_shrinking_does_not_make_a_reliable_finding_fail_by_chance(tmp_path):
    program = compile_program(tmp_path / "server", PROGRAMS / "borderline.c", compiler="cc")
    overlong = "NAME " + "a" * 50
    target = target_for(program, tmp_path, protocol="lines")
    finding = in_worker(target, _minimized, case("HELP", "NAME a", overlong))
    assert (finding.reproduced, finding.attempts) == (5, 5)
    assert finding.case == case(overlong)


class _Forks:
    """Stands in for a fork, on which a fault may need other steps than on a fresh server."""

    forks_server = True

    def __init__(self, server, change):
        self._fresh, self._change, self.runs = server.reference(), change, 0

    def run(self, steps, prefix=0):
        self.runs += 1
        return self._fresh.run(self._change(steps))

    def stop(self):
        self._fresh.stop()


def _on_forks(process, steps):
    server, results = LocalServer(process), []
    finding = replace(describe(server.play(steps), steps), reproduced=5, attempts=5)
    for change in (tuple, lambda _: case("CRASH"), lambda _: case("ID")):
        forks = _Forks(server, change)
        done = Minimizer(server, finding, set(), print, forks).run(600, True, lambda: False)
        results.append((done.case, done.reproduced, forks.runs > 0))
    return results


def test_a_crash_is_shrunk_on_forks_but_fresh_servers_have_the_last_word(program, tmp_path):
    results = in_worker(target_for(program, tmp_path), _on_forks, case("ID", "CRASH"))
    assert results == [(case("CRASH"), 5, True)] * 3
