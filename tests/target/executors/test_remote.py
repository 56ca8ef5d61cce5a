"""--connect, against servers on hosts that each test makes."""

import re
import sys
from itertools import pairwise

import pytest

from backtalk._store.reader import CampaignReader
from tests.support import write_seeds
from tests.support.remote_hosts import BROADCAST, DEVICE

pytestmark = pytest.mark.live

LOGIN = ["USER a", "PASS secret"]
HERE = ("--connect", "127.0.0.1:4242")


def seeds(bench, *endings):
    return write_seeds(bench.folder, *([*LOGIN, *ending.split()] for ending in endings))


def findings(bench):
    with CampaignReader(bench.folder / "backtalk-out") as store:
        return store.findings()


def verbs(finding):
    return " ".join(
        each.label for each in finding.exchanges[1:] if each.label not in ("USER", "PASS")
    )


def test_the_earlier_case_that_a_death_took_is_found_and_replays(bench):
    # Only a sample of the seeds is played in calibration, and it holds neither ARM nor FIRE.
    arguments = seeds(bench, "NOOP", "ARM", "NOOP NOOP", "FIRE", "QUIT")
    restart = ("--restart-command", bench.restart_command())
    result = bench.backtalk("fuzz", *arguments, *HERE, *restart, "--execs", 12, expect=1)
    assert "no sandbox" in result.stderr
    assert int(result.stdout.split()[0]) > 12, "the campaign did not go on"
    (finding,) = findings(bench)
    assert (finding.kind, finding.title) == ("crash", "server down after FIRE")
    assert (verbs(finding), finding.reproduced) == ("ARM (reconnect) FIRE", 3)
    assert (
        "--restart-command" in bench.backtalk("replay", "backtalk-out", 1, *HERE, expect=2).stderr
    )
    replayed = bench.backtalk("replay", "backtalk-out", 1, *HERE, *restart, expect=1).stdout
    assert re.search(r"> ARM.*a new connection.*> FIRE.*Reproduced", replayed, re.S)


def test_without_a_restart_command_it_stops_with_all_saved(bench, ailing):
    bench.start()
    arguments = seeds(bench, "NOOP", "ARM", "NOOP NOOP", "FIRE", "QUIT")
    result = bench.backtalk("fuzz", *arguments, *HERE, "--time", "1m", expect=1)
    assert "--restart-command" in result.stderr
    assert "not yet tried" in result.stdout
    assert re.search("ARM.*FIRE$", verbs(findings(bench)[0]))

    down = bench.backtalk("fuzz", "--resume", "backtalk-out", *HERE, "--execs", 1, expect=2)
    assert "Nothing takes a client at TCP port 4242" in down.stderr
    bench.start()
    resumed = bench.backtalk("fuzz", "--resume", "backtalk-out", *HERE, "--execs", 2, expect=1)
    assert "executor reconnect" in resumed.stdout
    own_build = bench.backtalk("replay", "backtalk-out", 1, "--", ailing, expect=1)
    assert "Reproduced: SIGSEGV in fall" in own_build.stdout


@pytest.mark.parametrize(
    ("last", "options", "title"),
    [
        ("DOOM", (), "server down after DOOM"),
        ("FREEZE", (), "server stops answering after FREEZE"),
        ("DIE", ("udp",), "server down after DIE"),
    ],
)
def test_each_way_to_go_is_blamed_on_its_request(bench, last, options, title):
    arguments = (*seeds(bench, "NOOP", last, "NOOP NOOP", "QUIT", "NOOP QUIT"), *HERE)
    limits = ("--timeout", "300ms", "--startup-timeout", "1s") if last == "FREEZE" else ()
    restart = ("--restart-command", bench.restart_command(*options))
    udp = ["--udp"] * bool(options)
    bench.backtalk("fuzz", *arguments, *udp, *limits, *restart, "--execs", 4, expect=1)
    assert [(each.title, verbs(each), each.reproduced) for each in findings(bench)] == [
        (title, last, 3)
    ]


def test_a_wedged_server_that_cannot_be_restarted_is_not_fuzzed_on(bench):
    bench.start()
    result = bench.backtalk("fuzz", *seeds(bench, "HOLD HOLD"), *HERE, "--time", "1m", expect=1)
    assert "wedged: a seed's start now gets 421" in result.stdout
    assert bench.log().count("client") < 20
    assert "still wedged" in bench.backtalk("replay", "backtalk-out", 1, *HERE, expect=2).stderr
    bench.start()
    assert (
        "Reproduced: wedged" in bench.backtalk("replay", "backtalk-out", 1, *HERE, expect=1).stdout
    )


