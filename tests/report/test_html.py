import hashlib
import json
from dataclasses import replace
from itertools import combinations

import pytest

from backtalk._model.errors import SetupError
from backtalk._model.events import Count, Notice, Progress, Status, Topic
from backtalk._model.outcome import START, Exchange
from backtalk._report import charts
from backtalk._report.explanation import short_function
from backtalk._report.health import health_of
from backtalk._report.source_files import note_sources, short_paths
from backtalk._report.state_graph import MOST_STATES, drawing_of, machine_of
from tests.support.stored_campaigns import (
    SHOWN,
    STATUS,
    Page,
    dense,
    finding,
    hostile,
    start,
    write,
)


def drawn(folder, **settings):
    with start(folder, **settings) as store:
        return drawing_of(machine_of(store))


def test_a_running_campaign_is_reported_whole_with_findings_first(tmp_path):
    counts = {Count(Topic.STATE, ("230",), name): 9 for name in ("selections", "finds")}
    notices = [Notice("Seed a is refused at its login.", warning=True)] * 2
    with start(
        tmp_path, [finding(1, reproduced=0), finding(2)], notices=notices, counts=counts
    ) as store:
        store.record(Progress(replace(STATUS, elapsed_s=90, execs=90_000)))
        store.commit()
        page = Page(tmp_path)
    rest = page.text
    for part in (
        "ftp · still running",
        "Health (1 warning)",
        "2. heap-use-after-free in read_item reproduced 4 of 5",
        "< 220 hello > READ 1 < (no reply)",
        "read_item (notes.c:42) libc.so.6+0x20",
        f"backtalk replay {tmp_path} 2",
        "ERROR: AddressSanitizer",
        "1. heap-use-after-free in read_item unconfirmed",
        "5 of 7 transitions",
        "From 230 to visits requests 257 500 MKD, PWD",
        "invalid 40.0% of 50,000 mutants",
        "insert 2,000 25% 7",
        "finds 230 800 9 9",
    ):
        _, found, rest = rest.partition(part)
        assert found, part
    assert {"Edges over time", "Cases a second over time"} <= set(page.values("alt"))
    for address in page.values("src") + page.values("href"):
        assert address.startswith("data:") or address[1:] in page.values("id")


def test_a_campaign_that_has_only_begun_is_reported(tmp_path):
    text = Page(write(tmp_path, ways={}, status=Status())).text
    for part in ("No findings.", "No warnings.", "No reply has been seen", "not run for long"):
        assert part in text


def test_hostile_text_stays_text(tmp_path):
    page = Page(hostile(tmp_path))
    assert not {"script", "img", "i"} & {tag for tag, _ in page.tags}
    for part in (f"1. {SHOWN}", f"Warning: {SHOWN}", f"From {SHOWN} to", f"{SHOWN}\\udc80"):
        assert part in page.text
    assert "".join(page.texts).replace("\n", "").isprintable()


def source_file(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"    <i>line{n}</i>\n" for n in range(1, 60)))
    return path


def test_a_frame_has_the_lines_that_the_campaign_saw(tmp_path):
    fault = finding(file=str(path := source_file(tmp_path / "src/notes.c")))
    note_sources(folder := write(tmp_path / "out", [fault]), fault, tmp_path)
    page = Page(folder)
    assert "(notes.c:42) 40 <i>line40</i> 41 <i>line41</i> 42 <i>line42</i> 43" in page.text
    assert "line45" not in page.text
    path.write_text("// fixed\n" + path.read_text())
    note_sources(folder, fault, tmp_path)
    assert "line4" not in Page(folder).text


def test_a_folder_cannot_put_a_file_into_the_report_by_naming_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    private, key = source_file(tmp_path / "own/private.py"), source_file(tmp_path / "src/id_rsa")
    (tmp_path / "src/link.c").symlink_to(private)
    names = str(private), "../own/private.py", str(key), "link.c"
    folder = write(tmp_path / "out", [finding(id, name) for id, name in enumerate(names, 1)])
    guess = hashlib.sha256(b"").hexdigest()
    forged = {id: {name: [str(private), guess]} for id, name in enumerate(names, 1)}
    (folder / "sources.json").write_text(json.dumps(forged))
    survey = {"cases": 1, "sources": {name: [str(private), guess] for name in names}}
    (folder / "survey.json").write_text(json.dumps(survey))
    assert "line42" not in Page(folder).text + Page(folder, "--source-root", "src").text
    assert "line42" in Page(folder, "--source-root", "own").text


