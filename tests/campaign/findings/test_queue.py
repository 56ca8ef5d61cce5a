from dataclasses import replace

import pytest

from backtalk._campaign.findings import queue as triage
from backtalk._campaign.findings.faults import Fault
from backtalk._model.events import Finding
from backtalk._model.worker_messages import FindingAssignment
from backtalk._target.local import LocalServer
from tests.support import PROGRAMS, case, compile_program, in_worker, target_for

pytestmark = pytest.mark.live


def _triage(server, request, times):
    now = [0.0]
    triage.monotonic, triage._SLICE_S = lambda: now[0], 600
    local, events, steps = LocalServer(server), [], case("COUNT", request)

    def emit(finding):
        if not isinstance(finding, Finding):
            return
        events.append(finding)
        now[0] += 10 * bool(finding.attempts)  # as if each piece of work took so long

    findings = triage.FindingQueue(local, local.reference(), [], set(), emit)
    outcome = local.play(steps)
    findings.add(Fault(steps, outcome, [(steps, outcome)], (), 0), 0)
    stages = []
    for time, must_stop in times:
        now[0] = time
        findings.work(lambda must_stop=must_stop: must_stop)
        stages.append((events[-1].reproduced, len(events[-1].case)))
    return stages


def _variant_before_assignment(process):
    server, events = LocalServer(process), []
    findings = triage.FindingQueue(server, server.reference(), [], {"WHO", "PWD"}, events.append)
    findings.share(())
    for steps in (case("OPEN", "WHO"), case("OPEN", "PWD")):
        outcome = server.play(steps)
        provisional = findings.add(Fault(steps, outcome, [(steps, outcome)], (), 0), 0)
    findings.take_assignment(FindingAssignment(provisional.id, replace(provisional, id=1), True))
    findings.finish(None, lambda: False)
    return events[-1]


def test_a_variant_follows_its_finding_to_the_id_that_the_coordinator_gives(tmp_path):
    program = compile_program(tmp_path / "elusive", "-g", "-O0", PROGRAMS / "elusive.c")
    finding = in_worker(target_for(program, tmp_path), _variant_before_assignment)
    assert (finding.id, [each.requests[-1] for each in finding.variants]) == (1, [b"PWD\r\n"])


def test_triage_waits_until_the_campaign_has_earned_its_time(program, tmp_path):
    times = (0, False), (44, False), (46, True), (46, False)
    stages = in_worker(target_for(program, tmp_path), _triage, "CRASH", times)
    assert stages == [(5, 2), (5, 2), (5, 2), (5, 1)]


def test_a_hang_is_confirmed_at_once_and_shrunk_after_ten_minutes(program, tmp_path):
    times = (0, False), (599, False), (601, False)
    stages = in_worker(target_for(program, tmp_path, timeout_s=0.1), _triage, "SPIN", times)
    assert stages == [(3, 2), (3, 2), (3, 1)]
