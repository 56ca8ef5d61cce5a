"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from backtalk._protocols.registry import BUILTIN_NAMES

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(ms|min|[smhd])? *")
INPUTS, SERVER = "Protocol and seeds", "The server"


def parse_duration(text: str | float) -> float:
    """Seconds, from the likes of 90, 90s, 5m, 1h30m and 250ms."""
    text = str(text).strip().lower()
    parts = _AMOUNT.findall(text)
    unitless = len(parts) > 1 and not all(unit for _, unit in parts)
    seconds = sum(float(amount) * _UNIT_SECONDS[unit or "s"] for amount, unit in parts)
    if _AMOUNT.sub("", text) or unitless or not seconds:
        raise typer.BadParameter(f"{text!r} is not a time above zero. Write 90s, 5m, 2h or 250ms.")
    return seconds


Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="-- SERVER ARGS", help="The server's command.", show_default=False),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's folder.")]
ProtocolName = Annotated[
    str | None,
    typer.Option(
        "-p",
        "--protocol",
        metavar="NAME",
        help=f"{', '.join(BUILTIN_NAMES)}, or a Python file. Default: recognised.",
        rich_help_panel=INPUTS,
    ),
]
Port = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=65535,
        metavar="N",
        help="The server's port. Default: discovered.",
        rich_help_panel=SERVER,
    ),
]
Udp = Annotated[
    bool | None,
    typer.Option(
        "--udp/--tcp",
        help="The transport. Default: as in the seeds, or the protocol's usual one.",
        show_default=False,
        rich_help_panel=SERVER,
    ),
]
NoSandbox = Annotated[
    bool | None,
    typer.Option(
        "--no-sandbox/--sandbox",
        help="Give the server your real files and network. Only for a throw-away machine.",
        show_default=False,
        rich_help_panel=SERVER,
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="DIR", help="A new folder for the campaign."),
]
Time = Annotated[
    float | None,
    typer.Option("--time", parser=parse_duration, metavar="T", help="Stop after 90s, 5m, 2h, ..."),
]
RandomSeed = Annotated[
    int | None, typer.Option("--seed", metavar="N", help="Seed for the random generator.")
]
ShowSecrets = Annotated[
    bool, typer.Option("--show-secrets", help="Do not mask passwords and other credentials.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
