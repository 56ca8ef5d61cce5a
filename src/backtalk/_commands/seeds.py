"""Reading conversations for people to see, and importing them as transcripts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording
from backtalk._protocols.detect import recognise
from backtalk._protocols.load import DESCRIBED, RAW
from backtalk._protocols.registry import builtin_protocol
from backtalk._seeds import transcript_saving
from backtalk._seeds.files import read_text
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.load_framing import framed, requests_in
from backtalk._seeds.transcript import SUFFIX, parse_transcripts
from backtalk._seeds.wanted import Wanted


def read_conversations(
    paths: Sequence[Path], wanted: Wanted, notify: Callable[[Notice], None]
) -> list[Recording]:
    recordings = [
        replace(each, transport=each.transport or wanted.transport)
        for path in paths
        for each in read_recordings(path, wanted, notify, "the command")
    ]
    return in_requests(recordings, wanted.protocol, notify)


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
        candidates = recognise([each]) or spoken[each.transport, each.port or each.name]
        cuts = [_cut(each, candidate) for candidate in candidates]
        if len({cut.turns for cut in cuts}) == 1:
            # Protocols that look alike, as FTP and POP3 do, mostly agree on where requests end.
            results.append(replace(cuts[0], protocol=each.protocol) if cuts[1:] else cuts[0])
        else:
            results.append(_cut(each, builtin_protocol(RAW)))
            unclear.append((each.name, " or ".join(one.name for one in candidates)))
    for name, names in unclear[:1]:
        text = f"The protocol of {name}" + f" and {len(unclear) - 1:,} more" * (len(unclear) > 1)
        text += f" is unclear{f' ({names})' * bool(names)}, so the recording's own"
        notify(Notice(f"{text} boundaries are kept. -p names a protocol."))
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
        if (requests := tuple(requests_in(each.turns))) not in known:
            known.add(requests)
            new.append(each)
    if repeats := len(conversations) - len(new):
        text = f"Left out {repeats:,} of {len(conversations):,} conversations, whose requests"
        notify(Notice(f"{text} are in {output} already."))
    if not is_one_file:
        folder = transcript_saving.TranscriptFolder(output, notify)
        return [(folder.save(each), each) for each in new]
    if len(new) > 1:
        raise SetupError(f"There are {len(new):,} conversations, not one.", "Give -o a folder.")
    if not transcript_saving.create(output, transcript_saving.readable_transcript(new[0], notify)):
        raise SetupError(f"{output} exists already.", "Remove it, or give -o another name.")
    return [(output, new[0])]


def _requests_in_folder(folder: Path) -> set[tuple[bytes, ...]]:
    known = set()
    for file in filter(Path.is_file, folder.glob(f"*{SUFFIX}")):
        with suppress(SetupError):
            for each in parse_transcripts(read_text(file, "-o"), file.name):
                known.add(tuple(requests_in(each.turns)))
    return known
