"""What `explain` measures. The campaign's folder keeps the latest, for the report."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import msgspec

from backtalk._model.errors import SetupError
from backtalk._model.outcome import Exchange, Location
from backtalk._store.files import require_plain_file, write_file

_FILE = "survey.json"


class Origin(StrEnum):
    """Where a compared value comes from."""

    UNKNOWN = "unknown"
    VARIABLE = "variable"
    """A global one, or a field of what it points to."""
    CALL = "call"
    IMPORT = "import"
    """The result of a function of another module, such as the C library."""


class Value(NamedTuple):
    data: bytes
    """Text, or a little-endian number."""
    is_private: bool = False
    """Text that is neither in the program nor in a request, and so may be a key of the server's."""


@dataclass(frozen=True, kw_only=True)
class Condition:
    """`left relation right` would have to hold for the branch to be taken."""

    relation: str
    is_text: bool = False
    is_signed: bool = False
    origin: Origin = Origin.UNKNOWN
    name: str = ""
    """Of the variable or the function that `left` comes from."""
    argument: str = ""
    """A string constant that this function is given."""
    pairs: tuple[tuple[Value, Value], ...] = ()
    """The commonest values of `left` and `right`."""
    distinct: int = 0
    """How many different pairs were seen."""
    is_right_fixed: bool = False
    cases: int = 0
    """How many cases they were seen in."""
    token: bytes = b""
    """`right` as a request would hold it, if `left` is taken from requests."""


@dataclass(frozen=True, kw_only=True)
class Blocker:
    """A branch that is reached, and has a side that is never taken."""

    place: Location
    size: int
    """The unreached code behind it, less what lies behind the blockers that rank higher."""
    unit: str
    """`line`, or `block` without debug information."""
    first_missed: Location | None = None
    functions: tuple[str, ...] = ()
    """The largest of those behind it that are never called."""
    strings: tuple[str, ...] = ()
    """Without source lines, some of those that the code behind it uses."""
    is_switch: bool = False
    condition: Condition | None = None
    case_id: int | None = None
    """The nearest case. None if only the server's start reaches the branch."""
    exchanges: tuple[Exchange, ...] = ()
    """Of that case, up to the request that reaches the branch."""


class Handler(NamedTuple):
    """A function that is never called, and that no branch leads to."""

    place: Location
    size: int
    """With the unreached code that it calls."""
    unit: str
    name: str = ""
    """The string that a table has beside it."""


class FunctionReach(NamedTuple):
    name: str
    line: int
    reached: int
    total: int


@dataclass(frozen=True, kw_only=True)
class FileReach:
    """A source file in lines, or a module's code without debug information in blocks."""

    path: str
    unit: str
    reached: int
    total: int
    functions: tuple[FunctionReach, ...]
    reached_lines: tuple[int, ...] = ()
    missed_lines: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Survey:
    cases: int
    files: tuple[FileReach, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    handlers: tuple[Handler, ...] = ()
    limit: str = ""
    """Why it says less than it could, and what would help."""
    sources: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each recorded path, where that file was found, and its digest."""

    @property
    def source_paths(self) -> dict[str, list[tuple[str, int]]]:
        """Each with the names and lines of its functions."""
        files = (each for each in self.files if each.unit == "line")
        return {file.path: [each[:2] for each in file.functions] for file in files}


def save_survey(folder: Path, survey: Survey) -> None:
    write_file(folder, _FILE, json.dumps(msgspec.to_builtins(survey)).encode(), 0o600)


def _number(text: str) -> int:
    if abs(number := int(text)) >> 64:
        raise ValueError("a number is too large")
    return number


def load_survey(folder: Path) -> Survey | None:
    require_plain_file(path := folder / _FILE, for_writing=False)
    try:
        return msgspec.convert(json.loads(path.read_bytes(), parse_int=_number), Survey)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SetupError(
            f"Cannot read {path}: {error}.", f"Delete it, or run `backtalk explain {folder}` again."
        ) from None
