"""Where a server listens, from the kernel's tables of sockets, and which thread waits there."""

import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backtalk._model.settings.target import Target, Transport
from backtalk._target.client.connection import Address, Connection, is_loopback
from backtalk._target.server.proc.descriptors import (
    Descriptor,
    awaited_descriptors,
    open_descriptors,
)
from backtalk._target.server.proc.idleness import BlockedCall, Task, Tasks

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_REQUEST, _DUMP = 0x1, 0x300
_ERROR, _DONE = 2, 3
_ESTABLISHED, _UNCONNECTED, _CLOSE_WAIT, _LISTEN = 1, 7, 8, 10
_LISTENING = {Transport.TCP: _LISTEN, Transport.UDP: _UNCONNECTED}
_IP_PROTOCOLS = {Transport.TCP: socket.IPPROTO_TCP, Transport.UDP: socket.IPPROTO_UDP}
_UNIX_TYPES = {b"0001": Transport.TCP, b"0002": Transport.UDP}
_UNIX_ACCEPTS = 1 << 16
_HEADER = struct.Struct("IHHII")
_IPV6_ONLY = struct.pack("HHB", 5, 11, 1)  # the attribute INET_DIAG_SKV6ONLY, when set
_ANY_COOKIE = b"\xff" * 8

# A socket on every IPv6 address mostly takes IPv4 too, which is what recorded seeds speak of.
_LOOPBACK_FOR = {"0.0.0.0": ("127.0.0.1",), "::": ("127.0.0.1", "::1")}


class Socket(NamedTuple):
    """One of the server's. A Unix socket has a path, and neither host nor port."""

    inode: int
    transport: Transport
    host: str = ""
    port: int = 0
    peer_port: int = 0
    path: str = ""
    ipv6_only: bool = False
    has_unread: bool = False


def listening_sockets() -> list[Socket]:
    """Those of every kind that a new client could reach."""
    found = [each for each, listens in _unix_sockets() if listens]
    for transport, state in _LISTENING.items():
        found += _ip_sockets(transport, 1 << state)
    return found


def sockets_at(address: Address) -> set[int]:
    """The inodes of the sockets that take new connections or datagrams at this address."""
    if address.path:
        return {each.inode for each in _unix_sockets_at(address, listening=True)}
    states = 1 << _LISTENING[address.transport]
    if address.transport is Transport.UDP:
        states |= 1 << _ESTABLISHED
    found = _ip_sockets(address.transport, states)
    return {each.inode for each in found if each.port == address.port}


def server_ends(connection: Connection) -> set[int]:
    """The inode of the server's end of a stream. On a Unix socket, those of all its clients."""
    if connection.address.path:
        return {each.inode for each in _unix_sockets_at(connection.address, listening=False)}
    client = connection.socket
    ends = client.getpeername(), client.getsockname()
    ports = struct.pack("!HH", ends[0][1], ends[1][1])
    hosts = b"".join(socket.inet_pton(client.family, end[0]).ljust(16, b"\0") for end in ends)
    states = 1 << _ESTABLISHED
    try:
        found = _ask_kernel(client.family, Transport.TCP, states, ports + hosts + bytes(4), 0)
    except OSError:
        found = list(_read_proc(Transport.TCP, states))
    wanted = ends[0][1], ends[1][1]
    return {each.inode for each in found if (each.port, each.peer_port) == wanted}


def is_neglected(address: Address) -> bool:
    """Once all clients have left: whether a connection is not closed, or a datagram not read."""
    if address.path:
        return bool(_unix_sockets_at(address, listening=False))
    is_stream = address.transport is Transport.TCP
    found = _ip_sockets(address.transport, 1 << (_CLOSE_WAIT if is_stream else _UNCONNECTED))
    return any(each.port == address.port and (is_stream or each.has_unread) for each in found)


def _unix_sockets_at(address: Address, listening: bool) -> list[Socket]:
    # By the last part only, as the kernel lists a path as the server gave it.
    name = os.path.basename(address.path)
    return [
        each
        for each, listens in _unix_sockets()
        if listens == listening and os.path.basename(each.path) == name
    ]


def _unix_sockets() -> Iterator[tuple[Socket, bool]]:
    """The named ones, each with whether it listens."""
    with open("/proc/net/unix", "rb") as table:
        rows = [row.split(None, 7) for row in table.read().splitlines()]
    for fields in rows:
        if len(fields) == 8 and (transport := _UNIX_TYPES.get(fields[4])):
            listens = transport is Transport.UDP or bool(int(fields[3], 16) & _UNIX_ACCEPTS)
            yield Socket(int(fields[6]), transport, path=os.fsdecode(fields[7])), listens


def _ip_sockets(transport: Transport, states: int) -> list[Socket]:
    try:
        return [
            found
            for family in (socket.AF_INET, socket.AF_INET6)
            for found in _ask_kernel(family, transport, states, bytes(40), _DUMP)
        ]
    except OSError:
        return list(_read_proc(transport, states))


def _ask_kernel(
    family: int, transport: Transport, states: int, identity: bytes, flags: int
) -> list[Socket]:
    body = struct.pack("BBxxI", family, _IP_PROTOCOLS[transport], states) + identity + _ANY_COOKIE
    header = _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _REQUEST | flags, 0, 0)
    found: list[Socket] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as link:
        link.send(header + body)
        while True:
            answers = link.recv(1 << 16)
            while answers:
                size, kind, *_ = _HEADER.unpack_from(answers)
                # A dump that fails ends with its error number.
                if kind == _ERROR or (kind == _DONE and any(answers[_HEADER.size : size][:4])):
                    raise OSError("the kernel has no such socket, or no sock_diag")
                if kind == _DONE:
                    return found
                found.append(_decode(answers[_HEADER.size : size], transport))
                answers = answers[size:]
            if not flags:
                return found


def _decode(answer: bytes, transport: Transport) -> Socket:
    family = answer[0]
    port, peer_port = struct.unpack_from("!HH", answer, 4)
    host = socket.inet_ntop(family, answer[8 : 12 if family == socket.AF_INET else 24])
    unread, inode = struct.unpack_from("I8xI", answer, 56)
    ipv6_only = _IPV6_ONLY in answer[72:]
    return Socket(inode, transport, host, port, peer_port, "", ipv6_only, bool(unread))


def _read_proc(transport: Transport, states: int) -> Iterator[Socket]:
    """The same table as text, which takes milliseconds to read."""
    for family, name in ((socket.AF_INET, f"{transport}"), (socket.AF_INET6, f"{transport}6")):
        table = Path("/proc/net", name)
        for row in table.read_text().splitlines()[1:] if table.exists() else ():
            fields = row.split()
            if states >> int(fields[3], 16) & 1:
                words, port = fields[1].split(":")
                address = b"".join(
                    int(words[i : i + 8], 16).to_bytes(4, sys.byteorder)
                    for i in range(0, len(words), 8)
                )
                host, peer_port = socket.inet_ntop(family, address), fields[2].split(":")[1]
                ports, unread = (int(port, 16), int(peer_port, 16)), fields[4].split(":")[1]
                yield Socket(
                    int(fields[9]), transport, host, *ports, has_unread=int(unread, 16) > 0
                )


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
                if call and (awaited := fds & awaited_descriptors(task.id, call, descriptors)):
                    return Waiter(process, task, call, min(awaited), descriptors)
    return None
