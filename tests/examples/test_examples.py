"""The servers of examples/, as Debian ships them and as their recipes build them."""

import subprocess

import pytest

from backtalk._campaign.calibrate import calibrate
from backtalk._model.events import Entry
from backtalk._model.outcome import Verdict
from backtalk._store.reader import CampaignReader
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.reconnect import ReconnectExecutor
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.executors.validate import behaviour
from backtalk._target.local import LocalServer
from testbed.examples import CHECKOUT, Example
from tests.support import backtalk, in_worker, tree

pytestmark = [pytest.mark.servers, pytest.mark.ordinary_user]

# For each server: what one of its seeds gets once it is let in, and the executor that it earns.
EXPECTED = {
    "dcmtk": ("A-ASSOCIATE-AC, C-STORE-RSP success", "snapshot"),
    "dnsmasq": ("QUERY NOERROR, QUERY NOERROR, QUERY NOERROR", "snapshot"),
    "exim": ("235, 250, 250, 354, 250", "snapshot"),
    "gnutls": ("KeyUpdate, data", "snapshot"),
    "gstreamer": ("200, 200, 200, 200, 200", "fork"),
    "kamailio": ("200, 200, 407, 200", "snapshot"),
    "libwebsockets": ("PONG, CLOSE 1000", "snapshot"),
    "lighttpd": ("401, 200", "snapshot"),
    "mosquitto": ("CONNACK 0, SUBACK 1, PUBLISH QoS 1", "snapshot"),
    "nginx": ("SETTINGS ACK, 201", "snapshot"),
    "openssh": ("FXP_STATUS ok, FXP_HANDLE", "fork"),
    "openssl": ("KeyUpdate, data", "snapshot"),
    "proftpd": ("331, 230, 200, 200, 150, 226", "snapshot"),
    "pure-ftpd": ("331, 230, 200, 200, 150, 226", "fork"),
    "redis": ("+OK, +OK, integer", "snapshot"),
    "vsftpd": ("331, 230, 200, 200, 150, 226", "snapshot"),
}
# Its first round is after the release of the association, where it answers nothing.
BUDGETS = {"dcmtk": 400}
LADDER = {
    "restart": RestartExecutor,
    "reconnect": ReconnectExecutor,
    "fork": ForkExecutor,
    "snapshot": lambda server: SnapshotExecutor(ForkExecutor(server)),
}
EXAMPLES = [pytest.param(Example(name, stock=True), id=f"{name}-stock") for name in EXPECTED] + [
    pytest.param(Example(name), id=name, marks=pytest.mark.instrumented)
    for name in EXPECTED
    if Example(name).is_instrumented
]


def play_seeds(server, seeds, kind):
    """Each one's outcome on restart, and how it behaves on `kind` after each of its prefixes."""
    calibrate(LocalServer(server), [Entry(1, seed) for seed in seeds], lambda notice: None)
    fresh = list(map(RestartExecutor(server).run, seeds))
    executor = LADDER[kind](server)
    return fresh, [{behaviour(executor.run(seed, n)) for n in range(len(seed))} for seed in seeds]


@pytest.mark.parametrize("example", EXAMPLES)
def test_it_is_fuzzed_past_its_login_on_an_executor_that_agrees_with_restart(example, tmp_path):
    if not example.installation.exists():
        pytest.skip(f"run `examples/run {example.name} --prepare` first")
    logged_in, slowest_executor = EXPECTED[example.name]
    folder, output = example.set_up(tmp_path / "server"), tmp_path / "out"
    before, budget = (
        tree(folder),
        1000 if example.is_instrumented else BUDGETS.get(example.name, 100),
    )

    # A finding is the server's affair, and no failure of this test.
    backtalk("fuzz", "-o", output, "--execs", budget, "--seed", 1, cwd=folder, expect=(0, 1))
    with CampaignReader(output) as store:
        status, target, notices = store.status(), store.settings().target, store.notices()
        seeds = [entry.case for entry in store.entries() if entry.parent is None]
    assert status.fuzzing_execs == budget
    assert status.corpus > len(seeds)
    assert status.edges > (500 if example.is_instrumented else 0), notices
    assert [*LADDER].index(status.executor) >= [*LADDER].index(slowest_executor), notices
    assert tree(folder) == before

    fresh, chosen = in_worker(target, play_seeds, seeds, status.executor)
    assert {outcome.verdict for outcome in fresh} == {Verdict.OK}
    paths = [", ".join(outcome.path) for outcome in fresh]
    assert any(logged_in in path for path in paths), paths
    assert chosen == [{behaviour(outcome)} for outcome in fresh]


def test_an_unknown_name_is_answered_with_the_known_ones():
    result = subprocess.run([CHECKOUT / "examples/run", "apache"], capture_output=True, text=True)
    assert result.returncode == 2
    assert all(name in result.stderr for name in EXPECTED)
