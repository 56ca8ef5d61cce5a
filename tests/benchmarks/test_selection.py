"""The benchmarks of selection still run. Their figures are not judged here."""

import re
import subprocess
import sys

import pytest

from testbed.examples import CHECKOUT

pytestmark = pytest.mark.live


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("histories.py --seeds 1 --execs 5", r"\| UU \| over 5 \| over 5 \|"),
        ("selection.py --entries 50 --execs 60 --method legion", r"\| 50 \| \d+ \| [\d.]+% \|"),
    ],
)
def test_it_prints_its_table(command, row):
    arguments = [sys.executable, *command.split()]
    result = subprocess.run(arguments, cwd=CHECKOUT / "benchmarks", capture_output=True, text=True)
    assert re.search(row, result.stdout), result
