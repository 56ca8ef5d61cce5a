"""What a process loads, as that is most of the time that a short job takes."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.live


@pytest.mark.parametrize(
    "modules",
    [
        pytest.param("_commands.fuzz _commands.check _commands.replay", id="the user's process"),
        pytest.param("_workers.main _campaign.jobs.replay _target.local", id="a replay's worker"),
    ],
)
def test_numpy_and_the_loop_are_loaded_only_where_they_run(modules):
    imports = ", ".join(f"backtalk.{name}" for name in modules.split())
    code = f"import sys, {imports}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "backtalk._campaign.loop"}.isdisjoint(loaded)
