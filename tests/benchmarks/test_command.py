"""The benchmarks' command runs, and goes on where it stopped. Its figures are not judged here."""

import re
import subprocess
import sys

import pytest

from testbed.examples import CHECKOUT

pytestmark = pytest.mark.live


def test_it_prints_its_table_and_measures_only_once(tmp_path):
    options = "--only=histories/method-aflnet", "--trials=1", "--scale=0.002"
    command = [sys.executable, "-m", "benchmarks", tmp_path, *options]
    first, second = (
        subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True) for _ in range(2)
    )
    assert re.search(r"\| Two histories \| `aflnet` \| 1 \| never \|", first.stdout), first
    assert "min left" in first.stderr
    assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, "")
