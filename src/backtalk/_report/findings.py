"""What every report says about a finding."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backtalk._model.case import count_connections
from backtalk._model.events import Finding
from backtalk._model.settings.permissions import flags_to_repeat
from backtalk._model.settings.target import Target
from backtalk._model.text import confirmation, counted, duration, output_lines, printable
from backtalk._report.conversation import DOCUMENT, Line, MessageLimits, conversation_lines
from backtalk._store.reader import CampaignReader
from backtalk._triage.grouping import context_of

_OUTPUT_LINES = 200


@dataclass(frozen=True)
class FindingText:
    """A finding in words. Each string is one printable line."""

    finding: Finding
    title: str
    fingerprint: str
    summary: str
    stack: list[str]
    conversation: list[Line]
    output: list[str]
    replay: str
    files: str
    """The finding's own folder, if it has one."""


def finding_texts(store: CampaignReader, limits: MessageLimits = DOCUMENT) -> list[FindingText]:
    """The campaign's findings in words. Those that set the exit status come first."""
    flags = printable(flags_to_repeat(store.settings().target))
    folder = printable(shlex.quote(str(store.folder)))
    return [
        FindingText(
            finding,
            printable(finding.title),
            finding.fingerprint,
            _summary(finding),
            [printable(str(frame)) for frame in finding.stack],
            list(conversation_lines(finding.exchanges, limits)),
            output_lines(finding.output, _OUTPUT_LINES),
            f"backtalk replay {folder} {finding.id}{flags}",
            _files(store.folder / "findings" / str(finding.id)),
        )
        for finding in sorted(store.findings(), key=lambda each: not each.stands)
    ]


def _files(folder: Path) -> str:
    return printable(str(folder)) if folder.is_dir() else ""


def _summary(finding: Finding) -> str:
    connections = count_connections(finding.case)
    context = finding.origin or context_of(finding)
    text = f"{confirmation(finding)}, {counted(len(finding.requests), 'request')}"
    if finding.ignored:
        text = f"ignored, {text}"
    if connections > 1:
        text += f" over {connections} connections"
    text += f", first at {duration(finding.found_s)}, seen {counted(finding.hits, 'time')}"
    return printable(f"{text}; {context}" if context else text)


def command_line(target: Target, build: Sequence[str] = ()) -> str:
    """How the server is started. The values of its variables are left out: any may be a secret."""
    variables = "".join(f"{name}=... " for name, _ in target.env)
    return variables + shlex.join(build or target.command)


def as_text(shown: FindingText, **blocks: list[str]) -> str:
    """The heading and the way to replay, then each block that has lines."""
    parts = [f"{shown.title}: {shown.summary}.", f"To see it happen: {shown.replay}"]
    for name, lines in blocks.items():
        if lines:
            parts.append("\n  ".join([f"{name.capitalize()}:", *lines]))
    return "\n\n".join(parts)
