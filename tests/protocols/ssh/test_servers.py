"""The SSH client with OpenSSH's server and Dropbear, checked against OpenSSH's own client."""

import re
import shlex
import subprocess
from dataclasses import replace

import pytest

from backtalk._campaign.findings.faults import Retester, describe
from backtalk._campaign.findings.reproducer.build import reproducer_of
from backtalk._model.case import Send
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._model.settings.target import Target
from backtalk._protocols.builtin.ssh import ciphers, description, keys, names
from backtalk._protocols.builtin.ssh.packets import packet_of, payload_of
from backtalk._protocols.describe.description import with_value
from backtalk._report.masked_reader import mask_for
from backtalk._seeds.transcript.write import transcript_of
from backtalk._target.local import LocalServer
from backtalk._triage.shrinking import shrink
from testbed.examples import Example
from tests.support import BACKTALK, PROTOCOLS, backtalk, compile_program, in_worker, run_cases
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

SSH, DESCRIBED = PROTOCOLS["ssh"], description()
SSHD = "sh", "start.sh", "-D", "-e", "-r", "-f", "sshd_config"
START = "BANNER KEXINIT KEXDH_INIT NEWKEYS SERVICE"
SESSION = f"{START} LOGIN_PASSWORD SESSION"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Example("openssh", stock=True).set_up(tmp_path_factory.mktemp("ssh"))


def target_of(folder, command=SSHD, login="tester:secret"):
    settings = {"protocol": "ssh", "uid": 1000, "login": login, "tracing": False}
    return Target(command=command, directory=folder, **settings)


def play(folder, cases, *arguments, executor="fork", **settings):
    return run_cases(target_of(folder, *arguments, **settings), executor, cases)


def case(messages, **values):
    """Of described messages. Each value goes into every field whose name begins with its key."""
    steps = []
    for name in messages.split():
        message, request = DESCRIBED.message(name), DESCRIBED.request(name)
        for field in (slot.field.name for slot in request.slots):
            if (value := values.get(field.partition(" ")[0])) and not field.endswith("length"):
                message = with_value(message, request.key(field), value)
        steps.append(Send(message))
    return tuple(steps)


def seed_file(path, steps):
    banner, *packets = (step.message.with_defaults() for step in steps)
    padded = (packet_of(payload_of(each)) for each in packets)
    turns = tuple(Turn(True, each) for each in (banner, *padded))
    path.write_text(transcript_of(Recording("", turns, Boundaries.REQUESTS)))
    return path


def refusals(outcome):
    return [state for state in outcome.path if not SSH.accepts(state)]


def test_sshd_accepts_the_built_in_seeds(folder):
    outcomes = play(folder, list(map(SSH.case_of, SSH.seeds)))
    assert [each.steps_run for each in outcomes] == list(map(len, SSH.seeds))
    # The method `none` is refused, as are three of the four keys that are only offered.
    failure = ["USERAUTH_FAILURE"]
    assert list(map(refusals, outcomes)) == [[], failure, [], [], [], [], failure * 3, []]
    assert all("USERAUTH_SUCCESS" in each.path for each in outcomes[:-1])
    assert outcomes[2].path.count("FXP_STATUS ok") == 8
    assert b"Some tex" in b"".join(each.received for each in outcomes[2].exchanges)
    after_rekeying = outcomes[6].path[outcomes[6].path.index("CHANNEL_OPEN_CONFIRMATION") :]
    assert {"KEXDH_REPLY", "CHANNEL_REQUEST exit-signal"} <= set(after_rekeying)


def test_every_algorithm_leads_to_a_login(folder):
    choices = [
        *({"methods": each} for each in keys.METHODS),
        *({"ciphers": each} for each in ciphers.CIPHERS),
        *({"ciphers": b"aes128-ctr", "macs": each} for each in ciphers.MACS),
        {"host": b"rsa-sha2-512"},
    ]
    outcomes = play(folder, [case(f"{START} LOGIN_KEY SESSION", **each) for each in choices])
    assert {each.path[-1] for each in outcomes} == {"CHANNEL_OPEN_CONFIRMATION"}


def test_the_account_is_that_of_login_and_a_mutated_login_is_signed(folder):
    mutated = case(f"{START} LOGIN_KEY", user=b"tester:style")
    cases = [case(f"{START} LOGIN_PASSWORD"), mutated, case(START, ciphers=b"aes128-cbc")]
    wrong, signed, unusable = play(folder, cases, login="tester:wrong")
    assert wrong.path[-1] == "USERAUTH_FAILURE"
    assert "USERAUTH_SUCCESS" in signed.path
    assert "SERVICE_ACCEPT" not in unusable.path


def test_dropbear_lets_the_seeds_in(folder):
    convert = "server/usr/bin/dropbearconvert openssh dropbear host_key_ed25519 dropbear_key"
    subprocess.run(convert.split(), cwd=folder, check=True, capture_output=True)
    (folder / "home/.ssh").mkdir(mode=0o700)
    (folder / "home/.ssh/authorized_keys").write_text(keys.AUTHORIZED_LINE + "\n")
    script = (folder / "start.sh").read_text().replace("sbin/sshd", "sbin/dropbear")
    (folder / "dropbear.sh").write_text(script)
    command = "sh", "dropbear.sh", "-FE", "-r", "dropbear_key", "-p", "127.0.0.1:2222"
    rekeying = "KEXINIT_CHACHA KEXDH_INIT NEWKEYS"
    cases = [SSH.case_of(SSH.seeds[0]), case(f"{SESSION} {rekeying} EXEC DATA EOF")]
    for outcome in play(folder, cases, command, executor="restart"):
        assert "USERAUTH_FAILURE" not in outcome.path
        assert "CHANNEL_REQUEST exit-status" in outcome.path
        assert b"echo hello\n" in b"".join(each.received for each in outcome.exchanges)


