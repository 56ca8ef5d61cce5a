"""`show`, `import` and `record`: making seeds, and reading them."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import ConfigFile, Json, duration_in, with_option_groups
from backtalk._cli.views import status
from backtalk._cli.views.console import console, show_notice
from backtalk._cli.views.live import stop_on_signals
from backtalk._commands import seeds
from backtalk._commands.config import Config
from backtalk._commands.observer import Observer
from backtalk._commands.options import Options
from backtalk._commands.seeds import requests_in, transcript_of
from backtalk._model.errors import SetupError
from backtalk._model.recording import Event, Recording
from backtalk._model.settings.options import Given, named
from backtalk._model.settings.target import Transport
from backtalk._model.text import counted, printable

_USUAL_FOLDER = Path("seeds")
_IDLE_S = 10


def _port(flag: str, help: str) -> object:
    return typer.Option(flag, min=1, max=65535, metavar="N", help=help, show_default=False)


def _idle(help: str) -> object:
    return typer.Option(parser=duration_in, metavar="T", help=help)


Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Captures, transcripts, raw or replayable files, campaigns, or folders of them.",
        readable=False,
        show_default=False,
    ),
]
Spoken = Annotated[Given, named("protocol", "transport")]
RecordedPort = Annotated[
    int | None, _port("--port", "The server's port in a capture. Default: recognised.")
]
Together = Annotated[
    bool,
    typer.Option("--together", help="Keep the connections of one run of a client as one seed."),
]
Idle = Annotated[float, _idle("With --together, the time with no connection that ends a run.")]
Output = Annotated[
    Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for the transcripts.")
]


@with_option_groups
def show(
    files: Files,
    given: Spoken,
    port: RecordedPort = None,
    together: Together = False,
    idle: Idle = _IDLE_S,
    as_json: Json = False,
    config: ConfigFile = None,
) -> None:
    wanted = seeds.wanted_by(Options(given, Config.find(config)), port, idle if together else None)
    found = seeds.read_conversations(files, wanted, show_notice)
    if as_json:
        status.show_json(list(map(_conversation_json, found)))
        return
    out = console()
    for number, each in enumerate(found):
        title, *lines = transcript_of(each).splitlines()
        heading = f"{title} of {printable(each.name)}: {_size(each)}"
        if number:
            out.out("")
        out.out("\n".join([heading, *lines]))


@with_option_groups
def import_(
    files: Files,
    given: Spoken,
    output: Output = _USUAL_FOLDER,
    port: RecordedPort = None,
    together: Together = False,
    idle: Idle = _IDLE_S,
    config: ConfigFile = None,
) -> None:
    wanted = seeds.wanted_by(Options(given, Config.find(config)), port, idle if together else None)
    for saved in seeds.import_conversations(files, output, wanted, show_notice):
        _show_saved(*saved)


@with_option_groups
def record(
    given: Spoken,
    port: Annotated[int | None, _port("--port", "The port of your server, on loopback.")] = None,
    listen: Annotated[
        int | None, _port("--listen", "The port for the client. Default: any that is free.")
    ] = None,
    output: Output = _USUAL_FOLDER,
    together: Together = False,
    idle: Annotated[float, _idle("The silence that ends a UDP exchange or a run.")] = _IDLE_S,
    config: ConfigFile = None,
) -> None:
    options = Options(given, Config.find(config))
    wanted = seeds.wanted_by(options, None)
    if not (port := port or options.values.get("port")):
        raise SetupError("No server was given.", "Start your server, and give --port its port.")
    proxy = seeds.Proxy(
        server_port=port,
        listen_port=listen or 0,
        transport=(wanted.protocol or wanted).transport or Transport.TCP,
        protocol=wanted.protocol,
        idle_s=idle,
        together=together,
    )
    with stop_on_signals() as should_stop:
        seeds.record(proxy, output, Observer(show_notice, should_stop), _show_saved)


def _show_saved(file: Path, recording: Recording) -> None:
    with suppress(OSError):
        console().print(f"{printable(str(file))}: {_size(recording)}")


def _size(recording: Recording) -> str:
    size = counted(len(requests_in(recording.turns)), "request")
    opened = sum(turn.event in (Event.OPEN, Event.RECONNECT) for turn in recording.turns)
    return f"{size} on {opened + 1:,} connections" if opened else size


def _conversation_json(recording: Recording) -> dict[str, object]:
    return {
        "name": recording.name,
        "protocol": recording.protocol or None,
        "transport": recording.transport,
        "port": recording.port,
        "messages": [request.hex() for request in requests_in(recording.turns)],
        "turns": [
            {
                "from": "client" if turn.from_client or turn.event else "server",
                "data": turn.data.hex(),
                **({"connection": turn.connection + 1} if turn.connection else {}),
                **({"event": turn.event} if turn.event else {}),
            }
            for turn in recording.turns
        ],
    }
