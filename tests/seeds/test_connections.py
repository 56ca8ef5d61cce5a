"""Seeds with several connections."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.case import Send, Transfer
from backtalk._model.errors import SetupError
from backtalk._model.recording import Boundaries, Event, Recording, Turn
from backtalk._seeds.load import seeds_of
from backtalk._seeds.transcript.parse import parse_transcripts
from backtalk._seeds.transcript.write import transcript_of
from tests.support import PROTOCOLS
from tests.support.clients import steps

TITLE = "# backtalk transcript\n"
CONNECTIONS = st.integers(0, 2)
TURNS = st.builds(Turn, st.booleans(), st.binary(max_size=40), CONNECTIONS, st.none()) | st.builds(
    Turn.of_event, st.sampled_from([each for each in Event if each != "reconnect"]), CONNECTIONS
)


def cases(protocol, *texts):
    recordings = [each for text in texts for each in parse_transcripts(TITLE + text, "t")]
    return [seed.case for seed in seeds_of(recordings, PROTOCOLS[protocol], print)]


@given(st.lists(TURNS, max_size=6))
def test_connections_survive_a_transcript(turns):
    opened = [Turn.of_event(Event.OPEN, number) for number in (1, 2)]
    whole = (*opened, *turns, Turn.of_event(Event.RECONNECT))
    recording = Recording("t", whole, Boundaries.REQUESTS)
    assert parse_transcripts(transcript_of(recording), "t") == [recording]


def test_a_typed_transcript_gives_its_steps():
    text = r"""1 open
> A\r\n
2 Open  # the second client
2< 220\r\n
2 > B
 | \r\n
half-close
2 reset
reconnect
1> C\r\n
"""
    expected = steps("0 A", "1 open", "1 B", "0 half-close", "1 reset", "reconnect", "0 C")
    assert cases("lines", text) == [expected]


def test_seeds_that_differ_only_in_their_connections_are_both_kept():
    assert len(cases("lines", "> A\n2 open\n> B\n", "> A\n2 open\n2> B\n", "> A\n> B\n")) == 3


def test_streams_are_cut_for_each_client_and_keep_their_order():
    text = r"""boundaries: stream
1> A\r\nB
2 open
2> X\r\nY\r\nZ
1> B\r\n
2> Z\r\n
"""
    assert cases("lines", text) == [steps("0 A", "1 open", "1 X", "1 Y", "0 BB", "1 ZZ")]


def test_an_upload_goes_with_its_client():
    (case,) = cases("ftp", "2 open\n2> PASV\\r\\n\n2> STOR a\\r\\n\n1> PWD\\r\\n\n")
    kinds = [(type(step), step.connection) for step in case[1:]]
    assert kinds == [(Send, 1), (Send, 1), (Transfer, 1), (Send, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2> A", "line 2, uses connection 2, which has not been opened"),
        ("2 open\nreconnect\n2 close", "line 4, uses connection 2"),
        ("0> A", "names no connection"),
        ("17 open", "names no connection"),
        ("2 reconnect", "closes every connection"),
        ("> A\nclose\n| B", "no message has begun"),
        ("2 open\n1> A\n2| B", "of another connection"),
        ("2 opn", "is not part of a message"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(SetupError, match=message):
        parse_transcripts(TITLE + text, "t")
