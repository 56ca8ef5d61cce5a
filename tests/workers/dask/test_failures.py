"""One campaign on two hosts, and what happens when a part of the cluster fails."""

import pytest

from tests.support import wait_until
from tests.support.dask_lab import HASTY, ended, fuzzing_on, interrupted, said, worker_on

pytestmark = pytest.mark.servers

FRAGILE = {"FRAGILE": "1"}


class TwoHosts:
    """Only beta's server has a fault, so the finding is known to have come from there."""

    def __init__(self, lab, **scheduler):
        self.alpha, self.beta = lab.host("alpha"), lab.host("beta")
        self.scheduler = lab.scheduler(**scheduler)
        lab.worker(self.alpha)
        self.dask_on_beta = lab.worker(self.beta, environment=FRAGILE)
        self.campaign = lab.fuzz()
        self.on_alpha = worker_on(self.campaign, self.alpha)
        self.on_beta = worker_on(self.campaign, self.beta)
        self.findings = wait_until(lab.confirmed)

    def servers(self):
        return fuzzing_on(self.alpha) | fuzzing_on(self.beta)


def test_cases_cross_between_hosts_and_a_killed_worker_costs_nothing(lab, python_without_backtalk):
    two = TwoHosts(lab, python=python_without_backtalk)

    def lines_of_descent():
        entries = {entry.id: entry for entry in lab.read("entries")}
        mutants = (entry for entry in entries.values() if entry.parent)
        return [{entries[each.parent].worker, each.worker} for each in mutants]

    wait_until(lambda: {two.on_alpha, two.on_beta} in lines_of_descent())
    assert not fuzzing_on(lab.desk)
    assert lab.desk.run(["ss", "--no-header", "--listening", "--tcp", "--udp"]) == ""
    assert fuzzing_on(two.beta)

    corpus = lab.read("entries")
    two.dask_on_beta.end()
    said(two.campaign, r"The Dask worker beta \(\S+\) has left")
    wait_until(lambda: not fuzzing_on(two.beta))
    lab.wait_for_a_find(two.campaign, two.alpha)

    lab.worker(two.beta)
    lab.wait_for_a_find(two.campaign, two.beta, after=two.on_beta)
    interrupted(two.campaign, 1)
    wait_until(lambda: not two.servers())
    assert lab.confirmed() == two.findings
    assert lab.read("entries")[: len(corpus)] == corpus


def test_a_host_that_is_cut_off_stops_its_server_and_comes_back(lab):
    two = TwoHosts(lab)
    two.beta.cut_off()
    said(two.campaign, rf"Worker {two.on_beta} on beta \(\S+\) does not answer")
    wait_until(lambda: not fuzzing_on(two.beta))
    assert two.dask_on_beta.poll() is None
    lab.wait_for_a_find(two.campaign, two.alpha)
    known = len(lab.read("entries"))

    two.beta.restore()
    lab.wait_for_a_find(two.campaign, two.beta, after=two.on_beta)
    # What it found while it was alone has arrived as well.
    assert two.on_beta in {entry.worker for entry in lab.read("entries")[known:]}
    interrupted(two.campaign, 1)
    wait_until(lambda: not two.servers())
    assert lab.confirmed() == two.findings


def test_a_killed_coordinator_leaves_no_server_and_is_resumed_there_or_here(lab):
    two = TwoHosts(lab)
    lab.wait_for_a_find(two.campaign, two.alpha)
    assert two.servers()
    two.campaign.end()
    corpus = lab.read("entries")
    wait_until(lambda: not two.servers())

    resumed = lab.backtalk("fuzz", "--resume", "out", "--cluster", lab.address, environment=HASTY)
    lab.wait_for_a_find(resumed, two.beta)
    two.scheduler.end()
    assert f"The Dask scheduler at {lab.address} is gone" in ended(resumed, 2)
    wait_until(lambda: not two.servers())

    execs = lab.read("status").execs
    ended(lab.backtalk("fuzz", "--resume", "out", "-j", "1", "--execs", "100"), 1)
    status = lab.read("status")
    assert status.execs - execs > status.fuzzing_execs == 100
    assert lab.confirmed() == two.findings
    assert lab.read("entries")[: len(corpus)] == corpus
