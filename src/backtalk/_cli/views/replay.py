"""What `check` and `replay` print of the cases that they have played."""

from collections.abc import Sequence

from rich.text import Text

from backtalk._cli.views.console import console, coverage_field
from backtalk._cli.views.status import show_fields
from backtalk._commands.check import CheckReport, PlayedSeed
from backtalk._commands.replay import TERMINAL, FixStatus, Regression, Replayed, conversation_lines
from backtalk._model.events import Finding
from backtalk._model.outcome import CONNECTION_LABELS, Ending, Exchange, Verdict
from backtalk._model.settings.target import Transport
from backtalk._model.text import counted, output_lines, printable
from backtalk._triage.titles import listed_states

_SIDE_STYLES = {"request": "cyan", "reply": "", "remark": "dim"}

_NAMED_FUNCTIONS = 8
_ENDINGS = {
    Ending.SILENT: "The server is silent: it waits for more, though a reply is due.",
    Ending.EXITED: "The server exited, with no crash.",
    Ending.ASLEEP: "The server slept past --timeout.",
}


_STYLES = {FixStatus.FIXED: "green", FixStatus.FAILS: "red", FixStatus.FAILS_OTHERWISE: "red"}


def show_exchanges(exchanges: Sequence[Exchange]) -> None:
    out = console()
    for role, text in conversation_lines(exchanges, TERMINAL):
        out.print(f"  {text}", style=_SIDE_STYLES[role])


def _show_block(heading: str, lines: Sequence[str]) -> None:
    if lines:
        console().print(heading, style="bold")
        console().print("\n".join(f"  {printable(line)}" for line in lines))


def _show_fault(fault: Finding) -> None:
    _show_block("The server's output", output_lines(fault.output, 120))
    _show_block("Stack", list(map(str, fault.stack)))


def show_replay(original: Finding, replayed: Replayed) -> None:
    out, fault = console(), replayed.fault
    out.print(f"Finding {original.id}: {printable(original.title)}", style="bold")
    show_exchanges(replayed.outcome.exchanges)
    if fault:
        _show_fault(fault)
        out.print(f"Reproduced: {printable(fault.title)}", style="bold red")
        return
    if replayed.doubt:
        out.print(f"Cannot tell: {printable(replayed.doubt)}.", style="bold yellow")
    else:
        out.print(f"Not reproduced: {_evidence(original, replayed)}.", style="bold green")


def _evidence(finding: Finding, replayed: Replayed) -> str:
    cases = counted(1 + len(finding.variants), "saved case")
    text = f"{cases}, {replayed.tries} runs{' in all' * bool(finding.variants)}, no fault"
    if finding.probe is None:
        last = replayed.outcome.exchanges[-1]
        if last.label in CONNECTION_LABELS:
            return printable(text)
        if last.received:
            text += ". The faulty request is now answered"
            text += f" ({listed_states(last.states)})" if last.states else ""
        else:
            text += ". The faulty request gets no reply"
            text += ", as the server hangs up" if replayed.outcome.ending is Ending.CLOSED else ""
    return printable(text)


def _show_seed(played: PlayedSeed) -> None:
    out, outcome = console(), played.outcome
    kind = "Seed" if played.entry.parent is None else "Case"
    out.print(f"{kind} {printable(played.entry.name)}", style="bold")
    show_exchanges(outcome.exchanges)
    if outcome.verdict is Verdict.COULD_NOT_RUN:
        out.print(f"  Could not run: {printable(outcome.output)}.", style="yellow")
    elif played.finding:
        _show_fault(played.finding)
        out.print(f"  Finding: {printable(played.finding.title)}", style="bold red")
    elif unsent := len(played.entry.case) - outcome.steps_run:
        ending = _ENDINGS.get(outcome.ending, "The server hung up.")
        out.print(f"  {ending} That left {counted(unsent, 'step')} to go.", style="yellow")
    elif outcome.ending in _ENDINGS:
        out.print(f"  {_ENDINGS[outcome.ending]}", style="yellow")
    if played.doubt:
        out.print(f"  Cannot tell: {played.doubt}.", style="bold yellow")
    out.print(f"  states: {printable(listed_states(outcome.path)) or 'none'}\n", style="dim")


def show_check(report: CheckReport) -> None:
    for played in report.seeds:
        _show_seed(played)
    transport, host, port, path = report.address
    fields = {"protocol": report.target.protocol}
    if path:
        fields["socket"] = f"{path} ({'stream' if transport is Transport.TCP else 'datagrams'})"
    else:
        fields["port"] = f"{port} ({transport.upper()}, {host})"
    fields |= {"executor": report.executor, "edges": "not instrumented"}
    if report.target.remote:
        fields["edges"] = "none are seen from outside, so only replies guide the search"
    if report.edges:
        fields |= {"edges": f"{report.edges:,}", "stability": f"{report.stability:.1%}"}
    fields |= coverage_field(report.coverage)
    if names := report.unstable_functions:
        more = len(names) - _NAMED_FUNCTIONS
        fields["varies in"] = ", ".join(names[:_NAMED_FUNCTIONS])
        if more > 0:
            fields["varies in"] += f" and {more} more"
    show_fields(fields | report.setting)
    if report.corpus_cases:
        cases = counted(report.corpus_cases, "other case")
        console().print(f"\nPassed: {report.corpus_passed:,} of the corpus's {cases}.")


def _if_ignored(finding: Finding) -> str:
    return " (ignored)" if finding.ignored else ""


def show_regression(regression: Regression, with_findings: bool) -> None:
    out, fixed = console(), 0
    for finding, replayed in regression.findings:
        standing, detail = replayed.standing, _if_ignored(finding)
        fixed += standing is FixStatus.FIXED
        if replayed.fault and standing is FixStatus.FAILS_OTHERWISE:
            detail += f": now {replayed.fault.title}"
        elif not replayed.fault:
            detail += f": {replayed.doubt or _evidence(finding, replayed)}"
        label = f"{standing:<17}", _STYLES.get(standing, "yellow")
        out.print(Text.assemble(f"{finding.id:>3}  ", label, printable(finding.title + detail)))
    if with_findings and not regression.findings:
        out.print("The campaign has no findings, so none was played.")
    elif with_findings:
        out.print(f"Fixed: {fixed} of {counted(len(regression.findings), 'finding')}.")
    for entry, fault in regression.failing_cases:
        name = f"Case {entry.id} ({entry.name})" if entry.name else f"Case {entry.id}"
        out.print(printable(f"{name}: {fault.title}" + _if_ignored(fault)), style="red")
    if regression.doubt:
        text = f"Cannot tell of the corpus: {regression.doubt}. See what `backtalk check` says."
        out.print(text, style="yellow")
    elif played := regression.cases_played:
        passed = played - len(regression.failing_cases)
        out.print(f"Passed: {passed:,} of the corpus's {counted(played, 'case')}.")
