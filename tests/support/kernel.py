"""What this machine's kernel allows."""

import ctypes
import fcntl
import os
import struct

import pytest

from backtalk._target.sandbox.libc import IS_ARM

USERFAULTFD = 282 if IS_ARM else 323
_ONLY_USER_FAULTS, _HANDSHAKE, _VERSION, _ASYNCHRONOUS = 1, 0xC018AA3F, 0xAA, 1 << 15


def _tracks_writes():
    if (fd := ctypes.CDLL(None).syscall(USERFAULTFD, _ONLY_USER_FAULTS)) < 0:
        return False
    try:
        return bool(fcntl.ioctl(fd, _HANDSHAKE, struct.pack("3Q", _VERSION, _ASYNCHRONOUS, 0)))
    except OSError:
        return False
    finally:
        os.close(fd)


needs_tracking = pytest.mark.skipif(
    not _tracks_writes(), reason="this kernel has no asynchronous userfaultfd, or forbids it"
)
