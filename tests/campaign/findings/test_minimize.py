from backtalk._campaign.findings.confirm import Confirmer
from backtalk._campaign.findings.faults import describe
from backtalk._campaign.findings.minimize import Minimizer
from backtalk._target.local import LocalServer
from tests.support import PROGRAMS, case, compile_program, in_worker, target_for


def _minimized(server, steps):
    subject = LocalServer(server)
    finding, *_ = Confirmer(subject, set()).confirm(describe(subject.play(steps), steps), [steps])
    return Minimizer(subject, finding, set(), print).run(600, True, lambda: False)


def test_shrinking_does_not_make_a_reliable_finding_fail_by_chance(tmp_path):
    program = compile_program(tmp_path / "server", PROGRAMS / "borderline.c", compiler="cc")
    overlong = "NAME " + "a" * 50
    target = target_for(program, tmp_path, protocol="lines")
    finding = in_worker(target, _minimized, case("HELP", "NAME a", overlong))
    assert (finding.reproduced, finding.attempts) == (5, 5)
    assert finding.case == case(overlong)
