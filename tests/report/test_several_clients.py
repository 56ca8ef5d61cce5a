"""A finding of two clients, through the store and into each output."""

import html
from pathlib import Path

from backtalk._model.events import Entry, Progress
from backtalk._model.outcome import Exchange, Push
from backtalk._model.settings.target import Target
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from tests.support.clients import steps
from tests.support.stored_campaigns import STATUS, exported, finding, run

SEEDS_OWN, GUESSED = b"Zq8vKx3wJ", b"hunter2222"
SEED = steps("0 USER ann", "1 open", "1 USER bob", f"0 PASS {SEEDS_OWN.decode()}", "1 half-close")
KICKED = Push(0, b"421 replaced, and yours was " + SEEDS_OWN + b"\r\n")
FAULT = finding(
    case=steps("1 open", f"1 PASS {GUESSED.decode()}", "0 reset"),
    exchanges=(
        Exchange("(connect)", b"", b"220 hi\r\n", ("220",)),
        Exchange("(open)", b"", b"220 hi\r\n", ("220",), 1),
        Exchange("PASS", b"PASS %s\r\n" % GUESSED, b"230 in\r\n", ("421", "230"), 1, (KICKED,)),
        Exchange("(reset)", b"", b"", ()),
    ),
)


def test_it_is_stored_whole_and_shown_without_passwords(tmp_path, monkeypatch):
    monkeypatch.setattr("backtalk._report.html.charts_of", lambda *_: [])  # they take a second
    folder, target = tmp_path / "out", Target(command=("a",), directory=Path("/"), protocol="ftp")
    with CampaignWriter.create(folder, Settings(target, (), 1), [Entry(1, SEED)]) as writer:
        writer.record(FAULT)
        writer.record(Progress(STATUS))
    with CampaignReader(folder) as store:
        assert (store.entries()[0].case, store.findings()) == (SEED, [FAULT])

    run("report", folder)
    outputs = [exported(folder, "sarif"), exported(folder, "junit")]
    for output in (*outputs, (folder / "report.html").read_bytes()):
        text = html.unescape(output.decode())
        for line in ("client 2 connects", "2> PASS ", "1< 421 replaced", "client 1 resets"):
            assert line in text
        assert SEEDS_OWN not in output
        assert GUESSED not in output
