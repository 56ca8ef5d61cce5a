"""`show`, `import` and `record`: reading conversations, and saving them as transcripts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from backtalk._commands.import_campaign import cases_in, sources_in
from backtalk._commands.observer import Observer
from backtalk._commands.options import Options
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording, Wanted
from backtalk._model.settings.target import Transport
from backtalk._protocols.detect import recognise
from backtalk._protocols.registry import DESCRIBED, RAW, builtin_protocol, load_protocol
from backtalk._seeds.connections import client_turns
from backtalk._seeds.files import read_text
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.framing import framed
from backtalk._seeds.framing import requests_in as requests_in
from backtalk._seeds.proxy import Recorder, Route, listeners, run_proxy
from backtalk._seeds.transcript import SUFFIX
from backtalk._seeds.transcript.folder import TranscriptFolder, create, readable_transcript
from backtalk._seeds.transcript.parse import parse_transcripts
from backtalk._seeds.transcript.write import transcript_of as transcript_of

_FLAG = "the command"


def wanted_by(options: Options, port: int | None, run_gap_s: float | None = None) -> Wanted:
    """Which conversations to take. The file's port does not count: a capture may have another."""
    name, source = options.protocol()
    transport = options.values.get("transport")
    protocol = load_protocol(name, source, transport) if name else None
    return Wanted(
        port=port,
        transport=transport,
        protocol=protocol,
        only_this_port=bool(port),
        run_gap_s=run_gap_s,
    )


def read_conversations(
    paths: Sequence[Path], wanted: Wanted, notify: Callable[[Notice], None]
) -> list[Recording]:
    found: list[Recording] = []
    for path in paths:
        campaigns, files = sources_in(path, _FLAG)
        found += [each for folder in campaigns for each in cases_in(folder, notify)]
        if files or not campaigns:
            found += read_recordings(path, wanted, notify, _FLAG, files)
    if not found:
        raise SetupError("No case is small enough for a transcript.", "Give the folder to -i.")
    uncut = [replace(e, transport=e.transport or wanted.transport) for e in found if not e.exact]
    cut = iter(in_requests(uncut, wanted.protocol, notify))
    return [each if each.exact else next(cut) for each in found]


def in_requests(
    recordings: Sequence[Recording], protocol: Protocol | None, notify: Callable[[Notice], None]
) -> list[Recording]:
    """Each cut into requests by the given protocol, or by the one that it is seen to speak."""
    if protocol:
        return [_cut(each, protocol) for each in recordings]
    by_service = defaultdict[object, list[Recording]](list)
    for each in recordings:
        by_service[each.transport, each.port or each.name].append(each)
    spoken = {service: recognise(group) for service, group in by_service.items()}
    results, unclear = [], []
    for each in recordings:
        candidates, usual = recognise([each]), spoken[each.transport, each.port or each.name]
        # The service's other conversations settle what this one leaves open.
        names = {one.name for one in usual}
        candidates = [one for one in candidates if one.name in names] or candidates or usual
        cuts = [_cut(each, candidate) for candidate in candidates]
        # Protocols that look alike, as FTP and POP3 do, mostly agree on where requests end.
        is_cut = len({cut.turns for cut in cuts}) == 1
        if is_cut:
            results.append(replace(cuts[0], protocol=each.protocol) if cuts[1:] else cuts[0])
        else:
            results.append(_cut(each, builtin_protocol(RAW)))
        if len(candidates) != 1:
            unclear.append((each.name, " or ".join(one.name for one in candidates), is_cut))
    for name, guesses, is_cut in unclear[:1]:
        others = f" and {len(unclear) - 1:,} more" if unclear[1:] else ""
        guess = f" ({guesses})" if guesses else ""
        result = "none is named" if is_cut else "the recording's own boundaries are kept"
        text = f"The protocol of {name}{others} is unclear{guess}, so {result}."
        notify(Notice(f"{text} -p names a protocol."))
    return results


def _cut(recording: Recording, protocol: Protocol) -> Recording:
    if recording.transport and recording.transport in protocol.transports:
        protocol = protocol.over(recording.transport)
    elif not recording.transport and len(protocol.transports) > 1 and protocol.name != RAW:
        protocol = (recognise([recording], among=[protocol]) or [protocol])[0]
    is_uncut = protocol.name == RAW and recording.boundaries is not Boundaries.REQUESTS
    has_shared_name = protocol.name.isidentifier() and protocol.name not in (RAW, DESCRIBED)
    return replace(
        recording,
        turns=tuple(framed(recording, protocol)),
        boundaries=Boundaries.STREAM if is_uncut else Boundaries.REQUESTS,
        protocol=protocol.name if has_shared_name else recording.protocol,
        transport=recording.transport or (protocol.transport if has_shared_name else None),
    )


def import_conversations(
    paths: Sequence[Path], output: Path, wanted: Wanted, notify: Callable[[Notice], None]
) -> list[tuple[Path, Recording]]:
    """Write those whose requests are new. `output` is a folder, unless it is named like a file."""
    conversations = read_conversations(paths, wanted, notify)
    is_one_file = output.suffix == SUFFIX and not output.is_dir()
    known = set() if is_one_file else _requests_in_folder(output)
    new = []
    for each in conversations:
        if (played := _played(each)) not in known:
            known.add(played)
            new.append(each)
    if repeats := len(conversations) - len(new):
        text = f"Left out {repeats:,} of {len(conversations):,} conversations, whose requests"
        notify(Notice(f"{text} are in {output} already."))
    if not is_one_file:
        folder = TranscriptFolder(output, notify)
        return [(folder.save(each), each) for each in new]
    if len(new) > 1:
        raise SetupError(f"There are {len(new):,} conversations, not one.", "Give -o a folder.")
    if not create(output, readable_transcript(new[0], notify)):
        raise SetupError(f"{output} exists already.", "Remove it, or give -o another name.")
    return [(output, new[0])]


def _played(recording: Recording) -> object:
    """Recordings that agree in this are the same seed."""
    return recording.exact.case if recording.exact else client_turns(recording.turns)


def _requests_in_folder(folder: Path) -> set[object]:
    known = set()
    for file in filter(Path.is_file, folder.glob(f"*{SUFFIX}")):
        with suppress(SetupError):
            for each in parse_transcripts(read_text(file, "-o"), file.name):
                known.add(_played(each))
    return known


@dataclass(frozen=True, kw_only=True)
class Proxy:
    server_port: int
    listen_port: int = 0
    """0 for any that is free."""
    transport: Transport = Transport.TCP
    protocol: Protocol | None = None
    idle_s: float = 10.0
    """The silence that ends a conversation over UDP, or a run."""
    together: bool = False
    """Keep the connections of a client's run as one recording."""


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
            recorder=Recorder(save, notify, proxy.idle_s if proxy.together else None),
            notify=notify,
        )
        run_proxy(sockets, route, proxy.idle_s, lambda: bool(failures) or observer.should_stop())
    if failures:
        raise failures[0]
