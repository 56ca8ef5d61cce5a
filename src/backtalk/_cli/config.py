"""backtalk.toml: any option, under its long flag's name. Flags win."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin, get_type_hints

import typer

from backtalk._cli.options.campaign import JOBS_WANTED, CampaignOptions, parse_jobs
from backtalk._cli.options.cluster import ClusterOptions
from backtalk._cli.options.groups import is_given
from backtalk._cli.options.search import SearchOptions
from backtalk._cli.options.target import TargetOptions
from backtalk._model.errors import SetupError
from backtalk._seeds.toml import read_toml
from backtalk._store.schema import is_campaign

_USUAL_FILE = Path("backtalk.toml")
_OPTIONS = {
    name: hint
    for group in (TargetOptions, CampaignOptions, SearchOptions, ClusterOptions)
    for name, hint in get_type_hints(group, include_extras=True).items()
}
# A switch may be written by either of its flags.
_OPPOSITES = {
    flags.partition("/--")[2].replace("-", "_"): name
    for name, hint in _OPTIONS.items()
    if isinstance(flags := get_args(hint)[1].default, str) and "/" in flags
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_LISTS = {
    "TITLE": 'a list of titles, such as ["SIGSEGV in read_item"]',
    "REGEX": "a list of regular expressions, such as ['^FATAL']",
    "STATE": 'a list of states in quotes, such as ["500"]',
    "PROGRAM": 'a list of programs or commands, such as ["./server-asan"]',
}
_TIME_WANTED = 'a time above zero, such as "90s", "5m" or "250ms"'

Group = TypeVar("Group", TargetOptions, CampaignOptions, SearchOptions, ClusterOptions)
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Options in TOML. Default: backtalk.toml, if it is here.",
        readable=False,
    ),
]


@dataclass(frozen=True)
class Config:
    file: Path = _USUAL_FILE
    values: dict[str, Any] = field(default_factory=dict)
    protocol_table: dict[str, Any] | None = None
    """The user's own framing and states."""

    @classmethod
    def find(cls, given: Path | None) -> Self:
        file = given / _USUAL_FILE if given and given.is_dir() else given or _USUAL_FILE
        if not (given or file.is_symlink() or file.exists()):
            return cls()
        if not given and any(map(is_campaign, (Path.cwd(), *Path.cwd().parents))):
            raise SetupError(
                f"{file} lies in a campaign's folder, and options are never taken from one.",
                f"Run this from elsewhere or, if the file is your own, give --config {file}.",
            )
        document = read_toml(file)
        table = document.pop("protocol") if isinstance(document.get("protocol"), dict) else None
        if misplaced := [key for key in table or () if _name(key) in _OPTIONS]:
            raise SetupError(
                f"In {file}, {misplaced[0]} stands below [protocol], which makes it part of that.",
                "Move it above the line [protocol].",
            )
        values: dict[str, Any] = {}
        for key, written in document.items():
            name, value = _option(file, key, written)
            if values.setdefault(name, value) != value:
                raise SetupError(f"{file} sets {key} twice, by two names.", "Remove one of them.")
        return cls(file, values, table)

    def fill(self, group: Group) -> Group:
        """The flags, and this file's values for those that were not given."""
        missing = [name for name, value in vars(group).items() if not is_given(value)]
        return replace(group, **{name: self.values.get(name) for name in missing})


def _name(key: str) -> str:
    return key.strip("-").replace("-", "_").lower()


def _option(file: Path, key: str, written: object) -> tuple[str, object]:
    name = _OPPOSITES.get(_name(key), _name(key))
    if name not in _OPTIONS:
        nearest = get_close_matches(name, [*_OPTIONS, *_OPPOSITES], 1)
        raise SetupError(
            f"{file} sets {key!r}, which is not an option.",
            f"Did you mean {nearest[0].replace('_', '-')}?"
            if nearest and not isinstance(written, dict)
            else "Write each option at the top of the file, by its name in `backtalk fuzz --help`.",
        )
    optional, option = get_args(_OPTIONS[name])
    try:
        value = _converted(written, get_args(optional)[0], option, file.parent)
    except ValueError as wanted:
        raise SetupError(f"In {file}, {key} cannot be {written!r}.", f"Write {wanted}.") from None
    if name == "protocol" and str(value).endswith(".py"):
        value = str(file.parent / str(value))
    return name, not value if _name(key) in _OPPOSITES else value


def _converted(value: object, kind: Any, option: Any, folder: Path) -> object:  # noqa: ANN401
    """Raises ValueError with what was wanted."""
    if kind == list[str] and option.metavar in _LISTS:
        texts = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(_LISTS[option.metavar])
        return texts
    if kind == list[str]:
        with suppress(ValueError):
            value = shlex.split(value) if isinstance(value, str) else value
        if not (isinstance(value, list) and all(type(word) in (str, int) for word in value)):
            raise ValueError('a list of words, such as ["./server", "-c", "test.conf"]')
        return list(map(str, value))
    if get_origin(kind) is list:
        items = value if isinstance(value, list) else [value]
        return [_converted(item, get_args(kind)[0], option, folder) for item in items]
    if kind is Path:
        if value == "":
            raise ValueError('a path, or "." for the folder of this file')
        return folder / Path(str(_converted(value, str, option, folder))).expanduser()
    if option.parser:
        with suppress(typer.BadParameter):
            return option.parser(value)
        raise ValueError(JOBS_WANTED if option.parser is parse_jobs else _TIME_WANTED)
    if issubclass(kind, StrEnum):
        with suppress(ValueError):
            return kind(str(value).lower())
        raise ValueError(f"one of: {', '.join(kind)}")
    if kind in (int, float) and type(value) in (str, int):
        with suppress(ValueError):
            value = kind(value)
    if type(value) is not kind:
        raise ValueError(_KINDS[kind])
    if isinstance(value, int | float) and option.min is not None:
        limit = f"to {option.max}" if option.max else "up"
        if not option.min <= value <= (option.max or value):
            raise ValueError(f"a number from {option.min} {limit}")
    return value
