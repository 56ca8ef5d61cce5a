"""The Python API, as its page describes it."""

import inspect
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import backtalk
from tests.support import CHECKOUT, wait_until, write_seeds
from tests.support.api_stub import STUB, stub_text
from tests.support.processes import OFFLINE

PAGE = CHECKOUT / "docs/reference/api.md"


@pytest.fixture
def example(program, tmp_path):
    (tmp_path / "server").symlink_to(program)
    namespace = {"__file__": str(tmp_path / "test_server.py")}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1], namespace)
    return namespace["test_the_server_survives_fuzzing"]


@pytest.mark.live
def test_the_example_fails_on_a_crash_which_replays_until_it_is_fixed(example, tmp_path):
    write_seeds(tmp_path, ["COUNT"], ["CRASH"])
    with pytest.raises(AssertionError):
        example(tmp_path)
    campaign = backtalk.Campaign(folder=str(tmp_path / "campaign"))
    (finding,) = campaign.findings()
    assert (finding.kind, finding.title, finding.stands) == ("crash", "SIGSEGV in read_null", True)
    assert finding.requests[0].startswith(b"CRASH")
    assert finding.stack[0].startswith("read_null")
    assert campaign.replay(id=finding.id).title == finding.title

    fixed = (
        "import socket\nserver = socket.create_server(('127.0.0.1', 4242))\n"
        "while client := server.accept()[0]:\n"
        "    client.send(b'220 ready\\r\\n')\n"
        "    while client.recv(99): client.send(b'200 fine\\r\\n')"
    )
    assert campaign.replay(id=finding.id, command=[sys.executable, "-c", fixed]) is None


@pytest.mark.live
def test_the_example_passes_and_its_campaign_goes_on_in_a_thread(example, tmp_path):
    write_seeds(tmp_path, ["COUNT", "TWICE"])
    example(tmp_path)
    campaign, stop = backtalk.Campaign(folder=tmp_path / "campaign"), threading.Event()
    first = campaign.status()
    assert (200 < first.execs < 210, first.running) == (True, False)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(campaign.resume, seconds=120, stop=stop)
        try:
            wait_until(lambda: run.done() or campaign.status().execs > first.execs)
            assert campaign.status().running
        finally:
            stop.set()
        run.result(timeout=60)
    assert not campaign.status().running


@pytest.mark.parametrize(
    ("target", "arguments", "said"),
    [
        ({"command": "./server -f"}, {}, "command cannot be './server -f'. Give a list"),
        ({"command": []}, {}, "No server was given"),
        ({"data": Path("root")}, {}, "data cannot be"),
        ({"port": 65536}, {}, "from 1 to 65535"),
        ({"transport": "sctp"}, {}, "one of: tcp, udp"),
        ({"protocol": "fpt"}, {}, "no protocol named"),
        ({}, {"method": "best"}, "one of: auto, aflnet"),
        ({}, {"seconds": 0}, "seconds cannot be 0"),
        ({}, {"seconds": "soon"}, "seconds cannot be 'soon'"),
        *(({}, {"jobs": jobs}, "jobs cannot be") for jobs in (0, 1.5, True)),
        ({"connect": "127.0.0.1:9"}, {}, "command cannot go with it"),
        ({"specs": [Path("missing.spec")]}, {}, "Cannot read missing.spec"),
        ({}, {"cluster": "head", "jobs": 2}, "-j has no effect"),
        ({}, {"hidden_size": 2}, "without --filter"),
    ],
)
def test_a_wrong_argument_is_a_setup_error(tmp_path, target, arguments, said):
    target = backtalk.Target(**{"command": ["true"], **target})
    with pytest.raises(backtalk.SetupError, match=said):
        backtalk.fuzz(target=target, output=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.live
def test_importing_the_package_loads_nothing_more():
    code = "import sys, backtalk; print(*(m for m in sys.modules if 'backtalk.' in m))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_the_page_names_all_that_is_public():
    page = PAGE.read_text()
    campaign = backtalk.Campaign
    public = [getattr(backtalk, name) for name in backtalk.__all__]
    signatures = map(inspect.signature, (*public, campaign.resume, campaign.replay))
    names = {*backtalk.__all__, *(name for each in signatures for name in each.parameters)}
    assert {name for name in names if f"`{name}`" not in page} == {"self"}


@pytest.mark.live
def test_the_stub_is_current_and_shows_no_private_type():
    assert STUB.read_text() == stub_text(), "run `python -m tests.support.api_stub`"
    assert "backtalk._" not in STUB.read_text()


def test_a_misspelt_argument_is_a_type_error(tmp_path):
    with pytest.raises(TypeError, match="'exec'"):
        backtalk.Campaign(folder=tmp_path).resume(exec=1)


UNSANDBOXED = """
import sys, backtalk

env = {"MODE": "on"}
command = ["sh", "-c", 'test "$MODE" = on && exec "$0"', sys.argv[1]]
target = backtalk.Target(command=command, protocol="lines", sandbox=False, env=env)
seeds = ["a/seeds", "b/seeds"]
campaign = backtalk.fuzz(target=target, seeds=seeds, output="out", execs=1, random_seed=1)
for again in ({}, {"sandbox": False}):
    try:
        campaign.resume(execs=1, **again)
    except backtalk.SetupError as error:
        print(error.problem)
campaign.resume(execs=1, sandbox=False, env=env)
print(campaign.replay(id=1, sandbox=False, env=env).title)
"""


@pytest.mark.live
def test_a_campaign_without_the_sandbox_goes_on_once_it_is_permitted_again(program, tmp_path):
    for name, request in (("a", "CRASH"), ("b", "COUNT")):
        (tmp_path / name).mkdir()
        write_seeds(tmp_path / name, [request])
    command = [*OFFLINE, sys.executable, "-c", UNSANDBOXED, program]
    said = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).splitlines()
    assert "ran with --no-sandbox" in said[0]
    assert "ran with --env MODE" in said[1]
    assert said[2] == "SIGSEGV in read_null"
