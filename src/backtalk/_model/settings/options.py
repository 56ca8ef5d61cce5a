"""All declared settings, in the groups that commands take, and the check of a given value."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from enum import StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec

from backtalk._model.errors import SetupError
from backtalk._model.settings.declaration import FOLDER, Option, Syntax
from backtalk._model.settings.search import Search, SearchShorthand
from backtalk._model.settings.target import Inputs, Limits, Remote, Target, Variables
from backtalk._model.settings.workers import ClusterSettings, WorkerSettings

Given = dict[str, Any]
"""The values that a user gave, checked, by their settings' names."""
_Owner = TypeVar("_Owner")

_WANTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    Path: 'a path, or "." for this folder',
}


@dataclass(frozen=True, kw_only=True)
class NewCampaign:
    output: Annotated[Path, Option("A new folder for the campaign.", "-o --output", FOLDER)] = Path(
        "backtalk-out"
    )
    random_seed: Annotated[int | None, Option("Seed for the random generator.", "--seed")] = None


@dataclass(frozen=True)
class Setting:
    name: str
    field: str
    kind: Any
    """The type of a given value."""
    default: object
    """None if it has no fixed one."""
    option: Option

    @property
    def is_list(self) -> bool:
        return get_origin(self.kind) is tuple

    @property
    def item_kind(self) -> Any:  # noqa: ANN401
        return get_args(self.kind)[0] if self.is_list else self.kind

    @property
    def choices(self) -> list[str]:
        kind = self.item_kind
        is_enum = not get_origin(kind) and issubclass(kind, StrEnum)
        return list(map(str, kind)) if is_enum else []

    @property
    def is_switch(self) -> bool:
        return self.kind is bool or "/" in self.option.flags

    @property
    def flags(self) -> list[str]:
        """A switch has two, which stand for the two values in `option.sets`."""
        if self.option.flags:
            return self.option.flags.replace("/", " ").split()
        words = self.name.replace("_", "-")
        return [f"--{words}", f"--no-{words}"] if self.is_switch else [f"--{words}"]

    @property
    def syntax(self) -> Syntax:
        usual = "NAME" if self.choices else "PATH" if self.item_kind is Path else "N"
        return self.option.syntax or Syntax(usual)

    def flag_for(self, value: object) -> str:
        """What a message calls this setting when it has that value."""
        if self.name == "command":
            return "a server's command"
        return self.flags[self.option.sets.index(value) if self.is_switch else -1]

    def convert(self, value: object, label: str) -> Any:  # noqa: ANN401
        """Check a value from a flag, backtalk.toml or the API. An error calls it `label`."""
        if not self.is_list:
            return self._convert_item(value, label)
        if isinstance(value, Mapping) and self.kind == Variables:
            value = [(name, _path_as_text(text)) for name, text in value.items()]
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise self._refusal(value, label, "a list, with one item for each")
        return tuple(self._convert_item(each, label) for each in value)

    def _convert_item(self, given: object, label: str) -> object:
        value, kind, option = _path_as_text(given), self.item_kind, self.option
        with suppress(ValueError, OverflowError):
            if self.syntax.parse:
                return self.syntax.parse(value)
            if kind is Path:
                return Path(msgspec.convert(value, Annotated[str, msgspec.Meta(min_length=1)]))
            if isinstance(value, str) and (self.choices or kind in (int, float)):
                value = kind(value.lower())
            if option.least is not None:
                kind = Annotated[kind, msgspec.Meta(ge=option.least, le=option.most)]
            # A number may be of another type, as 1e6 is for a count.
            return msgspec.convert(value, kind, strict=isinstance(value, str))
        raise self._refusal(given, label, self._wanted())

    def _wanted(self) -> str:
        if self.syntax.wanted:
            return self.syntax.wanted
        if self.choices:
            return f"one of: {', '.join(self.choices)}"
        wanted, least, most = _WANTED[self.item_kind], self.option.least, self.option.most
        if least is None:
            return wanted
        return f"{wanted} from {least} up" if most is None else f"{wanted} from {least} to {most}"

    def _refusal(self, value: object, label: str, wanted: str) -> SetupError:
        if self.option.is_secret:
            return SetupError(f"{label} is not written correctly.", f"Give {self._wanted()}.")
        return SetupError(f"{label} cannot be {value!r}.", f"Give {wanted}.")


Group = tuple[Setting, ...]


def _path_as_text(value: object) -> object:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def settings_of(*owners: Any) -> Group:  # noqa: ANN401
    """The settings that these dataclasses declare."""
    settings = []
    for field in (field for owner in owners for field in fields(owner)):
        if get_origin(field.type) is Annotated:
            kind, option = get_args(field.type)
            if isinstance(kind, UnionType):
                (kind,) = set(get_args(kind)) - {NoneType}
            default = None if field.default is MISSING else field.default
            name = option.name or field.name
            settings.append(Setting(name, field.name, option.given_as or kind, default, option))
    return tuple(settings)


def build(owner: type[_Owner], given: Given, **made: object) -> _Owner:
    """An instance with the given values, and with the fields that were `made` from such values."""
    values = {each.field: given[each.name] for each in settings_of(owner) if each.name in given}
    return owner(**values | made)


def only(given: Given, group: Group) -> Given:
    return {each.name: given[each.name] for each in group if each.name in given}


def without(given: Given, group: Group) -> Given:
    names = {each.name for each in group}
    return {name: value for name, value in given.items() if name not in names}


def named(*names: str) -> Group:
    return tuple(SETTINGS[name] for name in names)


INPUTS = settings_of(Inputs)
REMOTE = settings_of(Remote)
SERVER = settings_of(Target) + REMOTE
TARGET = INPUTS + SERVER
LIMITS = settings_of(Limits)
WORKERS = settings_of(WorkerSettings)
SEARCH = settings_of(Search, SearchShorthand)
CLUSTER = settings_of(ClusterSettings)
CAMPAIGN = settings_of(NewCampaign) + LIMITS + WORKERS + SEARCH
SETTINGS = {each.name: each for each in TARGET + CAMPAIGN + CLUSTER}

LOCAL = tuple(each for each in SERVER if each.option.is_local)
PERMISSIONS = tuple(each for each in SERVER if each.option.again)
RESUME = LIMITS + WORKERS + SEARCH + CLUSTER + PERMISSIONS + named("ignore")
