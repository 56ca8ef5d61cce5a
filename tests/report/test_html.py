from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations

import pytest

from backtalk._model.events import Count, Notice, Progress, Status, Topic
from backtalk._model.outcome import START
from backtalk._report import charts
from backtalk._report.health import health_of
from backtalk._report.state_graph import MOST_STATES, drawing_of, machine_of
from tests.support.stored_campaigns import SHOWN, STATUS, dense, finding, hostile, run, start, write


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        run("report", folder)
        self.feed((folder / "report.html").read_text())
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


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
        "read_item (/build/src/notes.c:42)",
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
