"""How a setting is declared: as a dataclass's field that is annotated with an `Option`.

    max_tasks: Annotated[int, Option("How many tasks one case may start.", least=1)] = 256

From this line come the flag `--max-tasks`, the key in backtalk.toml, the stored value and the
API's argument. options.py lists the classes that are searched for such fields.
"""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(ms|min|[smhd])? *")


@dataclass(frozen=True)
class Syntax:
    """How a value is written, where its type does not say enough. In a list, this is each item."""

    metavar: str
    wanted: str = ""
    """Completes the sentence "Give ..." in an error."""
    parse: Callable[[Any], object] | None = None
    """Raises ValueError."""


@dataclass(frozen=True)
class Option:
    help: str
    """The choices, the default and whether it repeats are added to this."""
    flags: str = ""
    """Such as "-p --protocol", or "--udp/--tcp" for a switch. By default, the setting's name."""
    syntax: Syntax | None = None
    _: KW_ONLY
    panel: str | None = None
    """The heading that it has in --help."""
    least: float | None = None
    most: float | None = None
    sets: tuple[object, object] = (True, False)
    """The values that a switch's two flags stand for."""
    name: str = ""
    """Its name in the API, if that is not the field's."""
    given_as: object = None
    """The type that the user gives, if the field holds something that is made from that."""
    adds: bool = False
    """Flags add to the list in backtalk.toml, and do not replace it."""
    is_local: bool = False
    """It is only for a server that backtalk starts."""
    is_secret: bool = False
    """Its value is left out of errors, and out of the repr of the API's `Target`."""
    again: str = ""
    """Set if it can act on the host, so that a stored campaign needs it again: the help there."""


def parse_duration(value: str | float) -> float:
    """Seconds, from the likes of 90, 90s, 5m, 1h30m and 250ms."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value > 0:
        return float(value)
    text = str(value).strip().lower()
    parts = _AMOUNT.findall(text)
    lacks_unit = len(parts) > 1 and not all(unit for _, unit in parts)
    seconds = sum(float(amount) * _UNIT_SECONDS[unit or "s"] for amount, unit in parts)
    if _AMOUNT.sub("", text) or lacks_unit or not seconds:
        raise ValueError(value)
    return seconds


DURATION = Syntax("T", 'a time above zero, such as "90s", "5m" or "250ms"', parse_duration)
FILE, FOLDER = Syntax("FILE"), Syntax("DIR")
