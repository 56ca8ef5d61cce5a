"""Faults behind a login and a payload's values, found from one recording and with no dictionary.

The recordings are of curl and of websockets. They are stored, so that each run repeats.
"""

import shutil
from pathlib import Path

import pytest

from tests.support import PROGRAMS, backtalk, backtalk_json
from tests.support.shop import shop_for

pytestmark = pytest.mark.servers

RECORDINGS = Path(__file__).with_name("shops")


def assert_found(titles, folder, client, server, execs):
    """The budget is ten times `execs`, in parts, as an ignored finding stops no campaign."""
    # Confirming and shrinking would take most of the time, and ignored findings get neither.
    options = "-i", RECORDINGS / client, "--seed", 1, "--execs", execs, "--ignore", "*", "-o", "out"
    for arguments in [(*options, "--", *server), *[("--resume", "out", "--execs", execs)] * 9]:
        backtalk("fuzz", *arguments, cwd=folder)
        found = {e["title"].partition(" (")[0] for e in backtalk_json("findings", folder / "out")}
        if found >= titles:
            break
    assert found >= titles


def test_behind_a_websocket(tmp_path):
    assert_found({"IndexError in answer"}, tmp_path, "websockets", shop_for("websockets"), 1200)


@pytest.mark.instrumented
def test_on_aiohttp(tmp_path):
    titles = {"AssertionError in total", "ZeroDivisionError in total"}
    assert_found(titles, tmp_path, "curl", shop_for("curl"), 2500)


@pytest.mark.instrumented
def test_on_net_http(tmp_path):
    shutil.copy(PROGRAMS / "shop.go", tmp_path)
    backtalk("build", "go", "build", "shop.go", cwd=tmp_path)
    assert_found({"panic in main.add", "panic in main.total"}, tmp_path, "curl", ["./shop"], 3000)
