"""Help in two plain columns. Typer's own tables have five, which leave no room for the text."""

from collections import defaultdict
from collections.abc import Callable
from textwrap import wrap
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

_WIDEST_FLAGS = 24
_Row = tuple[str, str]


def _row(option: TyperOption) -> _Row:
    flags, text = ", ".join(sorted(option.opts, key=len)), option.help or ""
    if option.secondary_opts:
        text += f" Opposite: {option.secondary_opts[0]}."
    if not option.is_flag:
        flags += f" {option.metavar or str(option.name).upper()}"
    if option.required:
        text += " Required."
    elif option.show_default and not option.is_flag and option.default is not None:
        text += f" Default: {option.default}." * ("Default" not in text)
    return flags, text


def _write(formatter: Any, title: str, rows: list[_Row], width: int) -> None:  # noqa: ANN401
    """Click's own lists cut a command's summary short, and break flags at their hyphens."""
    formatter.write(f"\n{title}:\n")
    for name, text in rows:
        lines = wrap(text, max(20, formatter.width - width - 4), break_on_hyphens=False) or [""]
        for number, line in enumerate(lines):
            formatter.write(f"  {'' if number else name:<{width}}  {line}\n")


class _Command(TyperCommand):
    # Click's classes are not named, as newer Typers have their own private copies.
    def collect_usage_pieces(self, ctx: Any) -> list[str]:  # noqa: ANN401
        arguments = [each for each in self.get_params(ctx) if not isinstance(each, TyperOption)]
        names = [(each.metavar or str(each.name).upper(), each.required) for each in arguments]
        return ["[OPTIONS]", *(name if required else f"[{name}]" for name, required in names)]

    def format_options(self, ctx: Any, formatter: Any) -> None:  # noqa: ANN401
        sections = defaultdict[str, list[_Row]](list, {"Arguments": [], "Options": []})
        for each in self.get_params(ctx):
            if not isinstance(each, TyperOption):
                sections["Arguments"].append((each.metavar or "", getattr(each, "help", "") or ""))
            elif not each.hidden:
                sections[each.rich_help_panel or "Options"].append(_row(each))
        for title, rows in sections.items():
            if rows:
                _write(formatter, title, rows, _WIDEST_FLAGS)


class Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:  # noqa: ANN401
        rows = [(name, (each.help or "").split("\n\n")[0]) for name, each in self.commands.items()]
        _write(formatter, "Commands", rows, max(len(name) for name, _ in rows))


def command_of(name: str, run: Callable[..., None], parsing: dict[str, Any] | None) -> Any:  # noqa: ANN401
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, cls=_Command, context_settings=parsing)(run)
    return typer.main.get_command(app)