def test_openssh_gives_the_same_packets_the_same_names(folder):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "own"], check=True)
    with (folder / "authorized_keys").open("a") as authorized:
        authorized.write((folder / "own.pub").read_text())
    options = (
        "-F none -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oIdentityAgent=none"
    )
    client = f"ssh -vvv {options} -i own -p 2222 tester@127.0.0.1 cat"
    logged = record_traffic(folder, SSHD, client, 2222).client_output
    real = re.findall(r"(send|receive) packet: type (\d+)", logged)

    script = f"{START} LOGIN_NONE QUERY_KEY LOGIN_KEY SESSION EXEC EOF CLOSE DISCONNECT"
    (ours,) = play(folder, [case(script)], (*SSHD, "-oLogLevel=DEBUG3"))
    labels = [each.label for each in ours.exchanges]

    def numbers(names_):
        return [names.NUMBERS[each.split()[0]] for each in names_ if each.split()[0].isupper()]

    # It also says that it will open no more sessions.
    assert numbers(labels) == [int(n) for way, n in real if way == "send" and n != "80"]
    # That client logs no change of a window, and a program's exit races with its EOF.
    states = [each for each in ours.path if each != "CHANNEL_WINDOW_ADJUST"]
    assert sorted(numbers(states)) == sorted(int(n) for way, n in real if way == "receive")
    read = re.findall(rb"receive packet: type (\d+)", ours.output)
    assert list(map(int, read)) == numbers(labels)


def _shrunk(process, failing):
    server = LocalServer(process)
    found = describe(server.play(failing), failing)
    retester = Retester(server, found, set())
    smaller = shrink(failing, retester.repeats, lambda request: (len(request), 0), 12)
    again = retester.run(smaller).fault
    return again, reproducer_of(server, again, [again.exchanges])


@pytest.mark.parametrize(
    ("state", "messages", "remark"),
    [
        ("FXP_STATUS no_such_file", f"{SESSION} SFTP FXP_INIT FXP_STAT", "keys that are new"),
        ("DISCONNECT protocol_error", "BANNER KEXINIT SERVICE", ""),
    ],
)
def test_a_finding_replays_and_has_a_reproducer_unless_it_is_encrypted(
    folder, state, messages, remark
):
    target = replace(target_of(folder), fail_on_state=(state,))
    found, reproducer = in_worker(target, _shrunk, case(messages))
    assert found.title.startswith(f"state {state} after ")
    assert remark in reproducer.remark
    assert bool(reproducer.source) == (not remark), reproducer.remark
    assert not any(b"secret" in each.sent for each in mask_for(target, []).finding(found).exchanges)


CRASHES_AT_STATUS_7 = """
#include <stdlib.h>
#include <sys/wait.h>

pid_t waitpid(pid_t which, int *status, int flags)
{
    pid_t ended = wait4(which, status, flags, NULL);
    if (ended > 0 && status && WEXITSTATUS(*status) == 7)
        abort();
    return ended;
}
"""
INETD = """
#include <netinet/in.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    struct sockaddr_in address = {AF_INET, htons(2222), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &count, sizeof count);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1))
        return 1;
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client))
        if (!fork() && dup2(client, 0) == 0 && dup2(client, 1) == 1)
            execv(arguments[1], arguments + 1);
}
"""


@pytest.mark.parametrize("has_own_listener", [True, False], ids=["one program", "two"])
def test_the_servers_crash_stands_though_it_takes_a_mutated_command(
    folder, tmp_path, has_own_listener
):
    (source := tmp_path / "bug.c").write_text(CRASHES_AT_STATUS_7)
    compile_program(folder / "bug.so", source, "-shared", "-fPIC", compiler="cc")
    script = (folder / "start.sh").read_text().replace("=$LD_PRELOAD", "=$PWD/bug.so:$LD_PRELOAD")
    if not has_own_listener:  # as from OpenSSH 9.8 on
        (source := tmp_path / "inetd.c").write_text(INETD)
        compile_program(folder / "inetd", source, compiler="cc")
        script = script.replace("exec ", "exec ./inetd ").replace('"$@"', '"$@" -i')
    (folder / "bug.sh").write_text(script)
    seed = seed_file(tmp_path / "s.transcript", case(f"{SESSION} EXEC", command=b"exit 7"))
    options = "-i", seed, "-o", tmp_path / "out", "--execs", 1, "--executor=restart", "--no-tracing"
    server = "--ignore", "SIGABRT*", "--", "sh", "bug.sh", *SSHD[2:]  # ignored, to save shrinking
    assert "has failed or hung" not in backtalk("fuzz", *options, *server, cwd=folder).stderr
    assert "SIGABRT" in backtalk("findings", "out", cwd=tmp_path).stdout


def test_a_command_runs_in_the_sandbox_alone_and_its_own_crash_is_no_finding(folder, tmp_path):
    marker = folder / "home/marker"
    command = f"touch {marker} && kill -SEGV $$".encode()
    seed = seed_file(tmp_path / "s.transcript", case(f"{SESSION} EXEC", command=command))
    options = "-i", seed, "-o", tmp_path / "out", "--execs", 1, "--executor=restart", "--no-tracing"
    assert "has failed or hung" in backtalk("fuzz", *options, cwd=folder).stderr
    check = [BACKTALK, "check", "-p", "ssh", "-i", str(seed), "--connect", "127.0.0.1:2222"]
    client = f"cd {tmp_path}; {shlex.join(check)}"
    shown = record_traffic(folder, SSHD, client, 2222).client_output
    assert "CHANNEL_OPEN_CONFIRMATION" in shown
    assert "not sent: it could run a command" in shown
    assert not marker.exists()
