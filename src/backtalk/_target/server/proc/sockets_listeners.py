"""Finding where a server listens, and which of its threads waits there."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from backtalk._model.settings.target import Target
from backtalk._target.client.connection import Address, is_loopback
from backtalk._target.server.proc.descriptors import (
    Descriptor,
    awaited_descriptors,
    open_descriptors,
)
from backtalk._target.server.proc.idleness import BlockedCall, Task, Tasks
from backtalk._target.server.proc.sockets import Socket, listening_sockets

# A socket on every IPv6 address mostly takes IPv4 too, which is what recorded seeds speak of.
_LOOPBACK_FOR = {"0.0.0.0": ("127.0.0.1",), "::": ("127.0.0.1", "::1")}


class Waiter(NamedTuple):
    """A thread that is blocked until a certain socket has something for it."""

    process: int
    task: Task
    call: BlockedCall
    fd: int
    descriptors: list[Descriptor]


def listeners_of(tasks: Tasks, own_network: bool) -> list[Socket]:
    """The server's listening sockets, in the order that it opened them."""
    listeners = sorted(listening_sockets())
    if own_network:
        return listeners
    inodes = set()
    for process in tasks.processes():
        with suppress(OSError):
            inodes |= {each.socket_inode for each in open_descriptors(process)}
    return [listener for listener in listeners if listener.inode in inodes]


def choose_listener(
    listeners: list[Socket], target: Target, usual_ports: Sequence[int]
) -> Socket | None:
    """The one that the user has named, or else the likeliest port."""
    if target.socket:
        name = os.path.basename(target.socket)
        return next((each for each in listeners if os.path.basename(each.path) == name), None)
    ports = [listener.port for listener in listeners if listener.port]
    if not ports:
        return None
    port = target.port or next((each for each in ports if each in usual_ports), ports[0])
    on_port = [listener for listener in listeners if listener.port == port]
    return min(on_port, key=_remoteness, default=None)


def _remoteness(listener: Socket) -> tuple[bool, bool, bool]:
    """Of a socket for each interface and one for all, the kernel delivers to the former."""
    on_loopback = is_loopback(listener.host)
    return (
        not (on_loopback or listener.host in _LOOPBACK_FOR),
        ":" in listener.host,
        not on_loopback,
    )


def addresses_of(listener: Socket, target: Target, process: int | None) -> tuple[Address, ...]:
    """Where to try to reach a socket, which this process has if that is known."""
    if listener.port:
        hosts = _LOOPBACK_FOR.get(listener.host, (listener.host.removeprefix("::ffff:"),))
        if listener.host == "::" and listener.ipv6_only:
            hosts = hosts[1:]
        return tuple(Address(listener.transport, host, listener.port) for host in hosts)
    paths = [listener.path]
    if not listener.path.startswith("@"):
        paths = [str(target.directory / (target.socket or listener.path))]
        with suppress(OSError):  # it may have changed its folder or its root first
            base = os.readlink(f"/proc/{process}/{'root' if listener.path[0] == '/' else 'cwd'}")
            paths.append(os.path.join(base, listener.path.lstrip("/")))
    return tuple(Address(listener.transport, path=path) for path in paths)


def find_waiter(processes: dict[int, list[Task]], inodes: Collection[int]) -> Waiter | None:
    """Raises PermissionError if the server hides what it waits for."""
    for process, threads in reversed(processes.items()):
        with suppress(ProcessLookupError, FileNotFoundError):
            descriptors = open_descriptors(process)
            fds = {each.fd for each in descriptors if each.socket_inode in inodes}
            for task in threads if fds else ():
                call = task.blocked_call()
                if call and (awaited := fds & awaited_descriptors(task.id, call)):
                    return Waiter(process, task, call, min(awaited), descriptors)
    return None
