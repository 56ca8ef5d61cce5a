"""Faked ids, and the record of what the sandbox refused."""

import pytest

from backtalk._model.errors import SetupError
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.server.process import Start
from backtalk._target.server.shared_memory import Refusals
from tests.support import PROGRAMS, case, compile_program, in_worker, replies, run_cases, target_for

pytestmark = [pytest.mark.live, pytest.mark.both_users]

# Each is a conversation: requests, and the answers that a real root gets.
SESSIONS = {
    "for good": [
        ("ids", "0/0/0 0/0/0 0"),
        ("setgroups 5 6", "ok"),
        ("setgid 20", "ok"),
        ("setuid 10", "ok"),
        ("ids", "10/10/10 20/20/20 5 6"),
        ("exec", "10/10/10 20/20/20 5 6"),
        *((each, "EPERM") for each in ("setuid 0", "seteuid 0", "setgid 0", "setgroups 0 0")),
        *((each, "EPERM") for each in ("setresuid 0 0 0", "capset 7", "chown .")),
    ],
    "for a while": [
        ("initgroups 9", "ok"),
        ("seteuid 10", "ok"),
        ("ids", "0/10/0 0/0/0 9"),
        ("exec", "0/10/10 0/0/0 9"),
        ("seteuid 11", "EPERM"),
        ("seteuid 0", "ok"),
        ("setreuid 12 13", "ok"),
        ("ids", "12/13/13 0/0/0 9"),
        ("setreuid 13 12", "ok"),
        ("setreuid -1 0", "EPERM"),
    ],
    "keeping a capability": [
        ("keepcaps", "ok"),
        ("setuid 10", "ok"),
        ("setgid 20", "EPERM"),
        ("capset 6", "ok"),
        ("setgid 20", "ok"),
        ("capset 7", "EPERM"),
        ("setuid 0", "EPERM"),
    ],
    "files": [
        ("open mine", "ok"),
        ("owner mine", "0"),
        ("chown mine", "ok"),
        ("chown missing", "ENOENT"),
        ("setuid 77", "ok"),
        ("owner mine", "77"),
    ],
}


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    return compile_program(folder / "identity", PROGRAMS / "identity.c", compiler="cc")


@pytest.mark.parametrize("executor", ["restart", "fork", "snapshot"])
def test_faked_ids_follow_the_kernels_rules(identity, tmp_path, executor):
    cases = [case(*(request for request, _ in session)) for session in SESSIONS.values()]
    outcomes = run_cases(target_for(identity, tmp_path, fake_ids=True), executor, cases, prefix=2)
    for session, outcome in zip(SESSIONS.values(), outcomes, strict=True):
        assert replies(outcome) == [f"200 {answer}" for _, answer in session]


def _run(server, requests, start):
    try:
        answers = replies(RestartExecutor(server, start).run(requests))
    except SetupError:
        answers = None
    return answers, server.memory.refusals()


def test_ids_stay_faked_when_a_finding_is_confirmed(identity, tmp_path):
    target = target_for(identity, tmp_path, "setuid", "10", fake_ids=True)
    result = in_worker(target, _run, case("ids"), Start(untouched=True))
    assert result == (["200 10/10/10 0/0/0 0"], Refusals())


@pytest.mark.parametrize(
    ("arguments", "refusals"),
    [
        (("setuid", "10"), Refusals(uids=(10,))),
        (("setuid", "0"), Refusals(uids=(0,))),
        (("setgid", "20"), Refusals(gids=(20,))),
        (("fopen", "/usr/log"), Refusals(paths=("/usr/log",))),
    ],
)
def test_why_a_server_gave_up_without_a_word_is_recorded(identity, tmp_path, arguments, refusals):
    target = target_for(identity, tmp_path, *arguments)
    assert in_worker(target, _run, case(), Start()) == (None, refusals)


def test_the_first_refused_writes_are_recorded_by_their_whole_paths(identity, tmp_path):
    requests = case(
        *("open writable", "open /no/such/folder", "open /usr/a", "open /usr/a", "openat b"),
        "open /proc/self/oom_score_adj",
        *("chdir /usr/share", "mkdir ../c", "bind d", "unlink ./e"),
        *("chroot /usr", "rename /f", "fopen share/g", "open h", "open one-too-many"),
    )
    answers, refusals = in_worker(target_for(identity, tmp_path), _run, requests, Start())
    assert answers[-1] == "200 EROFS"
    names = ("a", "b", "c", "share/d", "share/e", "f", "share/g", "h")
    assert refusals == Refusals(paths=tuple(f"/usr/{name}" for name in names))


def test_a_server_may_bind_low_ports(identity, tmp_path):
    requests = case(*(f"udp {port}" for port in (53, 67, 69, 123, 161)))
    (outcome,) = run_cases(target_for(identity, tmp_path), "restart", [requests])
    assert replies(outcome) == ["200 ok"] * 5
