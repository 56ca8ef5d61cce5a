"""Test hosts on one machine: namespaces on a bridge, with no route out.

All of them lie inside one outer namespace, so they need no root and change nothing on the machine.
Its process 1 reads a pipe from this process. However this process ends, that one ends too, and
the kernel then kills everything on every host.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

Command = Sequence[str | Path]

_SUBNET = "192.0.2"  # set aside for examples by RFC 5737
_IP = shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin") or "ip"
_OWN_PROCESSES = ("--pid", "--fork", "--kill-child", "--mount-proc")
# With SIGCHLD ignored, the orphans that it inherits leave no zombies.
_PROCESS_ONE = ("env", "--ignore-signal=CHLD", "cat")


def _only_child(process: int) -> int:
    return int(Path(f"/proc/{process}/task/{process}/children").read_text() or 0)


class _Namespaces:
    def __init__(self, unshare: Command) -> None:
        command = [*unshare, *_OWN_PROCESSES, *_PROCESS_ONE]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdin
        assert self._holder.stdout
        os.write(self._holder.stdin.fileno(), b"\n")
        if not self._holder.stdout.readline():
            raise OSError(f"No namespaces could be made: {command} failed")
        self.process_one = self._holder.pid
        while child := _only_child(self.process_one):
            self.process_one = child

    def entering(self, *kinds: str) -> list[str]:
        return [
            "nsenter",
            f"--target={self.process_one}",
            "--user",
            "--preserve-credentials",
            *kinds,
        ]

    def ip(self, *commands: str) -> None:
        batch = [*self.entering("--net"), _IP, "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), text=True, check=True)

    def close(self) -> None:
        self._holder.communicate()


class Process:
    """A program on a host, with all its output in `log`."""

    def __init__(self, command: Command, log: Path, environment: Mapping[str, str]) -> None:
        self._log = log
        with log.open("wb") as output:
            self._nsenter = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
            )

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def pid(self) -> int:
        """As this process sees it."""
        pid = _only_child(self._nsenter.pid)
        assert pid, f"it is not running:\n{self.output}"
        return pid

    def poll(self) -> int | None:
        return self._nsenter.poll()

    def wait(self, timeout_s: float = 120) -> int:
        return self._nsenter.wait(timeout_s)

    def end(self, number: int = signal.SIGKILL) -> int:
        """Signal the program alone, and wait for it."""
        os.kill(self.pid, number)
        return self.wait()


class Host:
    """Has its own address, name, processes and mounts, and shares the machine's files."""

    def __init__(self, name: str, address: str, outer: _Namespaces, folder: Path) -> None:
        self.name, self.address, self.folder = name, address, folder
        self._outer = outer
        folder.mkdir(parents=True)
        self._started: list[Process] = []
        inside = outer.entering("--net", "--mount", "--pid")
        self._own = _Namespaces([*inside, "unshare", "--net", "--uts"])
        outer.ip(
            f"link add name {name} type veth peer name eth0 netns {self._own.process_one}",
            f"link set dev {name} master br0 up",
        )
        self._own.ip("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")
        self.run(["hostname", name])

    def _inside(self, command: Command, directory: Path) -> Command:
        entering = self._own.entering("--net", "--mount", "--pid", "--uts")
        return [*entering, "env", f"--chdir={directory}", *command]

    def run(self, command: Command) -> str:
        inside = self._inside(command, Path("/"))
        return subprocess.run(inside, check=True, stdout=subprocess.PIPE, text=True).stdout

    def start(
        self, command: Command, directory: Path, environment: Mapping[str, str] | None = None
    ) -> Process:
        log = self.folder / f"{len(self._started)}.log"
        self._started.append(Process(self._inside(command, directory), log, environment or {}))
        return self._started[-1]

    def cut_off(self) -> None:
        """Its packets vanish, and it is not told: its own link stays up."""
        self._outer.ip(f"link set dev {self.name} nomaster")

    def restore(self) -> None:
        self._outer.ip(f"link set dev {self.name} master br0")

    def processes(self) -> dict[Path, list[str]]:
        """The command of each, by its folder in the host's /proc."""
        found = {}
        for process in Path(f"/proc/{self._own.process_one}/root/proc").glob("[0-9]*"):
            with suppress(OSError):
                found[process] = os.fsdecode((process / "cmdline").read_bytes()).split("\0")[:-1]
        return found

    def close(self) -> None:
        self._own.close()
        for process in self._started:
            process.wait()


class Network(ExitStack):
    """Each host gets a folder in `folder`, with the output of its programs."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._host_count = 0

    def __enter__(self) -> Self:
        self._outer = _Namespaces(["unshare", "--map-root-user", "--net"])
        self.callback(self._outer.close)
        self._outer.ip("link add br0 type bridge", "link set br0 up")
        return self

    def host(self, name: str) -> Host:
        self._host_count += 1
        host = Host(name, f"{_SUBNET}.{self._host_count}", self._outer, self._folder / name)
        self.callback(host.close)
        return host
