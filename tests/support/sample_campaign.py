"""A small stored campaign with one of everything, and ways to read and damage it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from backtalk._model.case import Message, Reference, Send, Transfer
from backtalk._model.events import (
    Entry,
    Finding,
    Notice,
    Progress,
    Status,
    Transition,
)
from backtalk._model.outcome import Exchange, Location
from backtalk._model.settings.target import Target
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter

CASE = (Send(Message.of(b"GO \xff", Reference("session", b"7"))), Transfer(Message.of(b"data")))
TARGET = Target(
    command=("./server", "-f"), directory=Path("/srv"), protocol="ftp", data=(Path("/d"),)
)
SETTINGS = Settings(TARGET, (b"\0token",), 5)
ENTRIES = [Entry(1, CASE, name="first"), Entry(2, CASE[:1], parent=1, found_s=1.5)]
FINDING = Finding(
    id=1,
    kind="crash",
    title="SIGSEGV in go",
    case=CASE,
    exchanges=(Exchange("(connect)", b"", b"220\r\n", ("220",)), Exchange("GO", b"GO", b"", ())),
    stack=(Location(function="go", file="server.c", line=3),),
    fingerprint="5cd8b97a55425994",
    output=b"\xfe",
    found_s=2.5,
    reproduced=4,
    attempts=5,
)
STATUS = Status(execs=9, elapsed_s=3, edges=7, corpus=2, findings=1, executor="fork")
READINGS = (
    *("settings", "status", "entries", "findings", "transitions", "sent_requests", "seeds"),
    *("counts", "timeline", "saved_parts", "notices"),
)
TRANSITIONS = [Transition("start", "220", ("(connect)",))]


def write_sample(folder):
    with CampaignWriter.create(folder, SETTINGS, ENTRIES[:1]) as store:
        for event in (ENTRIES[1], FINDING, Notice("note", True), Progress(STATUS, TRANSITIONS)):
            store.record(event)


def assert_is_sample(folder):
    with CampaignReader(folder) as store:
        assert (store.settings(), store.entries(), store.status()) == (SETTINGS, ENTRIES, STATUS)
        assert (store.findings(), store.transitions()) == ([FINDING], TRANSITIONS)
        assert store.notices() == [Notice("note", True)]


def read_all(folder):
    with CampaignReader(folder) as store:
        return {name: getattr(store, name)() for name in READINGS}


def change(folder, script):
    with closing(sqlite3.connect(folder / "campaign.sqlite")) as database:
        database.executescript(script)
