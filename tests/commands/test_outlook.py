import pytest

from backtalk._commands.outlook import Outlook
from backtalk._model.events import CALIBRATING, Entry, Phase, Progress, Status
from backtalk._model.settings.target import Limits
from backtalk._model.worker_messages import KeptCase
from backtalk._search.feedback.growth import Growth
from tests.support import case, write_seeds
from tests.support.coordinator import Team, features
from tests.support.in_process import backtalk, backtalk_json

FUZZING = Status(phase="fuzzing")


@pytest.mark.parametrize(
    ("limits", "left_s"),
    [
        (Limits(), None),
        (Limits(seconds=60), 40),
        (Limits(seconds=60, quiet_s=12), 7),
        (Limits(seconds=60, execs=3000), 10),
        (Limits(seconds=15), 0),
    ],
)
def test_the_nearest_limit_gives_the_time_left(limits, left_s):
    outlook = Outlook(Growth(), limits)
    assert outlook.completed(Progress(Status(elapsed_s=90, phase="loading"))).left_s is None
    outlook.completed(Progress(Status(elapsed_s=100, last_edge_s=30, phase="fuzzing")))
    later = Status(elapsed_s=120, last_edge_s=115, fuzzing_execs=2000, phase="fuzzing")
    assert outlook.completed(Progress(later)).left_s == left_s


def test_only_a_new_edge_of_any_worker_puts_off_a_quiet_end():
    team = Team(Limits(quiet_s=10))
    one, other = team.join(2)
    one.send(Progress(FUZZING), KeptCase(Entry(3, case("A"), 1), b"", features(1), frozenset()))
    other.send(Progress(FUZZING))
    team.now = 8
    other.send(KeptCase(Entry(3, case("B"), 1), b"", features(2), frozenset()))
    team.now = 17
    one.send(KeptCase(Entry(4, case("C"), 1), b"", features(2), frozenset({("a", "b")})))
    assert (team.status().last_edge_s, team.status().last_find_s) == (8, 17)
    assert not team.coordinator.is_over
    team.now = 18
    assert team.coordinator.is_over


def test_a_phase_is_shown_until_every_worker_is_fuzzing_again():
    team = Team()
    one, other = team.join(2)
    one.send(Phase(CALIBRATING), Progress(FUZZING), Phase("shrinking finding 1"))
    other.send(Phase(CALIBRATING), Phase("confirming finding 2"))
    one.send(Phase())
    other.leave()
    names = [CALIBRATING, "shrinking finding 1", "shrinking finding 1", "confirming finding 2", ""]
    assert [each.name for each in team.emitted(Phase)] == names


@pytest.mark.live
def test_a_run_ends_by_itself_once_it_is_quiet(program, tmp_path):
    arguments = (*write_seeds(tmp_path, ["COUNT"]), "--ignore", "*", "--until-quiet", "300ms")
    backtalk("fuzz", *arguments, "--", program, cwd=tmp_path, expect=(0, 2))
    status = backtalk_json("status", tmp_path / "backtalk-out")
    assert status["elapsed_s"] - status["last_edge_s"] >= 0.3
