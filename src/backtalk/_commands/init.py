"""`init`: a commented backtalk.toml, from the flags and from what `check` has learned."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from textwrap import wrap

import tomli_w

from backtalk._commands.check import CheckReport
from backtalk._commands.config import USUAL_FILE
from backtalk._model.errors import SetupError
from backtalk._model.settings.options import SETTINGS, Given, Setting
from backtalk._model.text import printable
from backtalk._protocols.registry import BUILTIN_NAMES

_HEAD = """\
# Options for backtalk's commands, which read this file when they are run in its folder.
# Each key is a flag of `backtalk fuzz`, and a flag wins over the file.
"""
_COMMENT_WIDTH = 98
_SUGGESTED: Given = {
    "seeds": (Path("seeds"),),
    "dictionaries": (Path("tokens.dict"),),
    "seconds": "10m",
    "until_quiet": "5m",
    "ignore": ("SIGSEGV in read_item",),
}


def require_no_config() -> None:
    if os.path.lexists(USUAL_FILE):
        raise _exists()


def _exists() -> SetupError:
    return SetupError(
        f"{USUAL_FILE} exists already, and is left as it is.",
        "Edit it, or move it away and run this again.",
    )


def holds_secrets(given: Given) -> bool:
    return any(SETTINGS[name].option.is_secret for name in given)


def write_config(given: Given, report: CheckReport) -> Path:
    content = "\n".join((_HEAD, *_paragraphs(given, report)))
    try:
        data = content.encode()
    except UnicodeEncodeError:
        raise SetupError(
            "The command or an option has bytes that are not UTF-8, which TOML cannot hold.",
            "Rename the file that has them, or go on with flags.",
        ) from None
    mode = 0o600 if holds_secrets(given) else 0o666
    try:
        with open(USUAL_FILE, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(data)
    except FileExistsError:
        raise _exists() from None
    return USUAL_FILE


def _paragraphs(given: Given, report: CheckReport) -> Iterator[str]:
    target, address = report.target, report.address
    values: Given = {name: given[name] for name in ("command", "connect") if name in given}
    values |= {"protocol": target.protocol, "transport": address.transport}
    for name, value in (values | given).items():
        yield _paragraph(SETTINGS[name], value)
    # Both are found anew at each start. A fixed value would be wrong once the server changes.
    found: Given = {"executor": report.executor}
    if not target.remote:
        found |= {"socket": address.path} if address.path else {"port": address.port}
    yield "# What backtalk found by itself. Remove a `#` to fix that value.\n"
    yield from _suggestions(found, given)
    yield "# Other options that are often wanted.\n"
    yield from _suggestions(_SUGGESTED, given)


def _suggestions(values: Given, given: Given) -> Iterator[str]:
    for name, value in values.items():
        if name not in given:
            yield _paragraph(SETTINGS[name], value, is_active=False)


def _paragraph(setting: Setting, value: object, is_active: bool = True) -> str:
    text = setting.option.help.replace("{protocols}", ", ".join(BUILTIN_NAMES))
    lines = [f"# {line}" for line in wrap(text, _COMMENT_WIDTH, break_on_hyphens=False)]
    for line in _assignment(setting, value).split("\n"):
        lines.append(line if is_active else f"# {printable(line)}")
    return "\n".join(lines) + "\n"


def _assignment(setting: Setting, value: object) -> str:
    if setting.is_switch:
        return f"{setting.flags[0][2:]} = {str(value == setting.option.sets[0]).lower()}"
    key = setting.flags[-1][2:]
    if not isinstance(value, tuple):
        return _toml(key, value)
    if setting.name == "command":
        return _toml(key, shlex.join(value))
    # Not as a table, which would swallow the keys below it.
    items = ["=".join(each) if isinstance(each, tuple) else each for each in value]
    return f"{key} = [{', '.join(_toml('', each).partition(' = ')[2] for each in items)}]"


def _toml(key: str, value: object) -> str:
    return tomli_w.dumps({key: value if isinstance(value, int | float) else str(value)}).strip()
