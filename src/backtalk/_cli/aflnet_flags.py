"""AFLNet's flags, and backtalk's options for them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Any

import typer

from backtalk._model.errors import SetupError
from backtalk._model.settings.options import SEARCH, SETTINGS, Given, only
from backtalk._model.settings.search import Method, Search, SeedSelector, StateSelector
from backtalk._model.settings.target import Transport

_ADDRESS = re.compile(r"(tcp|udp)://(?:\[(.+)\]|([^/]+))/(\d{1,5})/?", re.A | re.I)
_SELECTORS = {"1": "random", "2": "round-robin", "3": "favor"}
_SELECTION = "1 (random), 2 (round-robin) or 3 (favor)"
_MEGABYTES = {"k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}
_NO_WAITS = "backtalk sees when the server has said all"
_NOT_NEEDED = {
    "D": "backtalk sees when the server listens",
    "w": _NO_WAITS,
    "W": _NO_WAITS,
    "K": "backtalk ends the server itself",
    "F": "each case runs until the server is idle",
    "c": "the script is not run, as the server's files are reset for each case. Give --data each"
    " folder outside this one that it writes to",
    "d": "there is no deterministic stage",
    "E": "the search always follows states",
    "R": "whole requests are always mutated too",
}
_JOBS = "Give -j N to one command, which then runs N workers."
_ALTERNATIVES = {
    "b": "Use --keep edges or --keep transitions.",
    "h": "States always steer the search: -q and --method say how. For help, give --help.",
    "e": "Leave it out: the server gets a network namespace of its own.",
    "f": "Leave it out: requests go to the socket that -N names.",
    "n": "Leave it out: a server that is not instrumented is guided by its replies.",
    "Q": "Leave it out: a server that is not instrumented is guided by its replies.",
    "B": "To start from known coverage, give -i an earlier campaign.",
    "C": "Leave it out: each finding is shrunk, and `backtalk replay` plays it.",
    "M": _JOBS,
    "S": _JOBS,
    "T": "Leave it out: the screen shows the server's name.",
}


def _flag(letter: str, metavar: str | None = None, help: str = "Not needed.") -> Any:  # noqa: ANN401
    return typer.Option(
        f"-{letter}",
        metavar=metavar,
        help=help,
        show_default=False,
        hidden=letter in _ALTERNATIVES,
        rich_help_panel="AFLNet's flags",
    )


@dataclass(frozen=True, kw_only=True)
class AflnetOptions:
    address: Annotated[str | None, _flag("N", "URL", "As tcp://127.0.0.1/2200.")] = None
    protocol_name: Annotated[str | None, _flag("P", "NAME", "The protocol, as -p.")] = None
    states: Annotated[str | None, _flag("q", "N", f"States: {_SELECTION}. Default: 2.")] = None
    cases: Annotated[str | None, _flag("s", "N", f"Seeds: {_SELECTION}. Default: 1.")] = None
    milliseconds: Annotated[str | None, _flag("t", "MS", "As --timeout.")] = None
    megabytes: Annotated[str | None, _flag("m", "MB", "As --max-memory.")] = None
    local_port: Annotated[str | None, _flag("l", "PORT", "As --reply-port.")] = None

    def added_to(self, given: Given, resuming: bool) -> Given:
        if self.address is not None:
            transport, port = _endpoint(self.address)
            given = _with(given, "-N", transport=transport, port=port)
        if self.protocol_name is not None:
            given = _with(given, "-P", protocol=self.protocol_name)
        if self.milliseconds is not None:
            given = _with(given, "-t", timeout_s=_seconds(self.milliseconds))
        if self.megabytes not in (None, "none"):
            given = _with(given, "-m", max_memory_mb=_megabytes(str(self.megabytes)))
        if self.local_port is not None:
            given = _with(given, "-l", reply_port=_port(self.local_port))
        if self.states is not None:
            given = _with(given, "-q", state_selector=StateSelector(_selector("-q", self.states)))
        if self.cases is not None:
            given = _with(given, "-s", seed_selector=SeedSelector(_selector("-s", self.cases)))
        return given if resuming else _with_defaults(given)


@dataclass(frozen=True, kw_only=True)
class OtherFlags:
    """Those that change nothing. Each is named after its letter."""

    d_upper: Annotated[str | None, _flag("D", "USEC")] = None
    w_lower: Annotated[str | None, _flag("w", "USEC")] = None
    w_upper: Annotated[str | None, _flag("W", "MS")] = None
    k_upper: Annotated[bool | None, _flag("K")] = None
    f_upper: Annotated[bool | None, _flag("F")] = None
    c_lower: Annotated[str | None, _flag("c", "SCRIPT")] = None
    d_lower: Annotated[bool | None, _flag("d")] = None
    e_upper: Annotated[bool | None, _flag("E")] = None
    r_upper: Annotated[bool | None, _flag("R")] = None
    b_lower: Annotated[str | None, _flag("b", "X")] = None
    h_lower: Annotated[str | None, _flag("h", "X")] = None
    e_lower: Annotated[str | None, _flag("e", "X")] = None
    f_lower: Annotated[str | None, _flag("f", "X")] = None
    n_lower: Annotated[bool | None, _flag("n")] = None
    q_upper: Annotated[bool | None, _flag("Q")] = None
    b_upper: Annotated[str | None, _flag("B", "X")] = None
    c_upper: Annotated[bool | None, _flag("C")] = None
    m_upper: Annotated[str | None, _flag("M", "X")] = None
    s_upper: Annotated[str | None, _flag("S", "X")] = None
    t_upper: Annotated[str | None, _flag("T", "X")] = None

    def warnings(self) -> list[str]:
        """Why those that were given are not needed. Any that cannot be honoured is refused."""
        given = [
            name[0].upper() if name.endswith("_upper") else name[0]
            for name, value in vars(self).items()
            if value is not None
        ]
        for letter in given:
            if letter in _ALTERNATIVES:
                raise SetupError(f"AFLNet's -{letter} is not taken.", _ALTERNATIVES[letter])
        return [f"-{letter} is not needed: {_NOT_NEEDED[letter]}." for letter in given]


def _with(given: Given, flag: str, **values: object) -> Given:
    for name, value in values.items():
        if given.get(name, value) != value:
            other = SETTINGS[name].flag_for(given[name])
            raise SetupError(f"{flag} and {other} disagree.", "Leave out one or the other.")
    return given | values


def _with_defaults(given: Given) -> Given:
    """AFLNet's own, unless the user has asked for a search that has no such selectors."""
    given = {"method": Method.AFLNET} | given
    chosen = Search().changed(**only(given, SEARCH))
    if chosen.method is not Method.AFLNET or chosen.uses_tree or not chosen.uses_selectors:
        return given
    selectors = {"state_selector": StateSelector.ROUND_ROBIN, "seed_selector": SeedSelector.RANDOM}
    return selectors | given


