"""What `check` and `replay` print of the cases that they have played."""

from collections.abc import Sequence

from rich.text import Text

from backtalk._campaign.check import CheckReport, PlayedSeed
from backtalk._campaign.replay import Regression, Replayed, Standing, changed_reply, standing_of
from backtalk._cli.exchanges import show_exchanges
from backtalk._cli.text import console, notice_text
from backtalk._cli.views import show_fields
from backtalk._model.outcome import Ending, Verdict
from backtalk._model.records import Finding, Notice
from backtalk._model.target import Transport
from backtalk._model.wording import counted, output_lines, printable
from backtalk._triage.titles import listed_states

_NAMED_FUNCTIONS = 8
_ENDINGS = {
    Ending.SILENT: "The server is silent: it waits for more, though a reply is due.",
    Ending.EXITED: "The server exited, with no crash.",
    Ending.ASLEEP: "The server slept past --timeout.",
}


_STYLES = {Standing.FIXED: "green", Standing.FAILS: "red", Standing.FAILS_OTHERWISE: "red"}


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
    if changed := changed_reply(original, replayed.outcome):
        text = (
            f"The reply to {changed.label} differs from the finding's: the fault may lie unreached."
        )
        out.print(notice_text(Notice(text, warning=True)))
    out.print("Not reproduced: the server neither crashed, hung nor wedged.", style="bold green")


def _show_seed(played: PlayedSeed) -> None:
    out, outcome = console(), played.outcome
    out.print(f"Seed {printable(played.entry.name)}", style="bold")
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
    if names := report.unstable_functions:
        more = len(names) - _NAMED_FUNCTIONS
        fields["varies in"] = ", ".join(names[:_NAMED_FUNCTIONS]) + f" and {more} more" * (more > 0)
    show_fields(fields | report.setting)


def show_regression(regression: Regression, with_findings: bool) -> None:
    out, fixed = console(), 0
    for finding, replayed in regression.findings:
        standing, detail = standing_of(finding, replayed), " (ignored)" * finding.ignored
        fixed += standing is Standing.FIXED
        if replayed.fault and standing is Standing.FAILS_OTHERWISE:
            detail = f": now {replayed.fault.title}" + " (ignored)" * replayed.fault.ignored
        elif standing is Standing.UNREACHED and (then := changed_reply(finding, replayed.outcome)):
            detail = f": no fault, but the reply to {then.label} has changed"
        label = f"{standing:<17}", _STYLES.get(standing, "yellow")
        out.print(Text.assemble(f"{finding.id:>3}  ", label, printable(finding.title + detail)))
    if with_findings:
        out.print(f"Fixed: {fixed} of {counted(len(regression.findings), 'finding')}.")
    for entry, fault in regression.failing_cases:
        name = f"Case {entry.id}" + f" ({entry.name})" * bool(entry.name)
        out.print(printable(f"{name}: {fault.title}" + " (ignored)" * fault.ignored), style="red")
    if played := regression.cases_played:
        passed = played - len(regression.failing_cases)
        out.print(f"Passed: {passed:,} of the corpus's {counted(played, 'case')}.")
