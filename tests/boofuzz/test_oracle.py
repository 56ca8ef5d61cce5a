"""The same script on boofuzz 0.4.2 and on backtalk, with only the import changed."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from testbed.examples import CACHE

pytestmark = pytest.mark.servers

BOOFUZZ = CACHE / "boofuzz/bin/python"
SCRIPT = Path(__file__).with_name("renderings.py").read_text()
DEPENDENT = "; s_block_start('b', dep='d', dep_value=b'5'); s_static('sent'); s_block_end()"
# Where boofuzz drops what its manual says it sends. docs/guides/boofuzz.md lists these.
DIFFERENCES = {
    "s_binary('0xde 0xad be ef')": (b"", b"\xde\xad\xbe\xef"),
    f"s_byte(53, name='d'){DEPENDENT}": (b"5", b"5sent"),
    f"s_string('5', name='d'){DEPENDENT}": (b"5", b"5sent"),
}


def renderings(python, script, folder):
    return json.loads(subprocess.check_output([python, "-c", script], cwd=folder, timeout=100))


def test_each_primitive_and_block_renders_as_in_boofuzz(tmp_path):
    if not BOOFUZZ.exists():
        pytest.skip("run testbed/boofuzz.sh first")
    ours = renderings(sys.executable, SCRIPT, tmp_path)
    theirs = renderings(BOOFUZZ, SCRIPT.replace("backtalk.boofuzz", "boofuzz"), tmp_path)
    assert len(theirs) > 90
    assert not [each for each in theirs.values() if each.startswith("error")]
    different = {line: (theirs[line], ours[line]) for line in theirs if theirs[line] != ours[line]}
    assert different == {line: tuple(map(repr, pair)) for line, pair in DIFFERENCES.items()}


def test_the_submodules_that_scripts_use_have_boofuzzs_names(tmp_path):
    if not BOOFUZZ.exists():
        pytest.skip("run testbed/boofuzz.sh first")
    listing = """
import inspect, json, sys, boofuzz
homes = [(getattr(getattr(boofuzz, name), "__module__", ""), name) for name in boofuzz.__all__]
homes += [("boofuzz.exception", name) for name, _ in inspect.getmembers(boofuzz.exception, callable)
          if name[0].isupper()]
homes += [("boofuzz", name) for name in boofuzz.__all__]
print(json.dumps([each for each in homes if each[0].startswith("boofuzz")]))
"""
    homes = renderings(BOOFUZZ, listing, tmp_path)
    assert len(homes) > 100
    for module, name in homes:
        assert hasattr(import_module(f"backtalk.{module}"), name), (module, name)
