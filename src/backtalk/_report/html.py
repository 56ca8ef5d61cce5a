"""The HTML report: one file, with no script, that asks for nothing else."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import jinja2
from markupsafe import Markup

from backtalk._model.outcome import State
from backtalk._model.text import counted, printable
from backtalk._report.charts import charts_of
from backtalk._report.findings import command_line, finding_texts
from backtalk._report.health import health_of
from backtalk._report.state_graph import MOST_EXITS, GraphEdge, drawing_of, machine_of
from backtalk._store.reader import CampaignReader, statistics_of


def as_page(store: CampaignReader, figures: Mapping[str, str], search: Mapping[str, str]) -> str:
    """`figures` and `search` are the lines that `status` shows."""
    target, texts, machine = store.settings().target, finding_texts(store), machine_of(store)
    timeline = [sample.status for sample in store.timeline()]
    exits: dict[State, list[GraphEdge]] = defaultdict(list)
    for edge in machine.transitions:
        exits[edge.source].append(edge)
    template = _environment().get_template("page.html")
    return template.render(
        target=target,
        command=command_line(target),
        is_running=store.is_running,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=version("backtalk"),
        figures=figures,
        search=search,
        texts=texts,
        notices=health_of(store),
        machine=machine,
        drawing=drawing_of(machine),
        most_exits=MOST_EXITS,
        exits=exits,
        anchors={state: f"state-{number}" for number, state in enumerate(machine.visits)},
        charts=charts_of(timeline, [shown.finding.found_s for shown in texts]),
        statistics=statistics_of(store.counts()),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "number": "{:,}".format}
    return environment


def _inert(value: object) -> object:
    """Escaping for HTML lets control characters, lone surrogates and changes of direction pass."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
