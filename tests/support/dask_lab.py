"""A user's desk, a Dask scheduler and its workers, each on a test host of its own."""

import re
import signal

from backtalk._store.reader import CampaignReader
from testbed.dask_hosts import PORT, start_scheduler, start_worker
from tests.support import BACKTALK, wait_until, write_seeds

# Or, on a busy machine, Dask would drop a host before the test has restored it.
PATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "200s"}
HASTY = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}


class Lab:
    def __init__(self, network, folder):
        self.host = network.host
        self.folder = folder
        self.desk, self.head = network.host("desk"), network.host("head")
        self.address = f"tcp://{self.head.address}:{PORT}"
        seeds = write_seeds(folder, ["SAY one", "SAY two"], ["SAY three", "SLIP", "BOOM"])
        self.target = [*seeds, "--timeout", "10s", "--startup-timeout", "60s", "--", "./server"]

    def scheduler(self, *options, **how):
        process = start_scheduler(self.head, *options, environment=PATIENT, **how)
        said(process, "Scheduler at")
        return process

    def worker(self, host, *options, environment=None, **how):
        environment = PATIENT | (environment or {})
        return start_worker(host, self.address, *options, environment=environment, **how)

    def backtalk(self, *arguments, environment=None):
        return self.desk.start([BACKTALK, *arguments], self.folder, environment)

    def fuzz(self, *options, **how):
        arguments = "-o", "out", "--cluster", self.address, *options, *self.target
        return self.backtalk("fuzz", *arguments, **how)

    def read(self, table):
        with CampaignReader(self.folder / "out") as store:
            return getattr(store, table)()

    def confirmed(self):
        """The findings whose triage is complete, without their counts of hits."""
        done = [each for each in self.read("findings") if each.reproducer]
        return {(each.id, each.title, each.case, each.build) for each in done}

    def wait_for_a_find(self, campaign, host, after=0):
        """One that is stored from now on, by a worker there with a number above `after`."""
        worker_on(campaign, host, after)
        known = len(self.read("entries"))

        def finders():
            return {entry.worker for entry in self.read("entries")[known:]}

        wait_until(lambda: finders() & {*workers_on(campaign, host, after)})


def words(process):
    return " ".join(process.output.split())


def said(process, pattern):
    def match():
        has_ended = process.poll() is not None
        found = re.search(pattern, words(process))
        assert found or not has_ended, process.output
        return found

    return wait_until(match)


def workers_on(campaign, host, after):
    assert campaign.poll() is None, campaign.output
    found = re.findall(rf"Worker (\d+) runs on {host.name} ", words(campaign))
    return [number for number in map(int, found) if number > after]


def worker_on(campaign, host, after=0):
    """The number of the first such worker."""
    return wait_until(lambda: workers_on(campaign, host, after))[0]


def ended(process, status):
    assert process.wait() == status, process.output
    assert not re.search("Traceback|RuntimeWarning| - ERROR - ", process.output), process.output
    return words(process)


def interrupted(process, status):
    process.end(signal.SIGINT)
    return ended(process, status)


def fuzzing_on(host):
    """Its servers, and the workers that own them."""
    return {
        process: command
        for process, command in host.processes().items()
        if command[:1] in (["./server"], ["./checked"]) or "backtalk._workers.main" in command
    }
