"""--connect, against a server that fails and stays up."""

from backtalk._store.reader import CampaignReader
from tests.support import write_seeds


def test_a_state_that_the_user_names_is_a_finding(bench):
    seeds = write_seeds(bench.folder, ["USER a", "PASS secret", "NOOP", "ARM"])
    options = ("--connect", "127.0.0.1:4242", "--restart-command", bench.restart_command())
    bench.backtalk("fuzz", *seeds, *options, "--fail-on-state", "251", "--execs", 1, expect=1)
    with CampaignReader(bench.folder / "backtalk-out") as store:
        (finding,) = store.findings()
    assert (finding.kind, finding.reproduced) == ("state", finding.attempts)
