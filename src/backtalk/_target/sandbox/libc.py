"""The system calls that Python 3.11 does not wrap."""

import ctypes
import errno
import os
import platform
import struct
from functools import partial
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)

CLONE_NEWNS = 0x00020000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_NOATIME, MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 0x400, 0x1000, 0x2000, 0x4000, 0x40000

PR_SET_PDEATHSIG = 1
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2

IS_ARM = platform.machine() == "aarch64"
_SYS_TGKILL = 131 if IS_ARM else 234
_SYS_RT_TGSIGQUEUEINFO = 240 if IS_ARM else 297
_SYS_KEYCTL = 219 if IS_ARM else 250
_SYS_SECCOMP = 277 if IS_ARM else 317
_SYS_SOCKET = 198 if IS_ARM else 41
_AUDIT_ARCH = 0xC00000B7 if IS_ARM else 0xC000003E
_KEYCTL_JOIN_SESSION_KEYRING = 1
_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_SPEC_ALLOW = 1, 4
_SECCOMP_RET_ERRNO, _SECCOMP_RET_ALLOW = 0x50000, 0x7FFF0000
_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_SI_QUEUE = -1
_SYS_MOUNT_SETATTR = 442
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_MOUNT_ATTR_RDONLY = 1
_CAPABILITY_VERSION_3 = 0x20080522
_ADDR_NO_RANDOMIZE = 0x40000
_PERSONALITY = libc.personality(ctypes.c_ulong(0xFFFFFFFF))
send_signal_info = partial(libc.syscall, _SYS_RT_TGSIGQUEUEINFO)
"""Takes a process, a thread, a signal and its `signal_info`."""


def checked(result: int, path: str | None = None) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result


def unshare(flags: int) -> None:
    checked(libc.unshare(flags))


def prctl(option: int, first: int, second: int = 0) -> None:
    checked(libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def randomize_addresses(wanted: bool) -> None:
    """For the programs that this process runs. A container may forbid turning it off."""
    libc.personality(_PERSONALITY if wanted else _PERSONALITY | _ADDR_NO_RANDOMIZE)


def tgkill(process: int, thread: int, signal: int) -> None:
    checked(libc.syscall(_SYS_TGKILL, process, thread, signal))


def queue_signal(
    process: int, thread: int, signal: int, value: int, more: tuple[int, int] = (0, 0)
) -> None:
    """`more` arrives as si_errno and si_utime."""
    checked(send_signal_info(process, thread, signal, signal_info(signal, value, more)))


def signal_info(signal: int, value: int, more: tuple[int, int]) -> bytes:
    sender = os.getpid(), os.getuid()
    return struct.pack("iii4xiiQQ88x", signal, more[0], _SI_QUEUE, *sender, value, more[1])


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    checked(libc.mount(*paths, ctypes.c_ulong(flags), options.encode()), target)


def bind(source: Path, target: Path) -> None:
    mount(str(source), str(target), flags=MS_BIND | MS_REC)


def path_of(fd: int) -> Path:
    return Path(f"/proc/self/fd/{fd}")


def set_read_only(path: str, recursive: bool) -> None:
    attributes = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    arguments = (_AT_FDCWD, os.fsencode(path), _AT_RECURSIVE if recursive else 0, attributes, size)
    checked(libc.syscall(_SYS_MOUNT_SETATTR, *arguments), path)


def change_capabilities(give_up: int, pass_on: int) -> None:
    """Lose one for good, and let the programs that this process runs keep another (below 32)."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, for each half
    checked(libc.capget(header, sets))
    sets[0] &= ~(1 << give_up)
    sets[1] &= ~(1 << give_up)
    sets[2] |= 1 << pass_on
    checked(libc.capset(header, sets))
    prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, pass_on)


def join_new_keyring() -> None:
    checked(libc.syscall(_SYS_KEYCTL, _KEYCTL_JOIN_SESSION_KEYRING, None))


def forbid_address_family(family: int) -> None:
    """Have `socket` fail as if the kernel lacked it, in this thread and all that it starts."""
    # Each is a code, how many to skip if equal and if not, and an operand.
    instructions = (
        (_BPF_LOAD, 0, 0, 4),  # the architecture
        (_BPF_JUMP_IF_EQUAL, 0, 5, _AUDIT_ARCH),
        (_BPF_LOAD, 0, 0, 0),  # the call's number
        (_BPF_JUMP_IF_EQUAL, 0, 3, _SYS_SOCKET),
        (_BPF_LOAD, 0, 0, 16),  # its first argument
        (_BPF_JUMP_IF_EQUAL, 0, 1, family),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ERRNO | errno.EAFNOSUPPORT),
        (_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *e) for e in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    # Without this flag, kernels before 5.16 slow a filtered process down against Spectre.
    flags = _SECCOMP_FILTER_FLAG_SPEC_ALLOW
    checked(libc.syscall(_SYS_SECCOMP, _SECCOMP_SET_MODE_FILTER, flags, program))
