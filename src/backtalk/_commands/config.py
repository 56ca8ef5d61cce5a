"""backtalk.toml, which holds any setting under the name of its long flag."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from backtalk._model.errors import SetupError
from backtalk._model.settings.options import SETTINGS, Given, Setting
from backtalk._seeds.files import read_toml
from backtalk._store.schema import is_campaign

USUAL_FILE = Path("backtalk.toml")
_KEYS = {
    flag.removeprefix("--"): setting
    for setting in SETTINGS.values()
    for flag in setting.flags
    if flag.startswith("--")
}


@dataclass(frozen=True)
class Config:
    file: Path = USUAL_FILE
    values: Given = field(default_factory=dict)
    protocol_table: dict[str, Any] | None = None
    """The user's own framing and states."""

    @classmethod
    def find(cls, given: Path | None) -> Self:
        """Read the given file or folder. With none, read backtalk.toml if it is here."""
        file = given / USUAL_FILE if given and given.is_dir() else given or USUAL_FILE
        if not (given or file.is_symlink() or file.exists()):
            return cls()
        if not given and any(map(is_campaign, (Path.cwd(), *Path.cwd().parents))):
            raise SetupError(
                f"{file} lies in a campaign's folder, and options are never taken from one.",
                f"Run this from elsewhere or, if the file is your own, give --config {file}.",
            )
        document = read_toml(file)
        _refuse_misplaced(file, document)
        table = document.pop("protocol") if isinstance(document.get("protocol"), dict) else None
        values: Given = {}
        for key, written in document.items():
            setting = _setting_for(file, key, written)
            value = _value(setting, file, key, written)
            if values.setdefault(setting.name, value) != value:
                raise SetupError(f"{file} sets {key} twice, by two names.", "Remove one of them.")
        return cls(file, values, table)


def _plain(key: str) -> str:
    return key.replace("_", "-").strip("-").lower()


def _refuse_misplaced(file: Path, document: dict[str, Any]) -> None:
    """In TOML, a line that is added at the end of the file belongs to its last table."""
    for name in ("protocol", "env"):
        table = document.get(name)
        for key in table if isinstance(table, dict) else ():
            is_variable = name == "env" and key.isupper()
            if _plain(key) in _KEYS and not is_variable:
                raise SetupError(
                    f"In {file}, {key} stands below [{name}], which makes it part of that table.",
                    f"Move it above the line [{name}].",
                )


def _setting_for(file: Path, key: str, written: object) -> Setting:
    if setting := _KEYS.get(_plain(key)):
        return setting
    nearest = get_close_matches(_plain(key), _KEYS, 1)
    raise SetupError(
        f"{file} sets {key!r}, which is not an option.",
        f"Did you mean {nearest[0]}?"
        if nearest and not isinstance(written, dict)
        else "Write each option at the top of the file, by its name in `backtalk fuzz --help`.",
    )


def _value(setting: Setting, file: Path, key: str, written: object) -> object:
    label = f"In {file}, {key}"
    if setting.is_switch:
        if not isinstance(written, bool):
            raise SetupError(f"{label} cannot be {written!r}.", "Give true or false.")
        is_first_flag = setting.flags[0] == f"--{_plain(key)}"
        return setting.option.sets[0 if written == is_first_flag else 1]
    if setting.name == "command" and isinstance(written, str):
        with suppress(ValueError):
            written = shlex.split(written)
    elif setting.is_list and not isinstance(written, list | dict):
        written = [written]
    value = setting.convert(written, label)
    if setting.name == "protocol" and value.lower().endswith(".py"):
        return str(file.parent / value)
    if setting.item_kind is not Path:
        return value
    if setting.is_list:
        return tuple(file.parent / each.expanduser() for each in value)
    return file.parent / value.expanduser()
