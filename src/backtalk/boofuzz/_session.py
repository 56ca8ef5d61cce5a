"""A session is only a graph: nothing here opens a socket."""

# ruff: noqa: ANN401 (scripts pass values of any type)

import sys
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NoReturn

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.description import Description, Edge
from backtalk._protocols.describe.fields import Callback, Context, unknown
from backtalk._protocols.describe.load import hand_over
from backtalk.boofuzz._blocks import Request
from backtalk.boofuzz._ignored import Ignored
from backtalk.boofuzz._static import main_namespace, script
from backtalk.boofuzz._tree import Scope, unsupported

__all__ = ["Session"]

_SEND_IT_AS_A_REQUEST = "Define that message as a Request, and connect it before the others."
_USAGE = """\
This script now describes a protocol for backtalk, and sends nothing by itself. Run:

  backtalk fuzz --spec {} -- SERVER [ARGUMENTS]"""


class Session:
    root = None

    def __init__(
        self, *_: Any, pre_send_callbacks: Iterable[Callable[..., Any]] | None = None, **__: Any
    ) -> None:
        for callback in pre_send_callbacks or ():
            if "send" in getattr(getattr(callback, "__code__", None), "co_names", ()):
                raise unsupported("pre_send_callbacks that send", _SEND_IT_AS_A_REQUEST)
        self.last_recv = self.last_send = b""
        self.targets = [Ignored()]
        self._requests: dict[str, Request] = {}
        self._edges: list[Edge] = []
        script().describe = self._description

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(
            f"Session.{name}",
            "Remove it. backtalk uses a Session only for its requests and their order.",
        )

    def add_target(self, target: object) -> None:
        """backtalk's own options name the server."""

    def register_post_test_case_callback(self, method: object) -> None:
        """backtalk watches the server itself."""

    def connect(
        self,
        src: Request | str | None,
        dst: Request | str | None = None,
        callback: Callable[..., bytes | None] | None = None,
    ) -> Edge:
        source, target = (None, src) if dst is None else (src, dst)
        edge = Edge(None if source is None else self._add(source), self._add(target))
        if callback:
            edge = edge._replace(callback=self._adapted(callback, edge))
        self._edges.append(edge)
        return edge

    def fuzz(self, name: str | None = None, max_depth: int | None = None) -> NoReturn:
        """With a name, only that request is mutated."""
        description = self._description(name.split("->")[-1] if name else None)
        if main_namespace() is vars(sys.modules["__main__"]):
            sys.exit(_USAGE.format(sys.argv[0]))
        hand_over(description)

    fuzz_by_name = fuzz

    def _add(self, node: Request | str | None) -> str:
        if isinstance(node, str):
            known = script().requests | self._requests
            if node not in known:
                raise unknown("request", node, known)
            node = known[node]
        if not (isinstance(node, Request) and node.name):
            raise SetupError(f"{node!r:.60} is not a named request.", "Connect s_get(name).")
        if self._requests.setdefault(node.name, node) is not node:
            raise SetupError(f"Two requests are named {node.name}.", "Rename one.")
        return node.name

    def _description(self, only: str | None = None) -> Description:
        if not self._requests:
            raise SetupError("The session has no request.", "Call session.connect(s_get(name)).")
        if only and only not in self._requests:
            raise unknown("connected request", only, self._requests)
        requests = [r._described(only in (None, name)) for name, r in self._requests.items()]
        for request in self._requests.values():
            Scope(request).freeze()
        return Description(requests, self._edges)

    def _adapted(self, callback: Callable[..., bytes | None], edge: Edge) -> Callback:
        def call(context: Context) -> bytes | None:
            self.last_recv = context.last_reply
            self.last_send = (edge.source and context.sent(edge.source, "")) or b""
            self.targets = [_Connection(context.last_reply)]
            node = self._requests[edge.target]
            return callback(
                self.targets[0],
                Ignored(),
                session=self,
                node=_Sent(node, context),
                edge=SimpleNamespace(src=edge.source, dst=edge.target, callback=callback),
                test_case_context=SimpleNamespace(
                    session_variables=context.variables,
                    previous_message=self._requests.get(edge.source or ""),
                    current_message=node,
                ),
            )

        return call


class _Connection(Ignored):
    """The `target` of a callback."""

    def __init__(self, reply: bytes) -> None:
        self._reply = reply

    def recv(self, max_bytes: int | None = None) -> bytes:
        return self._reply[:max_bytes]

    def send(self, data: bytes) -> NoReturn:
        raise unsupported("target.send in a callback", _SEND_IT_AS_A_REQUEST)


class _Sent:
    """The `node` of a callback: its request, which renders with the mutation in it."""

    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)

    def render(self, mutation_context: object = None) -> bytes:
        return self._context.field("")
