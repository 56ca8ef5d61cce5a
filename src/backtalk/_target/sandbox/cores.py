"""Keeping a worker and its server on one core, where they hand over without waking another."""

import math
import os
import socket
from contextlib import suppress
from itertools import product
from pathlib import Path

from backtalk._target.sandbox.libc import libc

_MOST_CLAIMS_A_CORE = 8


def take_core() -> socket.socket:
    """Pin this process, to one of the cores that have the fewest workers. Return the claim."""
    claim = socket.socket(socket.AF_UNIX)
    # The kernel has just started this process on the least busy core.
    chosen = libc.sched_getcpu()
    cores = sorted(os.sched_getaffinity(0), key=lambda each: each != chosen)
    for earlier, core in product(range(_MOST_CLAIMS_A_CORE), cores):
        with suppress(OSError):
            claim.bind(f"\0backtalk-core-{core}{'+' * earlier}")
            chosen = core
            break
    with suppress(OSError):
        os.sched_setaffinity(0, {chosen})
        # Each then runs until it blocks, instead of being preempted at the other's every wake-up.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    return claim


def usable_cores(root: Path = Path("/")) -> int:
    """Those that this process may run on, or fewer where a cgroup limits its share of time."""
    shares = [float(len(os.sched_getaffinity(0)))]
    cgroups = root / "sys/fs/cgroup"
    limits = [[cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"]]
    with suppress(OSError, IndexError):
        own = Path((root / "proc/self/cgroup").read_text().split("0::/")[1].splitlines()[0])
        limits += [[cgroups / group / "cpu.max"] for group in (own, *own.parents)]
    for files in limits:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in file.read_text().split())
            if quota > 0:
                shares.append(quota / period)
    return max(1, math.floor(min(shares)))
