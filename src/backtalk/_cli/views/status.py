"""What `status` and `findings` print of a campaign: its figures, its search and its findings."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from rich.table import Table
from rich.text import Text

from backtalk._cli.views.console import (
    console,
    coverage_field,
    forecast_field,
    notice_text,
    status_fields,
)
from backtalk._commands.status import Overview, shrinkage
from backtalk._model.case import count_connections
from backtalk._model.events import Finding, Status
from backtalk._model.outcome import SKIPPED_LABEL, TRANSFER_LABEL, Exchange
from backtalk._model.settings.options import settings_of
from backtalk._model.settings.permissions import flags_to_repeat
from backtalk._model.settings.search import PRESETS, Search
from backtalk._model.settings.workers import WorkerSettings
from backtalk._model.text import confirmation, counted, duration, printable
from backtalk._triage.grouping import context_of
from backtalk._triage.titles import without_line

_MAX_ROWS = 20


def filter_figures(counts: Mapping[str, int], elapsed_s: float) -> dict[str, Any]:
    """What concerns rejects is estimated from the audits, and None until there is one."""
    n = Counter(counts)
    figures: dict[str, Any] = {
        name: n[name] for name in ("training_steps", "judged", "dropped", "audits")
    }
    figures["valid"] = _quality(n["passed_valid"], n["passed_invalid"], n["rejected_valid"])
    figures["invalid"] = _quality(n["rejected_invalid"], n["rejected_valid"], n["passed_invalid"])
    if not n["audits"]:
        figures["valid"].update(recall=None, f1=None)
        figures["invalid"].update(recall=None, f1=None)
    for side in ("passed", "rejected"):
        total = n[f"{side}_valid"] + n[f"{side}_invalid"]
        figures[f"{side}_new_share"] = _share(n[f"{side}_new"], total)
    figures["time_share"] = _share(n["filtering_us"], elapsed_s * 1e6)
    figures["dropped_time_share"] = _share(n["making_dropped_us"], elapsed_s * 1e6)
    return figures


def _quality(right: int, wrong: int, missed: int) -> dict[str, float | None]:
    return {
        "precision": _share(right, right + wrong),
        "recall": _share(right, right + missed),
        "f1": _share(2 * right, 2 * right + wrong + missed),
    }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def filter_fields(figures: Mapping[str, Any]) -> dict[str, str]:
    if not figures["judged"]:
        return {"filter": "still learning, so it has sent every mutant"}
    fields = {"filter": "dropped {dropped:,} of {judged:,}, audited {audits:,}".format(**figures)}
    for name in ("valid", "invalid"):
        precision, recall, f1 = map(_percent, figures[name].values())
        fields[f"  on {name}"] = f"precision {precision}, recall {recall}, F1 {f1}"
    rejects, passes = _percent(figures["rejected_new_share"]), _percent(figures["passed_new_share"])
    fields["  new coverage"] = f"in {rejects} of rejects, and {passes} of passes"
    own, making = _percent(figures["time_share"]), _percent(figures["dropped_time_share"])
    fields["  time"] = f"{own}, and {making} to make what it dropped"
    return fields


def _percent(share: float | None) -> str:
    return "?" if share is None else f"{share:.1%}"


def statistics_json(campaign: Overview) -> dict[str, object]:
    statistics = campaign.statistics
    return {
        "search": asdict(campaign.settings.search),
        "invalid_rate": campaign.status.invalid_rate,
        "state_machine": [
            each._asdict() | {"visits": statistics.transition_visits.get(each[:2], 0)}
            for each in campaign.transitions
        ],
        "by_state": statistics.states,
        "by_mutation": statistics.mutations,
        "filter": _filter_figures(campaign),
    }


def _filter_figures(campaign: Overview) -> dict[str, object] | None:
    counts = campaign.statistics.filter
    return filter_figures(counts, campaign.status.elapsed_s) if counts else None


def search_fields(campaign: Overview) -> dict[str, str]:
    status, fields = campaign.status, {"method": _as_options(campaign.settings.search)}
    if status.invalid_rate is not None:
        fields["invalid"] = f"{status.invalid_rate:.1%} of {counted(status.mutants, 'mutant')}"
    if figures := _filter_figures(campaign):
        fields |= filter_fields(figures)
    return fields


def _as_options(search: Search) -> str:
    words, preset = [str(search.method)], PRESETS[search.method]
    for setting in settings_of(Search):
        if (value := getattr(search, setting.field)) != getattr(preset, setting.field):
            flag = setting.flag_for(value)
            words.append(flag if setting.is_switch else f"{flag} {value}")
    return " ".join(words)


def show_statistics(campaign: Overview) -> None:
    statistics = campaign.statistics
    _show_table("state", statistics.states)
    _show_table("mutation", statistics.mutations)


def _show_table(heading: str, rows: dict[str, dict[str, int]]) -> None:
    if not rows:
        return
    table = Table(heading, box=None, pad_edge=False, header_style="dim")
    for figure in next(iter(rows.values())):
        table.add_column(figure, justify="right")
    ranked = sorted(rows.items(), key=lambda row: list(row[1].values())[::-1], reverse=True)
    for name, figures in ranked[:_MAX_ROWS]:
        table.add_row(printable(name, 40), *(f"{value:,}" for value in figures.values()))
    console().print()
    console().print(table)
    if len(rows) > _MAX_ROWS:
        console().print(f"and {len(rows) - _MAX_ROWS} more, which --json lists", style="dim")


def fields_with_workers(status: Status) -> dict[str, str]:
    return status_fields(status) | ({} if status.workers == 1 else {"workers": str(status.workers)})


def role_fields(workers: WorkerSettings) -> dict[str, str]:
    fields = {
        "also build": ", ".join(map(shlex.join, workers.builds)),
        "also method": ", ".join(workers.methods),
    }
    return {name: value for name, value in fields.items() if value}


def status_json(campaign: Overview) -> dict[str, object]:
    status = campaign.status
    fields = asdict(status) | {
        "execs_per_sec": status.execs_per_sec,
        "running": campaign.is_running,
        "next_edge_s": campaign.forecast.next_edge_s,
        "levelled_off": campaign.forecast.has_levelled_off,
    }
    for name in ("phase", "loaded", "to_load"):
        del fields[name]
    return fields | statistics_json(campaign)


def finding_json(finding: Finding) -> dict[str, object]:
    names = ("id", "kind", "title", "reproduced", "attempts", "hits", "found_s", "needs")
    return {
        name: getattr(finding, name) for name in (*names, "origin", "fingerprint", "ignored")
    } | {
        "build": finding.build,
        "stack": list(map(str, finding.stack)),
        "frames": [frame._asdict() for frame in finding.stack],
        "messages": [request.hex() for request in finding.requests],
        "connections": count_connections(finding.case),
    }


def show_json(value: object) -> None:
    console().out(json.dumps(value, indent=2))


def show_fields(fields: dict[str, str]) -> None:
    out, width = console(), max(11, *map(len, fields))
    for name, value in fields.items():
        out.print(Text.assemble((f"{name:<{width}} ", "dim"), printable(value)))


def show_status(campaign: Overview) -> None:
    target = campaign.settings.target
    heading = {
        "campaign": f"{campaign.folder} ({'running' if campaign.is_running else 'stopped'})",
        "server": f"{shlex.join(target.command) or target.name} ({target.protocol})",
    }
    figures = fields_with_workers(campaign.status) | coverage_field(campaign.status.coverage)
    figures |= forecast_field(campaign.status, campaign.forecast)
    show_fields(
        heading | figures | role_fields(campaign.settings.workers) | search_fields(campaign)
    )
    show_statistics(campaign)
    for notice in campaign.notices:
        console().print(notice_text(notice))


def show_summary(campaign: Overview) -> None:
    status = campaign.status
    fields = status_fields(status)
    coverage = f"{counted(status.edges, 'edge')} ({fields['stability']} stable), "
    workers = f"{status.workers} workers, " if status.workers > 1 else ""
    console().print(
        f"{counted(status.execs, 'execution')} in {fields['time']} ({fields['rate']}, {workers}"
        f"executor {fields['executor']}): {coverage if status.edges else ''}"
        f"{counted(status.states, 'state')}, {counted(status.corpus, 'case')} kept in"
        f" {printable(str(campaign.folder))}."
    )
    if campaign.forecast.has_levelled_off and status.edges:
        console().print(
            "Coverage has levelled off, so more time alone will add little."
            f" See why: backtalk explain {printable(shlex.quote(str(campaign.folder)))}"
        )


def show_findings(campaign: Overview, with_requests: bool = False) -> None:
    out, findings = console(), campaign.findings
    for finding in findings:
        _show_finding(finding, with_requests)
    if not findings:
        out.print(
            "Nothing has been fuzzed in this run." if campaign.is_untested else "No findings."
        )
        return
    first = next((each for each in findings if each.stands), findings[0])
    flags = printable(flags_to_repeat(campaign.settings.target))
    if (folder := campaign.folder_of(first)).is_dir():
        files = ", ".join(sorted(path.name for path in folder.glob("[!.]*")))
        out.print(printable(f"Each has a folder, such as {folder}: {files}"))
    where = printable(shlex.quote(str(campaign.folder)))
    out.print(f"See one happen: backtalk replay {where} {first.id}{flags}")
    if not any(each.stands for each in findings):
        _show_unconfirmed(findings)


def show_not_hit_again(campaign: Overview, earlier: Sequence[Finding]) -> None:
    """Or a bug that has been fixed since the last run would seem to be back."""
    hits = {each.id: each.hits for each in earlier if each.stands}
    ids = [str(each.id) for each in campaign.findings if hits.get(each.id) == each.hits]
    if ids:
        console().print(
            f"Found in an earlier run, and not hit in this one: {', '.join(ids)}. A campaign keeps"
            " its findings; `backtalk replay --all` tells which of them are fixed."
        )


def _show_unconfirmed(findings: Sequence[Finding]) -> None:
    if count := sum(each.attempts > 0 and not each.ignored for each in findings):
        console().print(
            f"No confirmed findings, but {count} unconfirmed: the server failed during fuzzing,"
            " and no fresh server failed again. That may still be a bug, though it does not count"
            " for the exit status.",
            style="bold yellow",
        )


def _show_finding(finding: Finding, with_requests: bool) -> None:
    out = console()
    place = [f"{PurePath(e.file).name}:{e.line}" for e in finding.stack[:1] if e.file]
    if without_line(finding.title) != finding.title:  # the title says it already
        place = []
    build = [f"on {program}" for program in finding.build[:1]]
    details = printable(", ".join(filter(None, (*place, context_of(finding), *build))))
    title = f"{finding.id:>3}  {printable(finding.title)}", "dim" if finding.ignored else "bold"
    out.print(Text.assemble(title, f"  ({details})" if details else ""))
    connections = count_connections(finding.case)
    size = counted(len(finding.requests), "request") + shrinkage(finding)
    if connections > 1:
        size += f" over {connections} connections"
    out.print(
        f"     {confirmation(finding)}, {size},"
        f" first at {duration(finding.found_s)}, seen {counted(finding.hits, 'time')}"
    )
    if with_requests:
        requests = [each for each in finding.exchanges[1:] if each.label != SKIPPED_LABEL]
        briefs = list(map(_in_brief, requests))
        if any(each.connection for each in requests):
            briefs = [f"[{e.connection + 1}] {b}" for e, b in zip(requests, briefs, strict=True)]
        out.print(f"     {printable(' > '.join(briefs))}", style="dim")


def _in_brief(request: Exchange) -> str:
    """A short line of text as it is, and any other request by its label."""
    line = re.fullmatch(rb"([ -~]{1,40})\r?\n", request.sent)
    return line[1].decode() if line and request.label != TRANSFER_LABEL else request.label
