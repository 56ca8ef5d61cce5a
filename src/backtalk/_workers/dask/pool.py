"""A campaign's workers on a Dask cluster: one for each of its threads, as they come and go."""

import asyncio
import math
import socket
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from distributed import Client
from distributed.comm.addressing import get_address_host

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.text import duration, output_lines
from backtalk._workers.coordinator import Coordinator
from backtalk._workers.dask import host_check
from backtalk._workers.dask.connect import (
    Cluster,
    close,
    connect,
    connect_timeout_s,
    security_for,
    silence_dask,
)
from backtalk._workers.dask.slot import Slot, SlotGroup, State, builds_of, turn_seconds
from backtalk._workers.process import TIME_TO_STOP_S

_POLL_S = 0.1
_LIST_WORKERS_EVERY_S = 1.0
_QUIET_WAIT_S = 2.0


class ClusterPool:
    def __init__(self, cluster: Cluster) -> None:
        """Refuses what can be known to fail without the network."""
        self._address = cluster.address()
        self._security = security_for(cluster, self._address)

    def run(
        self, coordinator: Coordinator, should_stop: Callable[[], bool], leave_out: Path
    ) -> None:
        silence_dask()
        asyncio.run(self._run(coordinator, should_stop, leave_out))

    async def _run(
        self, coordinator: Coordinator, should_stop: Callable[[], bool], leave_out: Path
    ) -> None:
        wanted = host_check.inventory(coordinator.target, builds_of(coordinator))
        campaign = socket.gethostname(), str(leave_out), leave_out.stat().st_ino
        connecting = asyncio.create_task(connect(self._address, self._security))
        quiet_until = monotonic() + _QUIET_WAIT_S
        while not connecting.done():
            if should_stop():
                return
            if monotonic() > quiet_until:
                coordinator.notify(Notice(f"Waiting for a Dask scheduler at {self._address}."))
            await asyncio.wait([connecting], timeout=_POLL_S)
        client = connecting.result()
        try:
            group = SlotGroup(client, coordinator, leave_out, campaign, wanted)
            await _Run(group, self._address).run(should_stop)
        finally:
            await close(client)


class _Run:
    def __init__(self, group: SlotGroup, address: str) -> None:
        self._group = group
        self._coordinator = group.coordinator
        self._address = address
        self._started = monotonic()
        self._stop_by = math.inf
        self._error: BaseException | None = None

    async def run(self, should_stop: Callable[[], bool]) -> None:
        watcher = asyncio.create_task(self._follow_the_cluster(self._group.client))
        watcher.add_done_callback(self._note_failure)
        try:
            while not self._is_finished(should_stop() or bool(self._error)):
                self._coordinator.report()
                await asyncio.sleep(_POLL_S)
        finally:
            tasks = [watcher, *(slot.task for slot in self._group.slots.values())]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._error:
            raise self._error

    def _note_failure(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            self._error = self._error or task.exception()

    def _is_finished(self, must_stop: bool) -> bool:
        """A worker that does not answer in time is stopped by its host, when its lease ends."""
        group = self._group
        if must_stop and not group.is_stopping:
            group.is_stopping = True
            self._stop_by = monotonic() + 2 * turn_seconds(len(group.slots)) + TIME_TO_STOP_S
        if not group.is_ending:
            return False
        return monotonic() > self._stop_by or not any(slot.is_busy for slot in group.slots.values())

    async def _follow_the_cluster(self, client: Client) -> None:
        while client.status in ("running", "connecting"):
            try:
                threads = await client.nthreads()
            except (OSError, AttributeError):  # the latter from a client that has just given up
                pass
            else:
                self._update_slots(threads)
                self._report_problems()
            await asyncio.sleep(_LIST_WORKERS_EVERY_S)
        self._group.is_stopping, self._stop_by = True, 0.0
        raise SetupError(
            f"The Dask scheduler at {self._address} is gone.",
            "Start it and its workers again, then go on with --resume and --cluster.",
        )

    def _update_slots(self, threads: dict[str, int]) -> None:
        slots = self._group.slots
        for key in [key for key in slots if key[0] not in threads]:
            slot = slots.pop(key)
            slot.task.cancel()
            self._group.warn(f"The Dask worker {slot.name} has left.")
        hosts = {get_address_host(address) for address, _ in slots}
        for address, count in threads.items():
            if not self._coordinator.target.sandbox:
                # The servers of one host would share their ports and files.
                count = int(get_address_host(address) not in hosts)
                hosts.add(get_address_host(address))
            for thread in range(count):
                if (address, thread) not in slots:
                    slots[address, thread] = slot = Slot(self._group, address, thread)
                    slot.task.add_done_callback(self._note_failure)

    def _report_problems(self) -> None:
        group, coordinator = self._group, self._coordinator
        slots = list(group.slots.values())
        if group.is_ending:
            return
        errors = [slot.error for slot in slots if slot.error]
        is_hopeless = group.count(State.BROKEN) or not coordinator.has_begun
        fatal = errors[0] if slots and len(errors) == len(slots) and is_hopeless else None
        for error in (each for each in errors if each != fatal):
            said = [f"The server said: {line}" for line in output_lines(error.server_output, 1)]
            group.warn(" ".join([error.problem, *said[-1:], error.fix]))
        if fatal:
            raise fatal
        if not slots:
            self._wait_for_workers()
        elif coordinator.has_begun:
            self._name_unfilled_roles()
        elif not group.count(State.WORKING) and monotonic() - self._started > connect_timeout_s():
            text = (
                "Still waiting for a Dask worker to answer. Other clients may be keeping it busy."
            )
            coordinator.notify(Notice(text))

    def _name_unfilled_roles(self) -> None:
        group, vacant = self._group, self._coordinator.vacant_roles
        usable = group.count(State.WORKING) + group.count(State.ARRIVING)
        free = usable - (len(self._coordinator.roles) - len(vacant))
        for search, build in vacant[free:] if usable else ():
            role = f"--also-build {build[0]}" if build else f"the method {search.method}"
            group.warn(f"The cluster has no thread left for {role}. Add a Dask worker to run it.")

    def _wait_for_workers(self) -> None:
        coordinator = self._coordinator
        timeout_s = max(coordinator.limits.seconds or math.inf, connect_timeout_s())
        if not coordinator.has_begun and monotonic() - self._started > timeout_s:
            raise SetupError(
                f"No Dask worker has joined {self._address} in {duration(timeout_s)}.",
                f"Start some with `dask worker {self._address} --host HOST`.",
            )
        coordinator.notify(Notice(f"{self._address} has no workers. Waiting for one to join."))
