"""Running another fuzzer inside backtalk's sandbox, and bringing its output out as a trial."""

import io
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from backtalk._campaign.job import Link
from backtalk._model.settings.target import Target
from backtalk._report.compare.folder import TrialPath
from backtalk._target.local import LocalServer
from backtalk._workers.process import run_job
from testbed.servers import Subject


class Peer(Protocol):
    def run(self, subject: Subject, seconds: float) -> Path:
        """Called in the sandbox. Returns a folder in AFLNet's layout."""


def target_of(subject: Subject) -> Target:
    return Target(
        command=subject.command,
        directory=subject.folder,
        protocol=subject.protocol,
        uid=subject.uid,
    )


def run_trial(peer: Peer, subject: Subject, seconds: float, slot: TrialPath) -> None:
    archive = run_job(target_of(subject), _Job(peer, subject, seconds), lambda event: None)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(draft := slot.new_draft(), filter="data")
    draft.rename(slot.path)


@dataclass(frozen=True)
class _Job:
    peer: Peer
    subject: Subject
    seconds: float

    def run(self, server: LocalServer, link: Link) -> bytes:
        # A worker's own policy would delay a fuzzer that wakes from timers.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as files:
            files.add(self.peer.run(self.subject, self.seconds), ".")
        return archive.getvalue()
