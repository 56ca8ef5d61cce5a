"""The report as Chromium lays it out, with no network."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations

import pytest

from backtalk._model.events import Progress
from backtalk._model.outcome import Exchange
from tests.support.stored_campaigns import SHOWN, STATUS, dense, finding, hostile, run, start, write

pytestmark = pytest.mark.servers

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]
# A report allows no script, so a page around it does the measuring.
OBSERVER = """
<iframe src="many/report.html" width=1280 height=900></iframe>
<iframe src="hostile/report.html#state-1" width=1280 height=900></iframe>
<iframe src="binary/report.html" width=360 height=700></iframe>
<pre id=seen></pre>
<script>
onerror = message => seen.textContent = message;
onload = () => seen.textContent = JSON.stringify([0, 1, 2].map(index => {
  const page = frames[index].document, all = query => [...page.querySelectorAll(query)];
  const places = query => all(query).map(each => each.getBoundingClientRect())
    .filter(box => box.width).map(box => [box.left, box.top, box.right, box.bottom]);
  const result = {
    title: page.title,
    finding: all("#findings summary b")[0].innerText,
    scripts: page.scripts.length,
    charts: all("img").map(each => each.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    boxes: places(".state rect"), names: places(".state .name"), labels: places(".routes text"),
    opened: all(".transitions [open]").length,
    dump: places(".dump span"),
    listed: all(".way").length,
    exits: [places(".exits .arrow").length],
  };
  all(".state")[1].focus();
  result.exits.push(places(".exits .arrow").length);
  return result;
}));
</script>
"""
WAYS = dense(50)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    folder = tmp_path_factory.mktemp("pages")
    with start(folder / "many", [finding()], WAYS) as store:
        store.record(Progress(replace(STATUS, elapsed_s=90, execs=90_000)))
    exchanges = Exchange("(connect)", b"", b"", ()), Exchange("GET", bytes(range(160)), b"", ())
    binary = write(folder / "binary", [finding(exchanges=exchanges)])
    for campaign in (store.folder, hostile(folder / "hostile"), binary):
        run("report", campaign)
    (folder / "observer.html").write_text(OBSERVER)
    offline = ["unshare", "--net", *["--map-current-user"] * (os.geteuid() != 0)]
    options = [f"--user-data-dir={folder}/profile", "--allow-file-access-from-files", "--dump-dom"]
    command = [*offline, browser, *FLAGS, *options, (folder / "observer.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    return json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom)[1]))


def overlap(one, other):
    return all(one[axis] < other[axis + 2] and other[axis] < one[axis + 2] for axis in (0, 1))


def test_fifty_states_are_readable_and_hostile_text_does_nothing(seen):
    many, attacked, _ = seen
    assert len(many["boxes"]) == len(many["names"]) == 51
    assert len(many["labels"]) >= 50
    assert not [pair for pair in combinations(many["boxes"] + many["labels"], 2) if overlap(*pair)]
    for box, name in zip(many["boxes"], many["names"], strict=True):
        assert box[0] < name[0] < name[2] < box[2]
        assert name[3] - name[1] >= 10
    assert many["listed"] == len(WAYS)
    assert (many["opened"], attacked["opened"]) == (0, 1)
    assert many["exits"][0] == 0 < many["exits"][1]
    assert len(many["charts"]) >= 3
    assert all(many["charts"])
    assert many["overflow"] == attacked["overflow"] == 0
    assert attacked["finding"] == f"1. {SHOWN}"
    assert (attacked["title"], attacked["scripts"]) == ("<i>\\x01\\udc80 · backtalk", 0)


def test_on_a_phone_the_page_fits_and_text_stays_beside_its_hex(seen):
    phone = seen[2]
    digits, text = phone["dump"]
    assert phone["overflow"] == 0
    assert digits[2] < text[0] < text[2] < 360
    assert round((text[3] - text[1]) / 17.4) == 160 / 8  # rows of 12px times 1.45
