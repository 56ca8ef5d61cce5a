"""`show`, `import` and `record`: making seeds, and reading them."""

import signal
from contextlib import suppress
from pathlib import Path
from threading import Event as Flag
from typing import Annotated

import typer

from backtalk._cli.config import Config, ConfigFile
from backtalk._cli.inputs import protocol_choice, transport_of
from backtalk._cli.options import common
from backtalk._cli.views import status
from backtalk._cli.views.console import console, notice_text
from backtalk._commands import seeds
from backtalk._commands.operations import Observer
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Recording
from backtalk._model.settings.target import Transport
from backtalk._model.text import counted, printable
from backtalk._protocols.registry import load_protocol
from backtalk._seeds.framing import requests_in
from backtalk._seeds.transcript import transcript_of
from backtalk._seeds.wanted import Wanted

_USUAL_FOLDER = Path("seeds")


def _port(flag: str, help: str) -> object:
    return typer.Option(flag, min=1, max=65535, metavar="N", help=help, show_default=False)


Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Captures, transcripts, raw or replayable files, or folders of them.",
        readable=False,
        show_default=False,
    ),
]
RecordedPort = Annotated[
    int | None, _port("--port", "The server's port in a capture. Default: recognised.")
]
Output = Annotated[
    Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for the transcripts.")
]


def show(
    files: Files,
    protocol: common.ProtocolName = None,
    port: RecordedPort = None,
    udp: common.Udp = None,
    as_json: common.Json = False,
    config: ConfigFile = None,
) -> None:
    """Print the conversations in captures or other seeds."""
    wanted = _wanted(protocol, port, udp, Config.find(config))
    found = seeds.read_conversations(files, wanted, _tell)
    if as_json:
        status.show_json(list(map(_conversation_json, found)))
        return
    out = console()
    for number, each in enumerate(found):
        title, *lines = transcript_of(each).splitlines()
        heading = f"{title} of {printable(each.name)}: {_size(each)}"
        out.out("\n" * bool(number) + "\n".join([heading, *lines]))


def import_(
    files: Files,
    output: Output = _USUAL_FOLDER,
    protocol: common.ProtocolName = None,
    port: RecordedPort = None,
    udp: common.Udp = None,
    config: ConfigFile = None,
) -> None:
    """Write the conversations in captures or other seeds as transcripts that you can edit."""
    wanted = _wanted(protocol, port, udp, Config.find(config))
    for saved in seeds.import_conversations(files, output, wanted, _tell):
        _show_saved(*saved)


def record(
    port: Annotated[int | None, _port("--port", "The port of your server, on loopback.")] = None,
    listen: Annotated[
        int | None, _port("--listen", "The port for the client. Default: any that is free.")
    ] = None,
    output: Output = _USUAL_FOLDER,
    protocol: common.ProtocolName = None,
    udp: common.Udp = None,
    idle: Annotated[
        float,
        typer.Option(
            parser=common.parse_duration, metavar="T", help="The silence that ends a UDP exchange."
        ),
    ] = 10,
    config: ConfigFile = None,
) -> None:
    """Stand between a real client and your server, and save each conversation until Ctrl-C."""
    # Only here, as asyncio is slow to import.
    file = Config.find(config)
    udp = file.values.get("udp") if udp is None else udp
    spoken = _protocol(protocol, udp, file)
    if not (port := port or file.values.get("port")):
        raise SetupError("No server was given.", "Start your server, and give --port its port.")
    proxy = seeds.Proxy(
        server_port=port,
        listen_port=listen or 0,
        transport=spoken.transport if spoken else transport_of(udp) or Transport.TCP,
        protocol=spoken,
        idle_s=idle,
    )
    stop = Flag()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    seeds.record(proxy, output, Observer(_tell, stop.is_set), _show_saved)


def _protocol(flag: str | None, udp: bool | None, config: Config) -> Protocol | None:
    name, source = protocol_choice(flag, config)
    return load_protocol(name, source, transport_of(udp)) if name else None


def _wanted(flag: str | None, port: int | None, udp: bool | None, config: Config) -> Wanted:
    udp = config.values.get("udp") if udp is None else udp
    protocol = _protocol(flag, udp, config)
    return Wanted(
        port=port, transport=transport_of(udp), protocol=protocol, only_this_port=bool(port)
    )


def _tell(event: Event) -> None:
    # A closed terminal must not cost the recordings that are still open.
    with suppress(OSError):
        if isinstance(event, Notice):
            console(stderr=True).print(notice_text(event))


def _show_saved(file: Path, recording: Recording) -> None:
    with suppress(OSError):
        console().print(f"{printable(str(file))}: {_size(recording)}")


def _size(recording: Recording) -> str:
    return counted(len(requests_in(recording.turns)), "request")


def _conversation_json(recording: Recording) -> dict[str, object]:
    return {
        "name": recording.name,
        "protocol": recording.protocol or None,
        "transport": recording.transport,
        "port": recording.port,
        "messages": [request.hex() for request in requests_in(recording.turns)],
        "turns": [
            {"from": "client" if turn.from_client else "server", "data": turn.data.hex()}
            for turn in recording.turns
        ],
    }
