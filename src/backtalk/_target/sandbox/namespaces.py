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
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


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
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    for name, value in _NETWORK_SETTINGS.items():
        # These belong to the new network namespace; a container may still hold them read-only.
        with suppress(OSError):
            Path("/proc/sys/net/ipv4", name).write_text(value)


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
