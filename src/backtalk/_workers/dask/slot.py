"""One thread of one Dask worker as the coordinator sees it, and what all such slots share."""

import asyncio
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from time import monotonic
from typing import TypeVar, cast
from uuid import uuid4

from distributed import Client, KilledWorker

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.settings.workers import Command, of_build
from backtalk._model.worker_messages import SharedCase, Update
from backtalk._target.server.rebuilds import Rebuilt
from backtalk._workers.coordinator import Coordinator, WorkerSpec
from backtalk._workers.dask import host, host_check

Result = TypeVar("Result")

_RETRY_S = 1.0

_SHORTEST_TURN_S = 1.0
# Dask takes some milliseconds of its client and of its scheduler for each task.
_MOST_TASKS_A_SECOND = 100
_MOST_CASES_PICKLED = 4096

_SHORTEST_LEASE_S, _LEASE_TURNS = 10.0, 4
_CHECK_AGAIN_S = 30.0
_MOST_EARLY_DEATHS = 3
# A worker that has run for so long did not die of being started.
_SETTLED_S = 60.0
_MOST_WORKERS_ANNOUNCED = 32
_KILLED = SetupError(
    "It was killed, perhaps for lack of memory.", "See `dmesg` there, and give it fewer threads."
)


class _Call:
    """Unpickling it makes the call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call


def pickled_once(value: Result) -> Result:
    """A stand-in that costs only a copy to send, however often, and arrives as the value."""
    return cast(Result, _Call(pickle.loads, pickle.dumps(value)))


async def call_on(
    client: Client, worker: str, function: Callable[..., Result], *arguments: object
) -> Result:
    """It is tried until it is cancelled, so it may run twice. Raises what the function raises.

    Dask sees only bytes and `pickle.loads`. So the scheduler needs no backtalk, and a worker that
    lacks it fails with an ImportError that comes back here.
    """
    request = pickle.dumps(_Call(pickle.dumps, _Call(function, *arguments)))
    while (answer := await _attempt(client, worker, request)) is None:
        await asyncio.sleep(_RETRY_S)
    return cast(Result, pickle.loads(answer))


async def _attempt(client: Client, worker: str, request: bytes) -> bytes | None:
    """None if the task or its result was lost on the way."""
    if client.status != "running":
        return None
    key = f"backtalk-{uuid4().hex}"
    future = client.submit(pickle.loads, request, key=key, workers=[worker])
    try:
        error = await future.exception()
        if error and not isinstance(error, KilledWorker):
            raise error
        if future.status != "finished" or not client.scheduler:
            return None
        with suppress(OSError):
            # Not `future.result()`: Dask fetches those in batches, and a host that is cut off
            # would hold up every other in its batch.
            response = await client.scheduler.gather(keys=[key])
            return cast(bytes | None, response.get("data", {}).get(key))
        return None
    finally:
        future.release()


def turn_seconds(workers: int) -> float:
    return max(_SHORTEST_TURN_S, workers / _MOST_TASKS_A_SECOND)


class State(Enum):
    ARRIVING = auto()
    """It is about to take a role."""
    WORKING = auto()
    OUT_OF_REACH = auto()
    REFUSED = auto()
    """Its host lacks something, and will be checked again."""
    BROKEN = auto()


@dataclass
class SlotGroup:
    client: Client
    coordinator: Coordinator
    leave_out: Path
    campaign: Hashable
    """Identifies the campaign, also after a resume."""
    wanted: host_check.Inventory
    slots: dict[tuple[str, int], "Slot"] = field(default_factory=dict)
    is_stopping: bool = False
    _recent_cases: dict[int, SharedCase] = field(default_factory=dict)

    @property
    def is_ending(self) -> bool:
        return self.is_stopping or self.coordinator.is_over

    def count(self, state: State) -> int:
        return sum(slot.state is state for slot in self.slots.values())

    def ready_to_send(self, update: Update) -> Update:
        """Every case goes to every worker, and pickling it for each would be most of our work."""
        shared = [
            self._pickled(each) if isinstance(each, SharedCase) else each for each in update.shared
        ]
        return replace(update, shared=shared)

    def _pickled(self, case: SharedCase) -> SharedCase:
        recent = self._recent_cases
        if case.entry.id not in recent:
            if len(recent) == _MOST_CASES_PICKLED:
                recent.clear()
            recent[case.entry.id] = pickled_once(case)
        return recent[case.entry.id]

    def warn(self, text: str) -> None:
        self.coordinator.notify(Notice(text, warning=True))


def builds_of(coordinator: Coordinator) -> list[Command]:
    return [role.build for role in coordinator.roles if role.build]


class Slot:
    def __init__(self, group: SlotGroup, address: str, thread: int) -> None:
        self.name = address
        self.state = State.ARRIVING
        self.error: SetupError | None = None
        """Why it is refused or broken."""
        self._group = group
        self._coordinator = group.coordinator
        self._address = address
        self._key = group.campaign, thread
        self._early_deaths = 0
        self._has_worker = False
        self.task = asyncio.create_task(self._run())

    @property
    def is_busy(self) -> bool:
        """It has a worker that answers."""
        return self._has_worker and self.state is not State.OUT_OF_REACH

    async def _run(self) -> None:
        while self.state is not State.BROKEN and not self._group.is_ending:
            try:
                await self._check()
            except SetupError as error:
                self._set_aside(State.REFUSED, error)
                await asyncio.sleep(_CHECK_AGAIN_S)
                continue
            if not self._group.is_ending:
                await self._work(self._coordinator.join(self._coordinator.limits.execs))

    def _set_aside(self, state: State, error: SetupError) -> None:
        problem = f"The Dask worker {self.name} cannot be used. {error.problem}"
        self.state, self.error = state, replace(error, problem=problem)

    async def _check(self) -> None:
        group, address = self._group, self._address
        try:
            hostname, theirs = await call_on(group.client, address, host_check.identify)
        except ImportError as error:
            raise host_check.not_importable(error) from None
        self.name = f"{hostname} ({address})"
        host_check.require_same_version(theirs)
        target, builds = self._coordinator.target, builds_of(self._coordinator)
        arguments = self._key, target, builds, group.wanted, group.leave_out
        try:
            doubts = await call_on(group.client, address, host_check.try_out, *arguments)
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise SetupError(f"{cause}.", "`backtalk check` on its host may tell more.") from None
        for name in doubts:
            group.warn(f"On {hostname}, {name} is not as it is here, which may change the server.")

    async def _work(self, spec: WorkerSpec) -> None:
        coordinator, worker, started = self._coordinator, spec.worker, monotonic()
        self.state, self.error, self._has_worker = State.WORKING, None, True
        if len(self._group.slots) <= _MOST_WORKERS_ANNOUNCED:
            coordinator.notify(Notice(f"Worker {worker} runs on {self.name}."))
        is_moving = False
        try:
            answer = await self._turn(worker, host.start, self._next(), spec, self._group.leave_out)
            while answer.batch:
                update = self._group.ready_to_send(coordinator.exchange(answer.batch))
                if answer.has_ended:
                    break
                is_moving = is_moving or self._is_needed_elsewhere(worker)
                self.state = State.ARRIVING if is_moving else State.WORKING
                stop = is_moving or self._group.is_stopping
                turn = replace(self._next(), update=update, stop=stop)
                answer = await self._turn(worker, host.go_on, turn)
        finally:
            self._has_worker = False
            coordinator.leave(worker)
        self.state = State.ARRIVING
        if answer.is_done and not is_moving:
            # It has reached a limit, or has said why the campaign stops.
            coordinator.end()
        elif answer.has_lapsed or not answer.batch:
            self._group.warn(f"{self.name} is back, and worker {worker} is replaced.")
        elif answer.error or not (is_moving or self._group.is_stopping):
            is_early = monotonic() - started < _SETTLED_S
            self._early_deaths = self._early_deaths + 1 if is_early else 1
            self._note_death(spec, answer.error)

    def _next(self) -> host.TaskRequest:
        seconds = turn_seconds(len(self._group.slots))
        lease_s = max(_SHORTEST_LEASE_S, _LEASE_TURNS * seconds)
        return host.TaskRequest(seconds=seconds, lease_s=lease_s)

    async def _turn(
        self,
        worker: int,
        function: Callable[..., host.TaskResult],
        turn: host.TaskRequest,
        *more: object,
    ) -> host.TaskResult:
        """A task is never given up while Dask knows its worker, as it may bring back a finding."""

        def miss() -> None:
            self.state = State.OUT_OF_REACH
            self._coordinator.leave(worker)
            self._group.warn(f"Worker {worker} on {self.name} does not answer.")

        alarm = asyncio.get_running_loop().call_later(turn.seconds + turn.lease_s, miss)
        try:
            return await call_on(
                self._group.client, self._address, function, self._key, turn, *more
            )
        finally:
            alarm.cancel()

    def _is_needed_elsewhere(self, worker: int) -> bool:
        """The host of an --also-build, say, has left, and nobody is on the way to replace it."""
        coordinator = self._coordinator
        if coordinator.is_over or not (coordinator.is_spare(worker) and coordinator.vacant_roles):
            return False
        return len(coordinator.vacant_roles) > self._group.count(State.ARRIVING)

    def _note_death(self, spec: WorkerSpec, error: Exception | None) -> None:
        if not isinstance(error, SetupError | None):
            raise error
        cause = of_build(error, spec.build) if error else _KILLED
        # The host has passed its check, so the fault is the campaign's, and would come again.
        if isinstance(error, Rebuilt) or (error and not self._coordinator.has_begun):
            raise replace(cause, problem=f"On {self.name}: {cause.problem}")
        if self._early_deaths == _MOST_EARLY_DEATHS:
            self._set_aside(State.BROKEN, cause)
        else:
            self._group.warn(
                f"Worker {spec.worker} on {self.name} has ended, and another takes its place."
                f" {cause.problem}"
            )
