"""Each paper's method, on a real FTP and a real RTSP server."""

import pytest

from backtalk._store.reader import CampaignReader, statistics_of
from testbed.examples import Example
from tests.support import backtalk

pytestmark = [pytest.mark.servers, pytest.mark.ordinary_user]

BUDGETS = {"proftpd": 400, "gstreamer": 130}


@pytest.mark.parametrize("method", ["aflnet", "legion", "satfuzz"])
@pytest.mark.parametrize("name", BUDGETS)
def test_it_finds_new_behaviour(name, method, tmp_path):
    example = Example(name)
    if not example.installation.exists():
        pytest.skip(f"run `examples/run {name} --prepare` first")
    folder, output = example.set_up(tmp_path / "server"), tmp_path / "out"
    options = ("-o", output, "--method", method, "--execs", BUDGETS[name], "--seed", 1)
    backtalk("fuzz", *options, cwd=folder, expect=(0, 1))
    with CampaignReader(output) as store:
        status, seeds = store.status(), store.seeds()
        statistics = statistics_of(store.counts())
    known = {state for seed in seeds if seed.initial for each in seed.replies for state in each}
    assert status.fuzzing_execs == BUDGETS[name]
    assert set(statistics.states) - known
    assert sum(row["finds"] for row in statistics.states.values()) > 0
    assert status.invalid_rate > 0.5
    assert "sweep" not in statistics.mutations
