"""The HTML report: one file, with no script, that asks for nothing else."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import jinja2
from markupsafe import Markup

from backtalk._model.events import Finding
from backtalk._model.outcome import State
from backtalk._model.settings.permissions import flags_to_repeat
from backtalk._model.text import counted, printable
from backtalk._report.charts import charts_of
from backtalk._report.conversation import PAGE, dumped_text
from backtalk._report.coverage.explain.survey import Survey, load_survey
from backtalk._report.explanation import explanation_of
from backtalk._report.findings import command_line, finding_texts
from backtalk._report.health import health_of
from backtalk._report.listings import ShownFrame, excerpt_of, listings_of, shown_frames
from backtalk._report.masked_reader import MaskedReader
from backtalk._report.source_files import SourceFiles, look_up, noted_sources
from backtalk._report.state_graph import MOST_EXITS, GraphEdge, drawing_of, machine_of
from backtalk._store.reader import statistics_of

_SHOWN_BLOCKERS, _FIRST_FILES, _LARGEST_GAPS, _MOST_FUNCTIONS = 10, 12, 30, 300


def as_page(
    store: MaskedReader,
    figures: Mapping[str, str],
    search: Mapping[str, str],
    source_root: Path | None,
) -> str:
    """`figures` and `search` are the lines that `status` shows."""
    target, texts, machine = store.settings().target, finding_texts(store, PAGE), machine_of(store)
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
        **_about_code(store, source_root),
    )


def _about_code(store: MaskedReader, root: Path | None) -> dict[str, object]:
    """From what `explain` has left in the folder, as a report never runs the stored server."""
    stored, noted = load_survey(store.folder), noted_sources(store.folder)
    survey = stored or Survey(cases=0)
    if root:
        survey = replace(survey, sources=survey.sources | look_up(survey.source_paths, root))
    sources = SourceFiles(survey.sources, store.mask.data)
    listings = listings_of(survey, sources)
    gaps = [(f, each) for each in listings.values() for f in each.functions if f.reached < f.total]

    def frames_of(finding: Finding) -> list[ShownFrame]:
        seen = survey.sources | noted.get(finding.id, {})
        if root:
            seen |= look_up({each.file: () for each in finding.stack}, root)
        return shown_frames(finding.stack, SourceFiles(seen, store.mask.data))

    target = store.settings().target
    flags = " -- SERVER" if target.remote else flags_to_repeat(target)
    return {
        "explanation": explanation_of(store, survey, _SHOWN_BLOCKERS),
        "is_surveyed": stored is not None,
        "cases": store.status().corpus,
        "explain": f"backtalk explain {shlex.quote(str(store.folder))}{flags}",
        "listings": listings,
        "largest_gaps": sorted(gaps, key=lambda e: e[0].reached - e[0].total)[:_LARGEST_GAPS],
        "first_files": _FIRST_FILES,
        "most_functions": _MOST_FUNCTIONS,
        "excerpt_of": partial(excerpt_of, sources=sources),
        "frames_of": frames_of,
    }


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "number": "{:,}".format, "dumped_text": dumped_text}
    return environment


def _inert(value: object) -> object:
    """Escaping for HTML lets control characters, lone surrogates and changes of direction pass."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
