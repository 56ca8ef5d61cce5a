"""Putting values into words. Whatever a server or a seed says stays inert text."""

import re

from backtalk._model.events import Finding

_NAMED_ESCAPES = {"\r": "\\r", "\n": "\\n", "\t": "\\t"}
# GitHub's runner obeys `::name::` after leading space, and `##[name]` anywhere in a line, as
# Azure's does `##vso[` and TeamCity's `##teamcity[`.
_CI_COMMAND = re.compile(r"^[^\S\n]*::(?=[a-z])|##(?=[a-z]{0,16}\[)", re.I | re.M)
_NEEDS = {
    "fix_randomness": "fixed randomness",
    "fix_clock": "a fixed clock",
    "fake_ids": "--fake-ids",
}


def without_ci_commands(text: str) -> str:
    """With one character of each as an escape, which JSON reads as the same text."""
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\u{ord(found[0][-1]):04x}", text)


def printable(text: str | bytes, limit: int | None = None) -> str:
    """One line, with escapes for all that a terminal or a CI runner could act on."""
    shown = text[:limit]
    if isinstance(shown, bytes):
        shown = shown.decode(errors="backslashreplace")
    escaped = "".join(
        char if char.isprintable() else _NAMED_ESCAPES.get(char) or ascii(char)[1:-1]
        for char in shown
    )
    escaped = without_ci_commands(escaped)
    return escaped if limit is None or len(text) <= limit else f"{escaped}... ({len(text):,} bytes)"


def output_lines(output: bytes, most: int) -> list[str]:
    lines = output.expandtabs().strip(b"\r\n").splitlines()
    shown = [printable(line, 400) for line in lines[-most:]]
    return ["...", *shown] if len(lines) > most else shown


def duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{whole_seconds:02}s" if minutes else f"{whole_seconds}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def confirmation(finding: Finding) -> str:
    if finding.ignored:
        return "ignored"
    if not finding.attempts:
        return "not yet tried on a fresh server"
    text = f"reproduced {finding.reproduced} of {finding.attempts}"
    if finding.needs:
        text += " with " + " and ".join(_NEEDS.get(name, name) for name in finding.needs)
    return text if finding.reproduced else f"unconfirmed ({text})"
