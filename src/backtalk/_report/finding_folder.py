"""Each finding as a folder of files for a bug report. They are made from the database."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.events import Finding, Reproducer
from backtalk._model.outcome import TRANSFER_LABEL, Exchange
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._model.settings.permissions import flags_to_repeat
from backtalk._model.settings.target import Target
from backtalk._model.text import confirmation, counted, printable
from backtalk._report.findings import command_line
from backtalk._seeds.connections import turns_of
from backtalk._seeds.transcript.write import transcript_lines, transcript_of
from backtalk._store.files import write_file
from backtalk._triage.grouping import context_of
from backtalk._triage.masking import Mask

REPRODUCER = "reproduce.py"


def folder_of(campaign: Path, finding: Finding) -> Path:
    return campaign / "findings" / f"{finding.id:d}"


def write_folder(campaign: Path, target: Target, finding: Finding, mask: Mask) -> None:
    """Only the files that replay the finding keep its credentials."""
    original, reproducer = finding.original, finding.reproducer or Reproducer()
    shown = mask.finding(finding)
    shown_target = replace(target, command=mask.command(target.command))
    files = {
        "README.txt": "".join(f"{line}\n" for line in _summary(shown_target, shown)),
        "conversation.transcript": _transcript(target, finding.exchanges),
        "original.transcript": _transcript(target, original.exchanges) if original else "",
        "output.txt": "".join(f"{printable(e)}\n" for e in shown.output.expandtabs().splitlines()),
        "stack.txt": "".join(f"{printable(str(frame))}\n" for frame in finding.stack),
        REPRODUCER: reproducer.source,
    }
    folder = folder_of(campaign, finding)
    try:
        for name, text in files.items():
            if text or name == "output.txt":
                mode = 0o777 if name == REPRODUCER else 0o666
                write_file(campaign, folder.relative_to(campaign) / name, text.encode(), mode)
    except OSError as error:
        raise SetupError(
            f"Cannot write {folder}: {error.strerror}.",
            f"Fix that, then run `backtalk fuzz --resume {campaign}` to write the folder.",
        ) from None


def _summary(target: Target, finding: Finding) -> Iterator[str]:
    yield printable(finding.title)
    if context := context_of(finding):
        yield printable(finding.origin or context)
    yield ""
    yield f"Server:    {printable(command_line(target, finding.build) or target.name)}"
    yield f"Status:    {confirmation(finding)}"
    yield f"Requests:  {len(finding.requests)}{shrinkage(finding)}"
    yield ""
    # Relative, as campaigns are moved, and downloaded from CI.
    replay = f"    backtalk replay ../.. {finding.id}{printable(flags_to_repeat(target))}"
    reproducer = finding.reproducer or Reproducer(remark="One is made once it is confirmed.")
    if reproducer.source:
        yield from ("Start the server on a machine where it can do no harm, then run", "")
        yield from (f"    python3 {REPRODUCER}", "")
        yield f"It exits with 1 if the server fails. {reproducer.remark}".rstrip()
        sandbox = ", with a sandbox for the server," if target.sandbox else ""
        yield f"Or{sandbox} run this in the finding's folder:"
    else:
        yield f"There is no standalone reproducer. {reproducer.remark}".rstrip()
        yield "Run this in the finding's folder:"
    yield from ("", replay, "", "Conversation (> client, < server)", "")
    yield from (f"    {line}" for line in _lines(finding.exchanges))
    if finding.stack:
        yield from ("", "Stack", "")
        yield from (f"    {printable(str(frame))}" for frame in finding.stack)


def shrinkage(finding: Finding) -> str:
    if not finding.original:
        return ""
    before, after = finding.original.exchanges[1:], finding.exchanges[1:]
    if len(before) > len(after):
        return f" (shrunk from {len(before):,})"
    saved = sum(len(each.sent) for each in before) - sum(len(each.sent) for each in after)
    return f" (shrunk by {counted(saved, 'byte')})"


def _transcript(target: Target, exchanges: Sequence[Exchange]) -> str:
    """The file can serve as a seed."""
    protocol = "" if target.protocol_source else target.protocol
    empty = Recording("", (), Boundaries.REQUESTS, target.transport, protocol=protocol)
    return transcript_of(empty) + "".join(f"{line}\n" for line in _lines(exchanges))


def _lines(exchanges: Sequence[Exchange]) -> Iterator[str]:
    is_numbered = any(each.connection for each in exchanges)
    for index, exchange in enumerate(exchanges):
        if exchange.label == TRANSFER_LABEL:
            yield "# on the data connection:"
            yield from (f"#   {line}" for line in transcript_lines([Turn(True, exchange.sent)]))
        yield from transcript_lines(list(turns_of(exchange, is_greeting=not index)), is_numbered)
