"""Campaign folders written without fuzzing, and the commands run on them in this process."""

from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from random import Random

from typer.testing import CliRunner

from backtalk._cli.main import app
from backtalk._model.events import (
    Answered,
    Count,
    Entry,
    Finding,
    Notice,
    Progress,
    Status,
    Topic,
    Transition,
)
from backtalk._model.outcome import START, Exchange, Location
from backtalk._model.settings.target import Target
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from tests.support import case

HOSTILE = (
    '"><script>document.title="run"</script><img src=x></svg></pre></title>]]>'
    "&amp;$\\frac{$\\N{0}{{7*7}}[a](b)\x00\x1b[2J\r\n\u202e\uffff\\"
)
SHOWN = HOSTILE.partition("\x00")[0] + "\\x00\\x1b[2J\\r\\n\\u202e\\uffff\\"
SURROGATE = "\udc80"
STATUS = Status(
    execs=60_000,
    elapsed_s=60,
    edges=900,
    states=5,
    executor="fork",
    last_find_s=50,
    phase="fuzzing",
    mutants=50_000,
    invalid=20_000,
)
LOGIN = {
    (START, "220"): (("(connect)",), 1000),
    ("220", "331"): (("USER",), 900),
    ("331", "230"): (("PASS",), 800),
    ("230", "257"): (("MKD", "PWD"), 500),
    ("220", "500"): (("(other)",), 20),
    ("500", "257"): (("PWD",), 15),
    ("257", "500"): (("(other)",), 5),
}


def finding(id=1, file="/build/src/notes.c", line=42, **changes):
    usual = Finding(
        id=id,
        kind="crash",
        title="heap-use-after-free in read_item",
        fingerprint=f"f{id}",
        case=case("READ 1"),
        exchanges=(
            Exchange("(connect)", b"", b"220 hello\r\n", ("220",)),
            Exchange("READ", b"READ 1\r\n", b"", ()),
        ),
        stack=(Location("notes", 16, "read_item", file, line), Location("libc.so.6", 32)),
        output=b"ERROR: AddressSanitizer\n",
        found_s=12,
        reproduced=4,
        attempts=5,
    )
    return replace(usual, **changes)


def start(folder, findings=(), ways=LOGIN, status=STATUS, server="notes", notices=(), counts=()):
    """The writer of a campaign that is still running."""
    target = Target(command=(server,), directory=Path("/srv"), protocol="ftp")
    store = CampaignWriter.create(folder, Settings(target, (), 1), [Entry(0, case("USER a"))])
    counts = dict(counts)
    for (source, state), (_, visits) in ways.items():
        counts[Count(Topic.TRANSITION, (source, state), "visits")] = visits
        counter = Count(Topic.STATE, (state,), "visits")
        counts[counter] = counts.get(counter, 0) + visits
    counts[Count(Topic.MUTATION, ("insert",), "execs")] = 2000
    counts[Count(Topic.MUTATION, ("insert",), "invalid")] = 500
    counts[Count(Topic.MUTATION, ("insert",), "finds")] = 7
    transitions = [Transition(*pair, labels) for pair, (labels, _) in ways.items()]
    replies = {0: Answered((("220",), ("331",)), False)}
    for event in (*findings, *notices, Progress(status, transitions, counts, replies)):
        store.record(event)
    store.commit()
    return store


def write(folder, *arguments, **settings):
    with start(folder, *arguments, **settings):
        return folder


def hostile(folder):
    raw = HOSTILE.encode() + b"\xff"
    fault = finding(
        title=HOSTILE,
        origin=HOSTILE + SURROGATE,
        stack=(Location("notes", 1, HOSTILE + SURROGATE, f"/build/a b#<{SURROGATE}.c", 3),),
        exchanges=(
            Exchange("(connect)", b"", raw, (HOSTILE,)),
            Exchange(HOSTILE + SURROGATE, bytes(range(256)), raw, (SURROGATE,)),
        ),
        output=bytes(range(256)) + b"\n" + raw,
    )
    ways = {(START, HOSTILE): ((HOSTILE + SURROGATE,), 3), (HOSTILE, '\\N&lt;"'): (("<b>",), 2)}
    notices = [Notice(HOSTILE, warning=True)]
    return write(folder, [fault], ways, server=f"<i>\x01{SURROGATE}", notices=notices)


def dense(states, seed=1):
    """After the login, ten replies can follow each."""
    rng, ways = Random(seed), dict(list(LOGIN.items())[:3])
    names = ["230", *(str(400 + number) for number in range(states - 3))]
    verbs = ["CWD", "LIST", "RETR", "SITE", "STOR", "RNFR", "MLSD", "(other)"]
    for index, name in enumerate(names):
        for source in {rng.choice(names[: index or 1]), *rng.sample(names, 9)}:
            labels = tuple(rng.sample(verbs, rng.randint(1, 8)))
            ways[source, name] = labels, int(10 ** rng.uniform(0, 5))
    return ways


def run(*arguments):
    """Raises what the command does, such as SetupError."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


class Page(HTMLParser):
    def __init__(self, folder, *options):
        super().__init__()
        self.tags, self.texts = [], []
        run("report", folder, *options)
        self.feed((folder / "report.html").read_text())
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def exported(folder, format, *options):
    path = folder.parent / "exported"
    run("export", folder, "--format", format, "-o", path, *options)
    return path.read_bytes()
