"""Source code for the HTML report: whole files with their coverage, and the lines around frames."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup, escape

from backtalk._model.outcome import Location
from backtalk._report.coverage.explain.survey import FileReach, FunctionReach, Survey
from backtalk._report.explanation import short_function, short_place
from backtalk._report.source_files import SourceFiles, short_paths
from backtalk._triage.frames import is_runtime

MOST_SOURCE_BYTES = 8 << 20
_FRAMES_WITH_SOURCE = 3
_LINES_AROUND = 2
_SIGNS = {"reached": "+", "missed": "-", "": " "}


class Excerpt(NamedTuple):
    lines: dict[int, str]
    line: int


class ShownFrame(NamedTuple):
    short: str
    full: str
    excerpt: Excerpt


class Listing(NamedTuple):
    file: FileReach
    name: str
    anchor: str
    functions: list[FunctionReach]
    """Those with most missing first."""
    source: Markup
    """Empty if it is not shown."""


def excerpt_of(place: Location, sources: SourceFiles) -> Excerpt:
    around = range(place.line - _LINES_AROUND, place.line + _LINES_AROUND + 1)
    lines = sources.lines(place.file, around)
    if place.line not in lines:
        return Excerpt({}, place.line)
    indent = min((len(e) - len(e.lstrip()) for e in lines.values() if e), default=0)
    return Excerpt({number: text[indent:] for number, text in lines.items()}, place.line)


def shown_frames(stack: Sequence[Location], sources: SourceFiles) -> list[ShownFrame]:
    paths, frames = short_paths(each.file for each in stack), list[ShownFrame]()
    for frame in stack:
        has_room = sum(bool(each.excerpt.lines) for each in frames) < _FRAMES_WITH_SOURCE
        excerpt = excerpt_of(frame if has_room and not is_runtime(frame) else Location(), sources)
        frames.append(ShownFrame(short_place(frame, paths), str(frame), excerpt))
    return frames


def listings_of(survey: Survey, sources: SourceFiles) -> dict[str, Listing]:
    """By path. Those with most missing come first, and get the room for source first."""
    names, room, listings = short_paths(e.path for e in survey.files), MOST_SOURCE_BYTES, {}
    for number, file in enumerate(sorted(survey.files, key=lambda f: f.reached - f.total)):
        anchor, source = f"f{number}", Markup()
        if file.unit == "line" and room > 0:
            linked = {each.line for each in file.functions}
            linked.update(e.place.line for e in survey.blockers if e.place.file == file.path)
            source = Markup().join(_runs(file, sources.lines(file.path), anchor, linked))
            room -= len(source)
        functions = [each._replace(name=short_function(each.name)) for each in file.functions]
        functions.sort(key=lambda each: each.reached - each.total)
        listings[file.path] = Listing(file, names.get(file.path, ""), anchor, functions, source)
    return listings


def _runs(
    file: FileReach, lines: Mapping[int, str], anchor: str, linked: set[int]
) -> Iterator[Markup]:
    """One element for each run of alike lines, since one a line would make the page slow."""
    kinds = dict.fromkeys(file.missed_lines, "missed")
    kinds |= dict.fromkeys(file.reached_lines, "reached")

    def key(number: int) -> tuple[str, int]:
        return kinds.get(number, ""), number * (number in linked)

    for (kind, link), numbers in groupby(lines, key):
        text = escape("".join(f"{n:>5} {_SIGNS[kind]} {lines[n]}\n" for n in numbers))
        attributes = f' class="{kind}"' * bool(kind) + f' id="{anchor}-{link}"' * bool(link)
        yield Markup(f"<span{attributes}>{text}</span>") if attributes else text