def test_the_users_probe_decides_what_is_alive(bench):
    bench.start()
    probe = ("--probe-command", "[ $(grep -c client log) -lt 9 ]")
    bench.backtalk("fuzz", *seeds(bench, "NOOP"), *HERE, *probe, "--time", "1m", expect=1)
    assert bench.log().count("client") == 9


def test_a_state_that_the_user_names_is_a_finding(bench):
    options = (*seeds(bench, "NOOP ARM"), *HERE, "--restart-command", bench.restart_command())
    bench.backtalk("fuzz", *options, "--fail-on-state", "251", "--execs", 1, expect=1)
    (finding,) = findings(bench)
    assert finding.kind == "state"
    assert finding.reproduced == finding.attempts > 0


def test_check_learns_how_long_replies_take(bench):
    bench.start("delay=80")
    shown = bench.backtalk("check", *seeds(bench, "NOOP"), *HERE).stdout
    assert "states: 220 331 230 200" in shown
    assert int(re.search(r"after (\d+) ms of silence", shown)[1]) > 80


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--restart-command", "echo no such unit; exit 5"), "status 5.*no such unit"),
        (("--restart-command", "sleep 60", "--startup-timeout", "0.2"), "end it with &"),
        (("--restart-command", "true", "--startup-timeout", "0.5"), "was not back"),
        (("--udp",), "Nothing takes a client at UDP port 4242.*--tcp"),
    ],
)
def test_a_server_that_never_comes_up_is_no_finding(bench, flags, expected):
    result = bench.backtalk("fuzz", *seeds(bench, "NOOP"), *HERE, *flags, expect=2)
    assert re.search(expected, result.stderr, re.S)
    assert not (bench.folder / "backtalk-out").exists()


_ASK = """
import sys
from backtalk._target.executors.remote import permitted
from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Remote
for host in sys.argv[2:]:
    try:
        print(permitted(Remote(host=host, port=4242, allow_remote=sys.argv[1] == "yes")).host)
    except SetupError as error:
        print(error)
"""


@pytest.mark.servers
def test_guards_refuse_before_any_packet(wired_bench):
    def answers(allowed, hosts):
        return wired_bench.run(sys.executable, "-c", _ASK, allowed, *hosts).splitlines()

    outside = [DEVICE, "device.test", f"::ffff:{DEVICE}", "::ffff:c000:202", "3221225986"]
    assert ["--allow-remote" in each for each in answers("no", outside)] == [True] * len(outside)
    assert answers("yes", outside) == [DEVICE] * len(outside)
    assert answers("no", ["localhost", "::ffff:127.0.0.1", "::1"]) == [*["127.0.0.1"] * 2, "::1"]
    groups = [BROADCAST, f"::ffff:{BROADCAST}", "255.255.255.255", "127.255.255.255", "224.0.0.1"]
    groups += ["::ffff:224.0.0.1", "ff02::1", "0.0.0.0", "0", "::", "::ffff:0.0.0.0"]
    assert ["one host only" in each for each in answers("yes", groups)] == [True] * len(groups)
    assert "Cannot resolve" in answers("yes", ["nowhere.test"])[0]

    # With no -p, the server would be asked for its greeting before all else.
    refused = wired_bench.backtalk("fuzz", "--connect", "device.test:4242", expect=2)
    assert f"device.test ({DEVICE}) is outside loopback" in refused.stderr
    assert wired_bench.packets_sent() == 0


@pytest.mark.servers
def test_a_device_gets_a_cautious_rate_and_only_what_was_allowed(wired_bench):
    bench = wired_bench
    bench.start()
    arguments = (*seeds(bench, "PASV NOOP"), "-p", "ftp", "--connect", "device.test:4242")
    bench.backtalk("fuzz", *arguments, "--allow-remote", "--execs", 12)
    times = list(map(float, re.findall(r"client (\S+)", bench.log())))
    assert len(times) > 12
    # Not each gap: the server may be late to note one client, and so seem early for the next.
    assert sorted(later - earlier for earlier, later in pairwise(times))[len(times) // 2] > 0.09
    assert set(re.findall(r"data to (\S+)", bench.log())) == {DEVICE}

    clients = bench.log().count("client")
    resume = "fuzz", "--resume", "backtalk-out", "--connect", f"{DEVICE}:4242"
    refused = bench.backtalk(*resume, "--execs", 1, expect=2)
    assert "--allow-remote" in refused.stderr
    assert bench.log().count("client") == clients
    bench.backtalk(*resume, "--allow-remote", "--execs", 1)
    assert bench.log().count("client") > clients
    assert set(re.findall(r"data to (\S+)", bench.log())) == {DEVICE}
