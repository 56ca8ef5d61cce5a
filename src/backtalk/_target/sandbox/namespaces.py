"""The namespaces that keep a fuzzed server's accidents away from the host."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._target.sandbox import libc

_ID_FOR_ROOT = 1000
_CAP_SYS_CHROOT, _CAP_SYS_ADMIN = 18, 21
# What is kept under --uid 0: file ownership, signals, ids, low ports, raw sockets, chroot.
_SERVER_CAPABILITIES = frozenset({0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 13, _CAP_SYS_CHROOT})
_NETWORK_SETTINGS = {
    "ip_unprivileged_port_start": "0",
    # Thousands of connections a second would use up the ports, and block a restarted server's bind.
    "tcp_max_tw_buckets": "0",
    # Away from the ports that recorded clients had, and that seeds therefore ask to listen at.
    "ip_local_port_range": "21000 29999",
}
_SIOCSIFFLAGS, _IFF_UP, _IFF_MULTICAST = 0x8914, 1, 0x1000
_RTM_NEWROUTE, _NLM_F_REQUEST, _NLM_F_CREATE = 24, 1, 0x400
_RTA_DST, _RTA_OIF, _RTA_PREFSRC = 1, 4, 7
_RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST, _RTN_LOCAL = 254, 4, 253, 1, 2


def enter_namespaces(uid: int | None) -> None:
    """Move this single-threaded process in. Its next child is the sandbox's process 1."""
    caller_uid, caller_gid = os.geteuid(), os.getegid()
    if uid is not None:
        gid = uid
    else:
        uid, gid = (caller_uid, caller_gid) if caller_uid else (_ID_FOR_ROOT, _ID_FOR_ROOT)
    try:
        libc.unshare(libc.CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {caller_uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {caller_gid} 1")
        libc.unshare(
            libc.CLONE_NEWNET
            | libc.CLONE_NEWNS
            | libc.CLONE_NEWPID
            | libc.CLONE_NEWIPC
            | libc.CLONE_NEWUTS
        )
        raise_loopback()
    except OSError as error:
        raise forbidden(error) from None


def forbidden(error: OSError) -> SetupError:
    return SetupError(
        f"This system does not allow the namespaces that the sandbox is made of ({error}).",
        "The sandbox needs Linux 5.12 or later. In Docker, run with --security-opt"
        " seccomp=unconfined --security-opt apparmor=unconfined --security-opt"
        " systempaths=unconfined. On Ubuntu 24.04 or later, run `sudo sysctl"
        " kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, see that the sysctl"
        " user.max_user_namespaces is above 0. On a throw-away machine with no network,"
        " --no-sandbox goes on without.",
    )


def raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP | _IFF_MULTICAST))
    # A server that names no interface for its group is given the one that has a route there.
    _route_to_loopback(socket.AF_INET, "224.0.0.0", 4, "127.0.0.1", _RTN_UNICAST)
    # IPv6 turns any other kind of route to loopback into one that rejects.
    _route_to_loopback(socket.AF_INET6, "ff00::", 8, "::1", _RTN_LOCAL)
    for name, value in _NETWORK_SETTINGS.items():
        # These belong to the new network namespace; a container may still hold them read-only.
        with suppress(OSError):
            Path("/proc/sys/net/ipv4", name).write_text(value)


def _route_to_loopback(family: int, network: str, bits: int, source: str, kind: int) -> None:
    """The answer is not read: a kernel without IPv6 refuses, and so it will the server."""
    attributes = {
        _RTA_DST: socket.inet_pton(family, network),
        _RTA_PREFSRC: socket.inet_pton(family, source),
        _RTA_OIF: struct.pack("I", socket.if_nametoindex("lo")),
    }
    route = struct.pack(
        "BB2x4B4x", family, bits, _RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, kind
    )
    for name, value in attributes.items():
        route += struct.pack("HH", 4 + len(value), name) + value
    header = struct.pack("IHH8x", 16 + len(route), _RTM_NEWROUTE, _NLM_F_REQUEST | _NLM_F_CREATE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        link.send(header + route)


def close_other_ways_out() -> None:
    """Namespaces confine neither the caller's keys nor the sockets to a virtual machine's host."""
    # A kernel may lack either call. A container's own filter may forbid them, to the server too.
    with suppress(OSError):
        libc.join_new_keyring()
    with suppress(OSError):
        libc.forbid_address_family(socket.AF_VSOCK)


def limit_capabilities() -> None:
    """The worker needs more than the server, to read the state of the server's tasks.

    It too must not change the mounts, as it runs the Python that a campaign folder holds.
    """
    last = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    for capability in set(range(last + 1)) - _SERVER_CAPABILITIES:
        libc.prctl(libc.PR_CAPBSET_DROP, capability)
    libc.change_capabilities(give_up=_CAP_SYS_ADMIN, pass_on=_CAP_SYS_CHROOT)
