"""Reading a campaign, whether it is running or not."""

import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from backtalk._model.errors import SetupError
from backtalk._model.events import (
    Answered,
    Count,
    Entry,
    Finding,
    Notice,
    Reach,
    Sample,
    Status,
    Topic,
    Transition,
)
from backtalk._model.outcome import State
from backtalk._model.roles import Seed
from backtalk._store.codec import Messages, Settings, decode_case, decode_finding, decode_settings
from backtalk._store.files import is_locked
from backtalk._store.opening import open_database, well_typed
from backtalk._store.schema import DATABASE, is_campaign

_UNREADABLE = (
    *(sqlite3.Error, OSError, re.error, ValueError, TypeError, LookupError),
    *(AttributeError, ArithmeticError, RecursionError),
)

Figures = dict[str, int]

_STATE_FIGURES = "visits", "selections", "finds"
_MUTATION_FIGURES = "execs", "invalid", "finds"


class CampaignReader:
    _writes = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not is_campaign(folder):
            raise SetupError(
                f"There is no campaign in {folder}.",
                "Name the folder that `backtalk fuzz` wrote to (its -o).",
            )
        with self._reading():
            self._database, self._version = open_database(folder, self._writes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            raise SetupError(
                f"Cannot read {self.folder / DATABASE}: {error}.",
                "Check its permissions. If it is damaged, `sqlite3 FILE .recover` may save it.",
            ) from None

    def _setting(self, name: str) -> str:
        row = self._database.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return str(row[0])

    @property
    def is_running(self) -> bool:
        return is_locked(self.folder)

    def settings(self) -> Settings:
        with self._reading():
            return decode_settings(self._setting("settings"))

    def status(self) -> Status:
        with self._reading():
            counts = {
                table: self._database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
                for table in ("corpus", "findings")
            }
            return _status_of(json.loads(self._setting("status")) | counts)

    def is_untested(self) -> bool:
        """Whether the latest run has ended, or is still, short of its first mutant."""
        with self._reading():
            before = self._rows("SELECT value FROM settings WHERE name = 'mutants before'")
            return any(int(count) == self.status().mutants for (count,) in before)

    def _rows(self, query: str) -> list[Any]:
        return self._database.execute(query).fetchall()

    def entries(self) -> list[Entry]:
        with self._reading():
            rows, get = self._rows("SELECT * FROM corpus ORDER BY id"), Messages(self._database).get
            return [
                well_typed(Entry(id, decode_case(text, get), *rest)) for id, text, *rest in rows
            ]

    def findings(self) -> list[Finding]:
        with self._reading():
            cursor = self._database.execute("SELECT * FROM findings ORDER BY id")
            names, messages = [column[0] for column in cursor.description], Messages(self._database)
            rows = (dict(zip(names, values, strict=True)) for values in cursor.fetchall())
            return [well_typed(decode_finding(row, messages)) for row in rows]

    def transitions(self) -> list[Transition]:
        with self._reading():
            rows = self._rows("SELECT * FROM transitions ORDER BY 1, 2")
            return [
                well_typed(Transition(a, b, tuple(json.loads(labels)))) for a, b, labels in rows
            ]

    def seeds(self) -> list[Seed]:
        """The entries that have been played, with their latest replies."""
        with self._reading():
            replies = {
                id: well_typed(Answered(tuple(map(tuple, json.loads(states))), bool(is_final)))
                for id, states, is_final in self._rows("SELECT * FROM replies")
            }
        return [
            Seed(each.id, each.case, got.states, got.is_final, initial=each.parent is None)
            for each in self.entries()
            if (got := replies.get(each.id))
        ]

    def sent_requests(self) -> dict[int, list[bytes]]:
        """What each entry sent when it was last played, by id."""
        with self._reading():
            rows, get = self._rows("SELECT * FROM sent"), Messages(self._database).get
            return {id: list(map(get, json.loads(text))) for id, text in rows}

    def counts(self) -> dict[Count, int]:
        with self._reading():
            counts = {}
            for topic, subject, figure, n in self._rows("SELECT * FROM counters ORDER BY 1, 2, 3"):
                count = well_typed(Count(Topic(topic), tuple(json.loads(subject)), figure))
                if len(count.subject) != {Topic.FILTER: 0, Topic.TRANSITION: 2}.get(count.topic, 1):
                    raise ValueError("a stored count has an invalid subject")
                counts[count] = int(n)
            return counts

    def timeline(self) -> list[Sample]:
        """Ever further apart as the campaign ages. The last is the latest status."""
        with self._reading():
            rows = self._rows("SELECT unix_time, status FROM timeline ORDER BY elapsed_s")
            return [
                well_typed(Sample(time, _status_of(json.loads(status)))) for time, status in rows
            ]

    def saved_parts(self) -> dict[str, bytes]:
        with self._reading():
            return dict(self._rows("SELECT CAST(name AS TEXT), CAST(state AS BLOB) FROM parts"))

    def notices(self) -> list[Notice]:
        with self._reading():
            rows = self._rows("SELECT text, warning FROM log ORDER BY id")
            return [well_typed(Notice(text, bool(warning))) for text, warning in rows]


@dataclass(frozen=True)
class Statistics:
    states: dict[State, Figures]
    transition_visits: dict[tuple[str, ...], int]
    mutations: dict[str, Figures]
    filter: Figures
    """Empty unless a filter has run."""


def statistics_of(counts: Mapping[Count, int]) -> Statistics:
    result = Statistics({}, {}, {}, {})
    for (topic, subject, figure), value in counts.items():
        match topic:
            case Topic.STATE:
                row = result.states.setdefault(subject[0], dict.fromkeys(_STATE_FIGURES, 0))
                row[figure] = value
            case Topic.MUTATION:
                row = result.mutations.setdefault(subject[0], dict.fromkeys(_MUTATION_FIGURES, 0))
                row[figure] = value
            case Topic.TRANSITION:
                result.transition_visits[subject] = value
            case Topic.FILTER:
                result.filter[figure] = value
    return result


def _status_of(stored: dict[str, Any]) -> Status:
    figures = dict(stored)
    coverage = tuple(well_typed(Reach(**each)) for each in figures.pop("coverage", ()))
    return well_typed(Status(**figures, coverage=coverage))
