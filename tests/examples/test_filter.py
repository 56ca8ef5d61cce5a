"""The learned filter, on a real FTP server."""

import pytest

from testbed import servers
from tests.support import backtalk, backtalk_json

pytestmark = pytest.mark.servers


def test_once_trained_it_lowers_the_invalid_rate_from_the_start_of_the_next_run(tmp_path):
    if not servers.STOCK_PROFTPD.exists():
        pytest.skip("run testbed/prepare.sh first")
    subject, output = servers.proftpd(tmp_path / "server", servers.STOCK_PROFTPD), tmp_path / "out"

    def fuzz(*options):
        backtalk("fuzz", *options, cwd=subject.folder, expect=(0, 1))
        return backtalk_json("status", output)

    first = fuzz("-o", output, "--method=satfuzz", "--seed=1", "--execs=500", *subject.arguments)
    second = fuzz("--resume", output, "--execs", 200)
    mutants, invalid = (second[name] - first[name] for name in ("mutants", "invalid"))
    judged, audits = (
        second["filter"][name] - first["filter"][name] for name in ("judged", "audits")
    )
    assert judged > 2 * mutants >= 20 * audits > 0
    assert invalid / mutants < 0.55 < first["invalid_rate"]
    assert "on invalid" in backtalk("status", output, cwd=tmp_path).stdout