def test_a_surveyed_file_may_have_no_name(tmp_path):
    file = {"path": "", "unit": "line", "reached": 1, "total": 2, "functions": []}
    (write(tmp_path) / "survey.json").write_text(json.dumps({"cases": 1, "files": [file]}))
    assert "1 of 2 lines" in Page(tmp_path).text


@pytest.mark.parametrize(
    "content", ["", "[", '{"cases": "many"}', json.dumps({"cases": 10**400}), "[" * 100_000]
)
def test_a_damaged_survey_is_named(tmp_path, content):
    (write(tmp_path) / "survey.json").write_text(content)
    with pytest.raises(SetupError, match=r"Cannot read .*survey\.json"):
        Page(tmp_path)


def test_binary_messages_have_their_text_beside_their_hex(tmp_path):
    exchanges = Exchange("(connect)", b"", b"", ()), Exchange("GET", b"\0\1<b>\xff", b"", ())
    text = Page(write(tmp_path, [finding(exchanges=exchanges)])).text
    assert "> GET [6 bytes] 00 01 3c 62 3e ff ..<b>." in text


def test_names_are_as_short_as_keeps_them_apart():
    assert short_paths(["/a/x/io.c", "/a/y/io.c", "/a/y/main.c"]) == {
        "/a/x/io.c": "x/io.c",
        "/a/y/io.c": "y/io.c",
        "/a/y/main.c": "main.c",
    }
    names = {
        "ns::Map<int, std::vector<char> >::find(char const*, void (*)(int)) const": "ns::Map::find",
        "(anonymous namespace)::Key::operator<(Key const&)": "Key::operator<",
        "main.(*Server).handle": "main.(*Server).handle",
        "app::serve::h0123456789abcdef": "app::serve",
        "<module>": "<module>",
    }
    assert {name: short_function(name) for name in names} == names


def test_the_drawn_route_goes_through_the_login(tmp_path):
    routes = {arrow.edge.target: arrow for arrow in drawn(tmp_path).routes}
    sources = {state: arrow.edge.source for state, arrow in routes.items()}
    assert sources == {"220": START, "331": "220", "230": "331", "257": "230", "500": "220"}
    assert routes["257"].labels == ("MKD,PWD", "")


def test_of_too_many_states_the_drawing_keeps_a_connected_part(tmp_path):
    drawing = drawn(tmp_path, ways=dense(MOST_STATES + 30))
    assert len(drawing.routes) == len(drawing.boxes) - 1 == MOST_STATES
    for one, other in combinations(drawing.boxes, 2):
        assert one.x != other.x or abs(one.y - other.y) > one.height


def test_rates_are_those_of_each_stretch_of_time(monkeypatch):
    monkeypatch.setattr(charts, "_plot", lambda points, *_: points)
    timeline = [
        Status(elapsed_s=1, execs=100, mutants=100, invalid=100),
        Status(elapsed_s=2, execs=1100, mutants=500, invalid=200),
        Status(elapsed_s=4, execs=1200, mutants=500, invalid=200),
    ]
    assert dict(charts.charts_of(timeline, [])) == {
        "Cases a second": [(2, 1000), (4, 50)],
        "Invalid mutants, %": [(2, 25)],
    }


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"stability": 0.5}, "names the functions that vary"),
        ({"execs": 600}, "password hash"),
        ({"execs": 600, "executor": "restart"}, "restarted for each case"),
        ({"states": 3}, "whether the seeds log in"),
        ({"invalid": 49_000}, "Add seeds that it accepts"),
    ],
)
def test_each_bad_figure_gets_one_warning_with_its_fix(tmp_path, changes, fix):
    with start(tmp_path, status=replace(STATUS, **changes)) as store:
        [notice] = health_of(store)
    assert notice.warning
    assert fix in notice.text


def test_a_campaign_that_has_levelled_off_is_told_so(tmp_path):
    with start(tmp_path) as store:
        store.record(Progress(replace(STATUS, elapsed_s=7200, execs=10**7)))
        store.commit()
        [notice] = health_of(store)
    assert "levelled off" in notice.text


def test_the_figures_of_the_filter_are_shown(tmp_path):
    figures = {"judged": 100, "dropped": 40, "audits": 10, "passed_valid": 45, "passed_invalid": 5}
    counts = {Count(Topic.FILTER, (), name): value for name, value in figures.items()}
    text = Page(write(tmp_path, counts=counts)).text
    assert "dropped 40 of 100" in text
    assert "precision 90.0%" in text
