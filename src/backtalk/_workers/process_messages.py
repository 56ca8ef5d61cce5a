"""What passes between a worker and the process that started it, besides the job and its events."""

from dataclasses import dataclass
from pathlib import Path

from backtalk._model.settings.target import Target


@dataclass(frozen=True)
class Assignment:
    target: Target
    environment: dict[str, str]
    import_path: list[str]
    leave_out: Path | None
    """A folder that is never copied into the sandbox."""


@dataclass(frozen=True)
class Done:
    result: object


@dataclass(frozen=True)
class Failed:
    error: Exception
