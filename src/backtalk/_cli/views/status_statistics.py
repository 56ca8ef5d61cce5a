"""What `status` tells of the search: its parts, and what each state and mutation yielded."""

from dataclasses import asdict

from rich.table import Table

from backtalk._cli.views.console import console
from backtalk._cli.views.status_filter_figures import filter_fields, filter_figures
from backtalk._model.settings.search import PRESETS, Search
from backtalk._model.text import counted, printable
from backtalk._store.reader import CampaignReader
from backtalk._store.reader_statistics import Figures, statistics_of

_MAX_ROWS = 20


def statistics_json(store: CampaignReader) -> dict[str, object]:
    statistics = statistics_of(store.counts())
    return {
        "search": asdict(store.settings().search),
        "invalid_rate": store.status().invalid_rate,
        "state_machine": [
            each._asdict() | {"visits": statistics.transition_visits.get(each[:2], 0)}
            for each in store.transitions()
        ],
        "by_state": statistics.states,
        "by_mutation": statistics.mutations,
        "filter": _filter_figures(store),
    }


def _filter_figures(store: CampaignReader) -> dict[str, object] | None:
    counts = statistics_of(store.counts()).filter
    return filter_figures(counts, store.status().elapsed_s) if counts else None


def search_fields(store: CampaignReader) -> dict[str, str]:
    status, fields = store.status(), {"method": _as_options(store.settings().search)}
    if status.invalid_rate is not None:
        fields["invalid"] = f"{status.invalid_rate:.1%} of {counted(status.mutants, 'mutant')}"
    if figures := _filter_figures(store):
        fields |= filter_fields(figures)
    return fields


def _as_options(search: Search) -> str:
    words, preset = [str(search.method)], asdict(PRESETS[search.method])
    for name, value in asdict(search).items():
        flag = name.replace("_", "-")
        if value != preset[name] and isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value != preset[name]:
            words.append(f"--{flag} {value}")
    return " ".join(words)


def show_statistics(store: CampaignReader) -> None:
    statistics = statistics_of(store.counts())
    _show_table("state", statistics.states)
    _show_table("mutation", statistics.mutations)


def _show_table(subject: str, rows: dict[str, Figures]) -> None:
    if not rows:
        return
    table = Table(subject, box=None, pad_edge=False, header_style="dim")
    for figure in next(iter(rows.values())):
        table.add_column(figure, justify="right")
    ranked = sorted(rows.items(), key=lambda row: list(row[1].values())[::-1], reverse=True)
    for name, figures in ranked[:_MAX_ROWS]:
        table.add_row(printable(name, 40), *(f"{value:,}" for value in figures.values()))
    console().print()
    console().print(table)
    if len(rows) > _MAX_ROWS:
        console().print(f"and {len(rows) - _MAX_ROWS} more, which --json lists", style="dim")
