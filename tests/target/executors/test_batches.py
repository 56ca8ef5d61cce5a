"""Cases that C plays in a batch fare as they do on the plain path."""

import subprocess
from dataclasses import replace
from random import Random

import pytest

from backtalk import _native
from backtalk._model.case import Echo, Message, Reconnect, Send, Transfer
from backtalk._model.errors import SetupError
from backtalk._model.protocol import Dial
from backtalk._protocols.builtin.lines import Lines, LinesDialogue
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.server.proc.idleness import EXACT_IS_FAST
from tests.support import CHECKOUT, case, in_worker, run_as_mutants, target_for

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not EXACT_IS_FAST, reason="this kernel gets no batches"),
]

USUAL = case("COUNT", "LOOP 3", "LOOP 70", "TWICE", "SILENT", "NONSENSE", "ALARM", "ARMED", "PIPE")
USUAL += case("WRITE board abc", "SHOW board", "TIME board", "COUNT\r\nCOUNT", "x" * 9000)
USUAL += (Send(Message.of(b"COU")), Send(Message.of()), Transfer(Message.of(b"unasked")))
RARE = case("QUIT", "EXIT 0", "EXIT 3", "CRASH", "SLEEP 5", "NOISE", "DAEMON", "KNOCK", "x" * 40000)
RARE += case("APPEND board more", "MKDIR new", "REMOVE board", "CHMOD board 600", "DIAL", "PICKY")
RARE += (Send(Message.of(b"LOOP ", Echo(rb"(\d+) counted", b"1"), b"\r\n")), Reconnect())


class DemandingDialogue(LinesDialogue):
    """Asks for a side channel after the reply to DIAL, and sends PICKY only after a reply."""

    verb = ""

    def send(self, message):
        is_early = self.verb == "COUNT" and self.awaits_reply
        if is_early and message.with_defaults().startswith(b"PICKY"):
            raise SetupError("There was no reply.", "")
        self.verb, data = super().send(message)
        return self.verb, data

    def receive(self, data):
        states = super().receive(data)
        self.side_requests += [Dial(1)] * (self.verb == "DIAL")
        return states


class Demanding(Lines):
    def new_dialogue(self):
        return DemandingDialogue()


def mixed_cases():
    rng = Random(1)

    def steps(most):
        return tuple(rng.choices(USUAL, k=rng.randint(0, most)))

    count = case("COUNT")
    cases = [count + steps(3) for _ in range(130)]
    cases += [count + steps(1) + count * n + (step,) + steps(n) for step in RARE for n in (0, 1)]
    rng.shuffle(cases)
    return cases


def _both_ways(server, cases, library):
    if library:
        server._environment.pop("LD_PRELOAD")
        _native.client_library.cache_clear()
        find = _native.installed_file
        _native.installed_file = lambda name: library if "client" in name else find(name)
    server.protocol = Demanding()
    executor = SnapshotExecutor(ForkExecutor(server))
    fast = run_as_mutants(server, executor, cases, 1)
    server.upcoming, executor.is_fast = (), False
    plain = [executor.run(each, 1) for each in cases]
    return fast, plain, executor.ahead.cases_played


def check_against_plain_path(program, folder, shape, library=None):
    (folder / "board").write_text("old")
    cases = mixed_cases()
    fast, plain, played = in_worker(target_for(program, folder, shape), _both_ways, cases, library)
    for steps, one, other in zip(cases, fast, plain, strict=True):
        assert replace(one, features=other.features, has_teardown=True) == other, steps
        features, all_features = (set(memoryview(e.features).cast("I")) for e in (one, other))
        assert features == all_features if one.has_teardown else features <= all_features, steps
    assert played > len(cases) // 4


@pytest.mark.parametrize(
    "shape", [pytest.param("blocking", marks=pytest.mark.both_users), "epoll", "forks", "ipv6"]
)
def test_outcomes_are_those_of_the_plain_path(program, tmp_path, shape):
    check_against_plain_path(program, tmp_path, shape)


def test_the_c_is_clean_under_asan_and_ubsan(program, tmp_path, monkeypatch):
    native, library = CHECKOUT / "native", tmp_path / "client.so"
    flags = "-shared -fPIC -O1 -D_GNU_SOURCE -fsanitize=address,undefined -fno-sanitize-recover=all"
    sources = *native.glob("client/*.c"), native / "map.c"
    includes = f"-I{native}", f"-I{native}/preload"
    subprocess.run(["gcc", *flags.split(), *includes, *sources, "-o", library], check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    monkeypatch.setenv("LD_PRELOAD", runtime)
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    monkeypatch.setenv("PYTHONMALLOC", "malloc")  # so that each buffer has its red zones
    check_against_plain_path(program, tmp_path, "threads", library)
