"""A server that backtalk did not start: whether it may be reached, probing it, restarting it."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_address

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.outcome import GREETING_LABEL, Ending, Exchange, Outcome, Verdict
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Remote, Target, Transport
from backtalk._target.client.connection import Address, is_loopback
from backtalk._target.client.reply_timeouts import Deadlines
from backtalk._target.executors.player import RemotePlayer
from backtalk._target.executors.restart import could_not_run
from backtalk._target.server.failures import Failures

_CAUTIOUS_RATE = 10.0
# Each closed connection holds one of some 28,000 local ports for a minute.
_LOOPBACK_RATE = 400.0
# Some servers listen anew for each client, and refuse for a moment in between.
_REFUSAL_GRACE_S = 0.3
_RETRY_S = 0.05
# When a finding is tried, the server gets this long to die between the case and the probe.
_TIME_TO_DIE_S = 0.1
_KEPT_OUTPUT_BYTES = 8 << 10


def permitted(remote: Remote) -> Remote:
    """With its address in place of a name, which could later come to mean another host."""
    address = _resolved(remote.host)
    named = str(address) if str(address) == remote.host else f"{remote.host} ({address})"
    if kind := _kind_of_group(address, remote.port):
        raise SetupError(
            f"{named} is {kind} address, and --connect takes one host only.",
            "Give the server's own address: 127.0.0.1 if it runs on this machine.",
        )
    if not (address.is_loopback or remote.allow_remote):
        raise SetupError(
            f"{named} is outside loopback, and fuzzing can crash a system or destroy its data.",
            "If you are allowed to test it, give --allow-remote.",
        )
    return replace(remote, host=str(address))


def _resolved(host: str) -> IPv4Address | IPv6Address:
    if "%" in host:
        raise SetupError(
            f"{host} names an interface, which --connect does not take.",
            "Give the server an address that is not link-local.",
        )
    try:
        answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is malformed"
        raise SetupError(
            f"Cannot resolve the name {host}: {reason}.", "Correct it, or give the address."
        ) from None
    # IPv4 first, as that is where most servers that are called `localhost` listen.
    address = min((ip_address(each[4][0]) for each in answers), key=lambda each: each.version)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def _kind_of_group(address: IPv4Address | IPv6Address, port: int) -> str:
    if address.is_multicast:
        return "a multicast"
    if address.is_unspecified:
        return "the unspecified"
    if isinstance(address, IPv4Address) and _is_broadcast(address, port):
        return "a broadcast"
    return ""


def _is_broadcast(address: IPv4Address, port: int) -> bool:
    """Only the routing table knows a subnet's. Connecting a datagram socket sends nothing."""
    results = []
    for may_broadcast in (False, True):
        with socket.socket(type=socket.SOCK_DGRAM) as unused:
            unused.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, may_broadcast)
            results.append(unused.connect_ex((str(address), port)))
    return results[0] != results[1] or address == IPv4Address("255.255.255.255")


