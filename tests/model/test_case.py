import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.case import Close, Echo, Form, Length, Message, Open, Reference
from backtalk._protocols.wire.marks import Marks


@pytest.mark.parametrize(
    ("form", "width", "size", "expected"),
    [
        (Form.BIG, 2, 258, b"\1\2"),
        (Form.BIG, 1, 257, b"\1"),
        (Form.LITTLE, 4, 258, b"\2\1\0\0"),
        (Form.DECIMAL, 1, 120, b"120"),
        (Form.DECIMAL, 4, 12, b"0012"),
        (Form.HEX, 1, 255, b"ff"),
        (Form.BER, 1, 127, b"\x7f"),
        (Form.BER, 1, 128, b"\x81\x80"),
        (Form.BER, 3, 5, b"\x82\0\5"),
        (Form.VARINT, 1, 0, b"\0"),
        (Form.VARINT, 1, 321, b"\xc1\2"),
        (Form.VARINT, 2, 1, b"\x81\0"),
    ],
)
def test_lengths_are_written_in_their_form(form, width, size, expected):
    assert Length("f", form, width).encode(size) == expected


def test_an_outer_length_counts_the_growth_of_an_inner_one_and_of_a_live_value():
    inner = (Length("in", Form.BER, 1), Open("in"), Reference("cookie", b""), Close("in"))
    message = Message.of(Length("out", Form.BIG, 2), Open("out"), *inner, Close("out"))
    assert message.with_defaults() == b"\0\1\0"
    assert message.render({"cookie": b"x" * 200}) == b"\0\xca\x81\xc8" + b"x" * 200


def test_an_empty_field_at_the_end_of_another_lies_within_it():
    marks = Marks(b"\2a\0z")
    marks.length(0, 1, Form.BIG, covers=(1, 3))
    marks.length(2, 3, Form.BIG, covers=(3, 3))
    marks.reference("cookie", 3, 3)
    assert marks.message().render({"cookie": b"123"}) == b"\5a\x03123z"


def test_a_length_that_is_wrong_already_stays_literal():
    marks = Marks(b"9:abc")
    marks.length(0, 1, Form.DECIMAL, covers=(2, 5))
    assert marks.message() == Message.of(b"9:abc")


offsets = st.integers(-1, 9)


@given(st.binary(max_size=8), st.lists(st.tuples(*[offsets] * 4, st.sampled_from([*Form, None]))))
def test_no_marks_change_the_bytes(request_bytes, wanted):
    marks = Marks(request_bytes)
    for start, end, first, last, form in wanted:
        if form:
            marks.length(start, end, form, (first, last))
        else:
            marks.reference("r", start, end)
    assert marks.message().with_defaults() == request_bytes


def test_an_echo_takes_the_latest_match_or_an_older_one():
    replies = [b"id=1", b"id=2 id=3", b"nothing"]
    assert [Echo(rb"id=(\d)", b"-", age).find(replies) for age in range(4)] == [
        *(b"3", b"2", b"1", b"1")
    ]
    assert Echo(rb"id=(\d)", b"-").find([b"nothing"]) == b"-"
