"""What one script has defined so far."""

import traceback
from collections.abc import Callable
from typing import Any

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import unknown
from backtalk.boofuzz._blocks import Container, Request


class Script:
    def __init__(self) -> None:
        self.requests: dict[str, Request] = {}
        self.describe: Callable[[], Description] = self._without_graph
        """The last session's, once there is one."""
        self._open: list[Container] = []

    def __backtalk_description__(self) -> Description:
        return self.describe()

    def _without_graph(self) -> Description:
        return Description(each._described() for each in self.requests.values())

    def switch(self, name: str) -> Request:
        if name not in self.requests:
            raise unknown("request", name, self.requests)
        self._open = [self.requests[name]]
        return self.requests[name]

    @property
    def open_blocks(self) -> list[Container]:
        """The current request, and then its blocks that have not been ended."""
        if not self._open:
            raise SetupError("No request has been begun.", "Call s_initialize(name) first.")
        return self._open


def main_namespace() -> dict[str, Any]:
    """The globals of the script that is running. One process may run several."""
    namespaces = [frame.f_globals for frame, _ in traceback.walk_stack(None)]
    return next((each for each in namespaces if each.get("__name__") == "__main__"), namespaces[-1])


def script() -> Script:
    current: Script = main_namespace().setdefault("__backtalk_script__", Script())
    return current
