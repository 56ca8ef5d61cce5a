"""The server of histories.c, with eleven conversations of a guest and one of the owner."""

import math
import subprocess
import sys
from itertools import permutations
from pathlib import Path

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.events import Entry, Event
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Limits, Target
from backtalk._protocols.registry import builtin_protocol
from backtalk._workers.process import run_job

_REQUESTS = b"NAME ann", b"LIST", b"SIZE notes", b"MODE 1"
CONVERSATIONS = [
    *((b"GUEST", *pair) for pair in list(permutations(_REQUESTS, 2))[:11]),
    (b"USER owner", b"PASS sesame", b"NAME ann", b"LIST"),
]
SEEDS = [
    Entry(id, builtin_protocol("lines").split(b"\r\n".join(requests)))
    for id, requests in enumerate(CONVERSATIONS, 1)
]


def build(folder: Path) -> Target:
    compiler, program = Path(sys.executable).with_name("backtalk-cc"), folder / "histories"
    subprocess.run([compiler, "-O1", "-o", program, Path(__file__).with_suffix(".c")], check=True)
    return Target(command=(str(program),), directory=folder, protocol="lines")


def campaign(target: Target, search: Search, random_seed: int, limits: Limits) -> list[Event]:
    """No round is cut short by the clock, so it repeats itself on any machine."""
    job = FuzzJob(
        entries=SEEDS, limits=limits, random_seed=random_seed, search=search, round_s=math.inf
    )
    events: list[Event] = []
    run_job(target, job, events.append)
    return events
