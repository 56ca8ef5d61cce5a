"""Recording a real client's conversations with the user's server."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from backtalk._commands.operations import Observer
from backtalk._commands.seeds import in_requests
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Recording
from backtalk._model.settings.target import Transport
from backtalk._seeds.proxy.relay import Route, listeners
from backtalk._seeds.proxy.relay_running import run_proxy
from backtalk._seeds.transcript_saving import TranscriptFolder


@dataclass(frozen=True, kw_only=True)
class Proxy:
    server_port: int
    listen_port: int = 0
    """0 for any that is free."""
    transport: Transport = Transport.TCP
    protocol: Protocol | None = None
    idle_s: float = 10.0
    """The silence that ends a conversation over UDP."""


def record(
    proxy: Proxy, output: Path, observer: Observer, on_saved: Callable[[Path, Recording], None]
) -> None:
    """Until the observer says stop. A transcript that cannot be written ends it with an error."""
    if proxy.listen_port == proxy.server_port:
        raise SetupError(
            f"--listen and --port are both {proxy.server_port}.",
            "Give --port the server's port, and --listen another for the client.",
        )
    notify, failures = observer.on_event, list[SetupError]()

    def save(recording: Recording) -> None:
        try:
            (conversation,) = in_requests([recording], proxy.protocol, lambda notice: None)
            on_saved(folder.save(conversation), conversation)
        except SetupError as error:
            failures.append(error)

    with ExitStack() as stack:
        sockets = list(map(stack.enter_context, listeners(proxy.listen_port, proxy.transport)))
        folder = TranscriptFolder(output, notify)
        notify(Notice(f"All that is said goes into {output}, passwords too.", warning=True))
        notify(
            Notice(
                f"Point the client at 127.0.0.1:{sockets[0].getsockname()[1]}; its"
                f" {proxy.transport.upper()} goes on to port {proxy.server_port}. Ctrl-C stops."
            )
        )
        route = Route(
            transport=proxy.transport,
            server_port=proxy.server_port,
            on_recording=save,
            notify=notify,
        )
        run_proxy(sockets, route, proxy.idle_s, lambda: bool(failures) or observer.should_stop())
    if failures:
        raise failures[0]