class RemoteEndpoint:
    def __init__(
        self, target: Target, remote: Remote, protocol: Protocol, environment: Mapping[str, str]
    ) -> None:
        self.target = target
        self.remote = remote = permitted(remote)
        self.protocol = protocol
        self.address = Address(protocol.transport, remote.host, remote.port)
        self.rate = remote.max_rate or (
            _LOOPBACK_RATE if is_loopback(remote.host) else _CAUTIOUS_RATE
        )
        self.deadlines = Deadlines(target.timeout_s)
        self._failures = Failures(target)
        self._environment = environment
        self._opening: Case | None = None
        """The shortest start of a case that it is known to answer."""
        self._next_turn = 0.0
        self._was_reached = self._needs_restart = False

    def __str__(self) -> str:
        return f"{self.address} of {self.address.host}"

    def stop(self) -> None:
        """Have it restarted before the next case, if the user has said how."""
        self._needs_restart |= bool(self.remote.restart_command)

    def run(self, case: Case, then_probe: bool = False) -> Outcome:
        """Even without `then_probe`, the server is probed if the case got no answer."""
        if self._needs_restart:
            if not self.remote.restart_command:
                return could_not_run(ConnectionError("the server is down"))
            self._restart()
        outcome, is_doubtful = self._play(case) if self._was_reached else self._reach(case)
        heard = [n for n, each in enumerate(outcome.exchanges) if each.received]
        if heard and self._opening is None:
            self._opening = case[: heard[0]]
        if then_probe:
            time.sleep(_TIME_TO_DIE_S)
        if (is_doubtful or then_probe or self.remote.probe_command) and (fault := self._outage()):
            self._needs_restart = True
            # A case that was not even greeted is not what ended it.
            exchanges = outcome.exchanges if heard or self._opening != () else []
            exchanges = exchanges or [Exchange(GREETING_LABEL, b"", b"", ())]
            return Outcome(fault[0], exchanges, is_final=True, ending=fault[1])
        if not outcome.exchanges:
            outcome = self._play(case)[0]
        if not outcome.exchanges:
            return could_not_run(ConnectionError(f"no connection could be made to {self}"))
        return self._failures.judge(outcome)

    def _play(self, case: Case, deadlines: Deadlines | None = None) -> tuple[Outcome, bool]:
        deadlines = deadlines or self.deadlines
        player = RemotePlayer(self.protocol, self.address, deadlines, self._await_turn)
        try:
            return player.run(case)
        except OSError as error:
            raise SetupError(
                f"This machine cannot make a socket for {self}: {error.strerror}.",
                "If it has run out of local ports, give a lower --rate.",
            ) from None

    def _await_turn(self) -> None:
        time.sleep(max(0, self._next_turn - time.monotonic()))
        self._next_turn = time.monotonic() + 1 / self.rate

    def _is_refusal(self, outcome: Outcome) -> bool:
        if self.address.transport is Transport.UDP and outcome.ending is Ending.CLOSED:
            return not any(each.received for each in outcome.exchanges)
        return not outcome.exchanges

    def _reach(self, case: Case) -> tuple[Outcome, bool]:
        """The first contact. A server that is down by then is no finding."""
        if self.remote.probe_command and self._probe_by_command():
            self._require_restart_command(f"--probe-command fails before any case went to {self}.")
            self._restart()
        result = self._play(case)
        if self._is_refusal(result[0]):
            self._require_restart_command(f"Nothing takes a client at {self}.")
            output = self._run_restart_command()
            deadline = time.monotonic() + self.target.startup_s
            while self._is_refusal((result := self._play(case))[0]):
                self._pause_until(deadline, output)
        self._was_reached = True
        return result

    def _require_restart_command(self, problem: str) -> None:
        if not self.remote.restart_command:
            other = "--udp" if self.address.transport is Transport.TCP else "--tcp"
            raise SetupError(
                problem,
                f"Start the server, or correct --connect. If it uses the other transport, give"
                f" {other}.",
            )

    def _outage(self) -> tuple[Verdict, Ending] | None:
        """How it fails its probe, once it has had its time. It may be sleeping off a bad login."""
        started = time.monotonic()
        while fault := self._probe():
            grace_s = _REFUSAL_GRACE_S if fault[0] is Verdict.CRASH else self.target.startup_s
            if time.monotonic() - started > grace_s:
                return fault
            time.sleep(_RETRY_S)
        return None

    def _probe(self) -> tuple[Verdict, Ending] | None:
        if self.remote.probe_command:
            return self._probe_by_command()
        started = time.monotonic()
        unlearned = Deadlines(self.target.timeout_s, self.deadlines.greets)
        outcome = self._play(self._opening or (), unlearned)[0]
        if self._is_refusal(outcome):
            # A connection that times out may only have met a full backlog.
            is_late = time.monotonic() - started > self.target.timeout_s + 1 / self.rate
            return (Verdict.HANG, Ending.SILENT) if is_late else (Verdict.CRASH, Ending.EXITED)
        if self._opening is None or any(each.received for each in outcome.exchanges):
            return None
        return Verdict.HANG, Ending.SILENT

    def _probe_by_command(self) -> tuple[Verdict, Ending] | None:
        status, _ = self._shell(self.remote.probe_command)
        return None if status == 0 else (Verdict.CRASH, Ending.EXITED)

    def _restart(self) -> None:
        output = self._run_restart_command()
        deadline = time.monotonic() + self.target.startup_s
        while self._probe():
            self._pause_until(deadline, output)
        self._needs_restart = False

    def _run_restart_command(self) -> bytes:
        status, output = self._shell(self.remote.restart_command)
        if status is None:
            raise SetupError(
                f"--restart-command did not end within {self.target.startup_s:g} s.",
                "Have it leave the server in the background (end it with &), or raise"
                " --startup-timeout.",
                output,
            )
        if status:
            raise SetupError(
                f"--restart-command failed with status {status}.",
                "Correct it. It must succeed whether the server is up, hung or down.",
                output,
            )
        return output

    def _pause_until(self, deadline: float, output: bytes) -> None:
        if time.monotonic() > deadline:
            raise SetupError(
                f"The server at {self} was not back {self.target.startup_s:g} s after"
                " --restart-command.",
                "Have that command end the old server and start a new one. If it is slow to come"
                " up, raise --startup-timeout.",
                output,
            )
        time.sleep(_RETRY_S)

    def _shell(self, command: str) -> tuple[int | None, bytes]:
        """Its status, or None if it ran out of time, and the start of its output."""
        # Not a pipe: a server that it leaves running would hold that open, and block on it.
        with tempfile.TemporaryFile() as output:
            shell = subprocess.Popen(
                ("/bin/sh", "-c", command),
                cwd=self.target.directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status: int | None = shell.wait(self.target.startup_s)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
                status = None
            return status, os.pread(output.fileno(), _KEPT_OUTPUT_BYTES, 0)


class RemoteExecutor:
    """A new connection for each case. With `afresh`, a restart before it and a probe after."""

    name = "reconnect"
    keeps_server = True
    forks_server = skips_prefix = False

    def __init__(self, server: RemoteEndpoint, afresh: bool = False) -> None:
        self._server = server
        self._afresh = afresh

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        if not self._afresh:
            return self._server.run(case)
        self._server.stop()
        try:
            return self._server.run(case, then_probe=True)
        finally:
            self._server.stop()

    def stop(self) -> None:
        self._server.stop()
