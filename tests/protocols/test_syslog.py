import pytest

from backtalk._model.case import Message
from backtalk._model.settings.target import Transport
from tests.support import PROTOCOLS


@pytest.mark.parametrize(
    ("transport", "raw", "messages"),
    [
        (Transport.UDP, b"<1>a \r\n\r\n<2>b", [b"<1>a", b"<2>b"]),
        (Transport.TCP, b"<1>a \r\n\r\n<2>b", [b"<1>a\n", b"<2>b\n"]),
        (Transport.TCP, b"4 <1>a\n5 <2>b\n", [b"4 <1>a", b"5 <2>b\n"]),
    ],
)
def test_a_typed_file_gives_its_messages(transport, raw, messages):
    assert PROTOCOLS["syslog"].over(transport).frame_typed(raw) == messages


def test_the_count_follows_an_edit():
    segments = PROTOCOLS["syslog"].mark(b"4 <1>a").segments
    longer = (b"<1>a longer one" if each == b"<1>a" else each for each in segments)
    assert Message.of(*longer).with_defaults() == b"15 <1>a longer one"