def _endpoint(address: str) -> tuple[Transport, int]:
    """No name is looked up."""
    parts = _ADDRESS.fullmatch(address.strip())
    if not parts or not 0 < int(parts[4]) < 1 << 16:
        raise SetupError(
            f"-N {address} is not a transport, a host and a port.",
            "Write it as tcp://127.0.0.1/2200 or udp://127.0.0.1/5353.",
        )
    if not _is_loopback(host := parts[2] or parts[3]):
        raise SetupError(
            f"-N names {host}, and the server runs in a sandbox that has only loopback.",
            f"Write {parts[1]}://127.0.0.1/{parts[4]}, and have the server listen there.",
        )
    return Transport(parts[1].lower()), int(parts[4])


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def _port(text: str) -> int:
    if not re.fullmatch(r"\d{1,5}", text, re.A) or not 0 < int(text) < 1 << 16:
        raise SetupError(f"-l cannot be {text}.", "Give a port from 1 to 65535.")
    return int(text)


def _selector(flag: str, number: str) -> str:
    if number not in _SELECTORS:
        raise SetupError(f"{flag} cannot be {number}.", f"Give {_SELECTION}.")
    return _SELECTORS[number]


def _seconds(text: str) -> float:
    # After a plus sign, AFLNet would skip seeds that hang. Here they are findings.
    if not (amount := re.fullmatch(r"0*([1-9]\d{0,8})\+?", text, re.A)):
        raise SetupError(f"-t cannot be {text}.", "Give milliseconds, such as 1000 or 1000+.")
    return int(amount[1]) / 1000


def _megabytes(text: str) -> int:
    if not (amount := re.fullmatch(r"0*([1-9]\d{0,11})([kmgt]?)", text.lower(), re.A)):
        raise SetupError(f"-m cannot be {text}.", "Give megabytes, such as 200 or 2G, or none.")
    return max(1, int(int(amount[1]) * _MEGABYTES[amount[2]]))
