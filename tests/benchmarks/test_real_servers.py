"""The benchmarks still run, and resume. Their figures are not judged here."""

import re
import subprocess
import sys

import pytest

from testbed import servers
from testbed.examples import CHECKOUT

pytestmark = pytest.mark.servers

BENCHMARKS = {
    "examples": (
        ("--server", "proftpd", "--seconds", "0.5"),
        r"\| proftpd \| `snapshot` \| [\d,]+ \| [\d.]+% \| \d,\d{3} \|",
    ),
    "filter": (("--execs", "60"), r"\| proftpd \| on \| \d+ \| [\d.]+% \|"),
    "soak": (("--minutes", "0.02", "--window", "2"), r"\| The last 2 \|.* ms \| \d+\.\d\d \|"),
    "speed": (
        ("--server", "vsftpd", "--executor", "fork", "--seconds", "0.5"),
        r"\| fork \| [\d,.]+ \| 1\.0x \|",
    ),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_it_prints_its_table_and_measures_only_once(name, tmp_path):
    if not servers.INSTRUMENTED_PROFTPD.exists():
        pytest.skip("run testbed/prepare.sh first")
    options, row = BENCHMARKS[name]
    command = [sys.executable, CHECKOUT / f"benchmarks/{name}.py", *options, "--results", "saved"]
    first, second = (
        subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2)
    )
    assert re.search(row, first.stdout), first
    assert (second.stdout, second.stderr) == (first.stdout, "")
