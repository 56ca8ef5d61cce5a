"""Showing a conversation on the terminal."""

from collections.abc import Sequence

from backtalk._cli.views.console import console
from backtalk._model.outcome import Exchange
from backtalk._report.conversation import TERMINAL, conversation_lines

_STYLES = {"request": "cyan", "reply": "", "remark": "dim"}


def show_exchanges(exchanges: Sequence[Exchange]) -> None:
    out = console()
    for role, text in conversation_lines(exchanges, TERMINAL):
        out.print(f"  {text}", style=_STYLES[role])
