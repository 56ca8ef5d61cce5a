"""What the slots of one campaign have in common."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from distributed import Client

from backtalk._model.events import Notice
from backtalk._model.settings.workers import Command
from backtalk._model.worker_messages import News, Shared
from backtalk._workers.coordinator import Coordinator
from backtalk._workers.dask import host_check
from backtalk._workers.dask.slot_tasks import pickled_once

if TYPE_CHECKING:
    from backtalk._workers.dask.slot import Slot

_SHORTEST_TURN_S = 1.0
# Dask takes some milliseconds of its client and of its scheduler for each task.
_MOST_TASKS_A_SECOND = 100
_MOST_CASES_PICKLED = 4096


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
class Team:
    client: Client
    coordinator: Coordinator
    leave_out: Path
    campaign: Hashable
    """The same when it is resumed."""
    wanted: host_check.Inventory
    slots: dict[tuple[str, int], "Slot"] = field(default_factory=dict)
    is_stopping: bool = False
    _recent_cases: dict[int, Shared] = field(default_factory=dict)

    @property
    def is_ending(self) -> bool:
        return self.is_stopping or self.coordinator.is_over

    def count(self, state: State) -> int:
        return sum(slot.state is state for slot in self.slots.values())

    def ready_to_send(self, news: News) -> News:
        """Every case goes to every worker, and pickling it for each would be most of our work."""
        shared = [self._pickled(each) if isinstance(each, Shared) else each for each in news.shared]
        return replace(news, shared=shared)

    def _pickled(self, case: Shared) -> Shared:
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
