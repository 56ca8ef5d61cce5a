"""Flags, derived from the declared settings, and the few options that are not settings."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from backtalk._model.settings.declaration import DURATION, parse_duration
from backtalk._model.settings.options import PERMISSIONS, Given, Group, Setting
from backtalk._protocols.registry import BUILTIN_NAMES

_AGAIN = "If the campaign had them, as they are never taken from its folder"

PERMISSIONS_AGAIN = tuple(
    replace(each, option=replace(each.option, help=each.option.again, panel=_AGAIN))
    for each in PERMISSIONS
)
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's folder.")]
ShowSecrets = Annotated[
    bool, typer.Option("--show-secrets", help="Do not mask passwords and other credentials.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SourceRoot = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the source is. Default: where it was compiled."),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Options in TOML. Default: backtalk.toml, if it is here.",
        readable=False,
    ),
]


def duration_in(text: str | float) -> object:
    """Typer's parser for a time that is not a setting."""
    try:
        return parse_duration(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not {DURATION.wanted}.") from None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer two kinds of parameter as several flags.

    One of the type `Annotated[Given, group]` gets the values given for that group of settings.
    A dataclass gets its fields, which are Typer's options.
    """
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Group] = {}
    classes: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        match get_args(parameter.annotation):
            case (kind, group) if kind == Given:
                groups[name] = group
                parameters += map(_parameter, group)
            case _ if is_dataclass(parameter.annotation):
                classes[name] = parameter.annotation
                parameters += inspect.signature(classes[name]).parameters.values()
            case _:
                parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def expanded(**values: Any) -> None:  # noqa: ANN401
        for name, group in groups.items():
            values[name] = _take(group, values)
        for name, kind in classes.items():
            values[name] = kind(**{field.name: values.pop(field.name) for field in fields(kind)})
        command(**values)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded


def _parameter(setting: Setting) -> inspect.Parameter:
    """Typer only collects the text. The setting checks it."""
    kind = bool if setting.is_switch else list[str] if setting.is_list else str
    details: dict[str, Any] = {"help": _help(setting), "show_default": False}
    if not setting.is_switch:
        details["metavar"] = setting.syntax.metavar
    if setting.name == "command":
        declaration = typer.Argument(**details)
    else:
        flags = ["/".join(setting.flags)] if setting.is_switch else setting.flags
        declaration = typer.Option(*flags, rich_help_panel=setting.option.panel, **details)
    return inspect.Parameter(
        f"setting_{setting.name}",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, declaration],
    )


def _help(setting: Setting) -> str:
    text = setting.option.help.replace("{protocols}", ", ".join(BUILTIN_NAMES))
    if setting.is_switch or setting.name == "command":
        return text
    if setting.choices:
        text += f" One of: {', '.join(setting.choices)}."
    if setting.is_list:
        text += " Repeatable."
    elif setting.default and setting.syntax is DURATION:
        text += f" Default: {setting.default:g}s."
    elif setting.default:
        text += f" Default: {setting.default}."
    return text


def _take(group: Group, values: dict[str, Any]) -> Given:
    given = {}
    for setting in group:
        value = values.pop(f"setting_{setting.name}")
        if setting.is_switch and value is not None:
            given[setting.name] = setting.option.sets[0 if value else 1]
        elif value not in (None, []):
            given[setting.name] = setting.convert(value, setting.flag_for(value))
    return given
