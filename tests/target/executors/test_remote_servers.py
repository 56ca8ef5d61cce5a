"""The client of --connect against real servers. One sandbox holds both."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from backtalk._campaign.calibrate import calibrate
from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.events import Finding, Notice, Progress
from backtalk._model.settings.target import Limits, Remote
from backtalk._store.reader import CampaignReader
from backtalk._target.executors.remote import RemoteEndpoint
from backtalk._target.local import LocalServer
from backtalk._target.remote import RemoteServer
from backtalk._target.server.process import Start
from testbed.examples import Example
from tests.support import backtalk, in_worker

pytestmark = [pytest.mark.servers, pytest.mark.ordinary_user]
EXECS = 40


def from_inside_and_outside(server, seeds):
    def paths(each):
        played = calibrate(each, seeds, lambda notice: None).played
        return [outcome.path for _, outcome in played]

    watched = paths(LocalServer(server))
    server.start(Start(untouched=True))
    endpoint = Remote(host=server.addresses[0].host, port=server.port)
    target = replace(server.target, command=(), remote=endpoint)
    remote, events = RemoteServer(RemoteEndpoint(target, endpoint, server.protocol, {})), []
    unwatched = paths(remote)
    link = SimpleNamespace(emit=events.append, stop_requested=lambda: False)
    FuzzJob(entries=seeds, limits=Limits(execs=EXECS), random_seed=1).run(remote, link)
    return watched, unwatched, events


@pytest.mark.parametrize("name", ["dnsmasq", "lighttpd", "mosquitto"])
def test_seeds_get_the_same_replies_and_a_campaign_finds_nothing(name, tmp_path):
    example = Example(name, stock=True)
    if not example.installation.exists():
        pytest.skip(f"run `examples/run {name} --prepare` first")
    backtalk(
        "fuzz",
        "-o",
        tmp_path / "out",
        "--execs",
        1,
        "--executor",
        "restart",
        cwd=example.set_up(tmp_path / "server"),
    )
    with CampaignReader(tmp_path / "out") as store:
        target, seeds = store.settings().target, store.entries()
    watched, unwatched, events = in_worker(target, from_inside_and_outside, seeds)
    assert unwatched == watched
    assert not any("login" in event.text for event in events if isinstance(event, Notice))
    assert [event.title for event in events if isinstance(event, Finding)] == []
    assert [event for event in events if isinstance(event, Progress)][
        -1
    ].status.fuzzing_execs == EXECS
