"""What commands print of a campaign's folder, on standard output."""

import json
import re
import shlex
from dataclasses import asdict
from pathlib import PurePath

from rich.text import Text

from backtalk._cli.views.console import console, notice_text, status_fields
from backtalk._cli.views.status_crew_text import fields_with_workers, role_fields
from backtalk._cli.views.status_statistics import search_fields, show_statistics, statistics_json
from backtalk._model.case import Reconnect
from backtalk._model.events import Finding
from backtalk._model.outcome import SKIPPED_LABEL, TRANSFER_LABEL, Exchange
from backtalk._model.settings.permissions import flags_to_repeat
from backtalk._model.text import confirmation, counted, duration, printable
from backtalk._report.finding_folder import folder_of, shrinkage
from backtalk._store.reader import CampaignReader
from backtalk._triage.grouping import context_of
from backtalk._triage.titles import without_line


def status_json(store: CampaignReader) -> dict[str, object]:
    status = store.status()
    fields = asdict(status) | {"execs_per_sec": status.execs_per_sec, "running": store.is_running}
    for name in ("phase", "loaded", "to_load"):
        del fields[name]
    return fields | statistics_json(store)


def finding_json(finding: Finding) -> dict[str, object]:
    names = ("id", "kind", "title", "reproduced", "attempts", "hits", "found_s", "needs")
    return {
        name: getattr(finding, name) for name in (*names, "origin", "fingerprint", "ignored")
    } | {
        "build": finding.build,
        "stack": list(map(str, finding.stack)),
        "frames": [frame._asdict() for frame in finding.stack],
        "messages": [request.hex() for request in finding.requests],
    }


def show_json(value: object) -> None:
    console().out(json.dumps(value, indent=2))


def show_fields(fields: dict[str, str]) -> None:
    out = console()
    for name, value in fields.items():
        out.print(Text.assemble((f"{name:<12}", "dim"), printable(value)))


def show_status(store: CampaignReader) -> None:
    target = store.settings().target
    heading = {
        "campaign": f"{store.folder} ({'running' if store.is_running else 'stopped'})",
        "server": f"{shlex.join(target.command) or target.name} ({target.protocol})",
    }
    figures = fields_with_workers(store.status())
    show_fields(heading | figures | role_fields(store.settings().crew) | search_fields(store))
    show_statistics(store)
    for notice in store.notices():
        console().print(notice_text(notice))


def show_summary(store: CampaignReader) -> None:
    status = store.status()
    fields = status_fields(status)
    coverage = f"{counted(status.edges, 'edge')} ({fields['stability']} stable), "
    workers = f"{status.workers} workers, " * (status.workers > 1)
    console().print(
        f"{counted(status.execs, 'execution')} in {fields['time']} ({fields['rate']}, {workers}"
        f"executor {fields['executor']}): {coverage * bool(status.edges)}"
        f"{counted(status.states, 'state')}, {counted(status.corpus, 'case')} kept in"
        f" {printable(str(store.folder))}."
    )


def show_findings(store: CampaignReader, with_requests: bool = False) -> None:
    out, findings = console(), store.findings()
    for finding in findings:
        _show_finding(finding, with_requests)
    if not findings:
        out.print("Nothing has been fuzzed in this run." if store.is_untested() else "No findings.")
        return
    first = next((each for each in findings if each.stands), findings[0])
    leave = printable(flags_to_repeat(store.settings().target))
    if (folder := folder_of(store.folder, first)).is_dir():
        files = ", ".join(sorted(path.name for path in folder.glob("[!.]*")))
        out.print(printable(f"Each has a folder, such as {folder}: {files}"))
    campaign = printable(shlex.quote(str(store.folder)))
    out.print(f"See one happen: backtalk replay {campaign} {first.id}{leave}")


def _show_finding(finding: Finding, with_requests: bool) -> None:
    out = console()
    place = [f"{PurePath(e.file).name}:{e.line}" for e in finding.stack[:1] if e.file]
    if without_line(finding.title) != finding.title:  # the title says it already
        place = []
    build = [f"on {program}" for program in finding.build[:1]]
    details = printable(", ".join(filter(None, (*place, context_of(finding), *build))))
    title = f"{finding.id:>3}  {printable(finding.title)}", "dim" if finding.ignored else "bold"
    out.print(Text.assemble(title, f"  ({details})" * bool(details)))
    connections = 1 + finding.case.count(Reconnect())
    size = counted(len(finding.requests), "request") + shrinkage(finding)
    size += f" over {connections} connections" * (connections > 1)
    out.print(
        f"     {confirmation(finding)}, {size},"
        f" first at {duration(finding.found_s)}, seen {counted(finding.hits, 'time')}"
    )
    if with_requests:
        requests = [each for each in finding.exchanges[1:] if each.label != SKIPPED_LABEL]
        out.print(f"     {printable(' > '.join(map(_in_brief, requests)))}", style="dim")


def _in_brief(request: Exchange) -> str:
    """A short line of text as it is, and any other request by its label."""
    line = re.fullmatch(rb"([ -~]{1,40})\r?\n", request.sent)
    return line[1].decode() if line and request.label != TRANSFER_LABEL else request.label
