"""Transcripts that hold a case as a campaign had it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._commands.prepare import prepare
from backtalk._model.case import Message, Send
from backtalk._model.errors import SetupError
from backtalk._model.recording import Boundaries, Exact, Need, Origin, Recording
from backtalk._model.settings.target import Inputs, Target, Transport
from backtalk._seeds.transcript.parse import parse_transcripts
from backtalk._seeds.transcript.write import transcript_of
from tests.support import case
from tests.support.cases import any_case

HEAD = "# backtalk transcript\nboundaries: exact\n"


def text_of(exact, protocol="lines", transport=Transport.TCP):
    return transcript_of(Recording("", (), Boundaries.REQUESTS, transport, None, protocol, exact))


def prepared(folder, **settings):
    target = Target(command=("none",), directory=folder, **{"protocol": "", **settings})
    return prepare(Inputs(target, (folder,)), lambda notice: None)


@given(any_case, st.sampled_from(Origin), st.booleans(), st.text(), st.text())
def test_any_case_and_its_settings_survive_a_transcript(steps, origin, tls, rule, login):
    rules = json.dumps({"delimiter": rule})
    exact = Exact(steps, origin, tls, 3, rules, login, needs=(*Need,), stream=(1 << 62) - 1)
    text = text_of(exact)
    assert text.isascii()
    assert all(line == line.rstrip() for line in text.splitlines())
    assert [each.exact for each in parse_transcripts(text + text, "file")] == [exact, exact]


def test_a_title_stays_one_comment():
    text = text_of(Exact(case("A"), Origin.FINDING, remark="in f\n> QUIT\\r\\n ü"))
    assert parse_transcripts(text, "file")[0].exact.case == case("A")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("> A\n|@ open f", "line 2, has an `@`, which only an exact"),
        ("origin: case\n> A", "sets origin, which only an exact"),
        (HEAD + "stream: -1\n> A", "is not the key of a random stream"),
        (HEAD + ">@ open", "line 3, is not a valid `@` row"),
        (HEAD + ">@ length f big 99999999999 +0", "is not a valid `@` row"),
        (HEAD + ">@ length f ber 300 +0", "is not a valid `@` row"),
        (HEAD + ">@ length f middle 2 +0", "is not a valid `@` row"),
        (HEAD + ">@ echo (( a 0", "is not a valid `@` row"),
        (HEAD + ">@ echo no-group a 0", "is not a valid `@` row"),
        (HEAD + "rules: [1]", "is not a JSON object"),
        (HEAD + "accepted: all", "is not a number"),
    ],
)
def test_a_mistake_is_named(text, problem):
    with pytest.raises(SetupError, match=problem):
        parse_transcripts(text, "file")


def test_a_folder_gives_its_protocol_and_its_cases_as_they_are_with_no_server(tmp_path):
    unframed = (Send(Message.of(b"PORT 1,2,3,4,5,6\r\nLI")),)
    seed = Exact(case("USER a"), tls=True, login="ann:#1")
    (tmp_path / "a").write_text(text_of(Exact(unframed, Origin.CASE, tls=True), "ftp"))
    (tmp_path / "b").write_text(text_of(seed, "ftp"))
    target, entries, _, _ = prepared(tmp_path)
    assert (target.protocol, target.tls, target.login) == ("ftp", True, "ann:#1")
    assert [(each.case, each.parent) for each in entries] == [(seed.case, None), (unframed, 1)]


def test_what_was_learned_of_an_unknown_protocol_comes_back(tmp_path):
    rules = json.dumps({"learned": {"label": [2, 3]}})
    (tmp_path / "a").write_text(text_of(Exact(case("A"), rules=rules), "raw", Transport.UDP))
    for protocol in ("", "raw"):
        target = prepared(tmp_path, protocol=protocol).target
        assert (target.protocol_source, target.transport) == (rules, Transport.UDP)


@pytest.mark.parametrize(
    "learned",
    [
        5,
        {"prefix": [1]},
        {"accepted": 3},
        {"shapes": {"ignored": 5}},
        {"shapes": {"prefix": [0, 4, "middle", 0]}},
    ],
)
def test_damaged_rules_are_refused(tmp_path, learned):
    rules = json.dumps({"learned": learned})
    (tmp_path / "a").write_text(text_of(Exact(case("A"), rules=rules), "raw"))
    with pytest.raises(SetupError, match="learned of the protocol is damaged"):
        prepared(tmp_path)


def test_no_code_is_taken_from_a_transcript(tmp_path):
    (tmp_path / "a").write_text(text_of(Exact(case("A"), rules="{}"), "wire.py"))
    with pytest.raises(SetupError, match="code is not run from seeds"):
        prepared(tmp_path)
