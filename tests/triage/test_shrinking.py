from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.case import (
    Close,
    Echo,
    Form,
    Length,
    Message,
    Open,
    Reconnect,
    Reference,
    Send,
)
from backtalk._model.connections import each_alone
from backtalk._triage.shrinking import Enough, shrink
from tests.support import PROTOCOLS, case
from tests.support.clients import steps as clients

MARGINS = PROTOCOLS["lines"].margins


def texts(steps):
    return [step.message.with_defaults() for step in steps]


@given(st.sets(st.integers(0, 39), max_size=5))
def test_only_the_steps_that_matter_are_left(needed):
    whole = case(*(f"STEP{number}" for number in range(40)))
    wanted = tuple(whole[number] for number in sorted(needed))
    assert shrink(whole, lambda each: set(wanted) <= set(each), MARGINS, 600) == wanted


def test_steps_that_only_undo_each_other_go_together():
    whole = case("OPEN", "ARM", "CLOSE", "FIRE")

    def holds(steps):
        return {whole[1], whole[3]} <= set(steps) and (whole[0] in steps) == (whole[2] in steps)

    assert shrink(whole, holds, MARGINS, 600) == case("ARM", "FIRE")


def test_an_overlong_word_is_cut_to_the_length_that_matters_in_few_trials():
    def holds(steps):
        return bool(steps) and texts(steps)[0].count(b"A") >= 1025

    assert shrink(case("PUT" + " " + "A" * 9000), holds, MARGINS, 100) == case("PUT " + "A" * 1025)


def test_references_and_lengths_stay_live():
    live = Reference("id", b"7"), Echo(rb"(\d+)", b"8")
    length = Length("body", Form.BIG, 1)
    message = Message.of(b"junk", length, Open("body"), b"ab!cd", *live, b"ef", Close("body"))
    (step,) = shrink((Send(message),), lambda c: b"!" in b"".join(texts(c)), lambda _: (0, 0), 600)
    assert step.message.segments == (length, Open("body"), b"!", *live, Close("body"))
    assert step.message.render({"id": b"1234"}) == b"\x06!12348"


def test_it_keeps_to_its_bound_and_to_what_it_has_gained():
    whole, trials = case(*map(str, range(64))), []

    def holds(steps):
        trials.append(steps)
        return whole[0] in steps

    def tiring(steps):
        if len(steps) < 16 and steps:
            raise Enough
        return whole[0] in steps

    assert shrink(whole, holds, MARGINS, 2) == whole[:32]
    assert len(trials) == 2
    assert shrink(whole, tiring, MARGINS, 600) == whole[:16]


def test_clients_go_first_and_one_takes_over_the_steps_of_another():
    whole = clients("0 A", "1 open", "1 X", "2 open", "2 B", "2 reset", "3 open", "3 Y", "0 C")

    def holds(steps):
        return {b"A\r\n", b"B\r\n", b"C\r\n"} <= set(texts(steps))

    assert shrink(whole, holds, MARGINS, 600) == case("A", "B", "C")


def test_clients_overlap_only_if_they_must():
    whole = clients("0 X", "1 open", "2 open", "2 B", "0 A", "1 Y")
    a, b = case("A", "B")

    def are_apart(steps):
        return sorted((a in each, b in each) for each in each_alone(steps) if {a, b} & {*each}) == [
            (False, True),
            (True, False),
        ]

    def overlap(steps):
        return are_apart(steps) and Reconnect() not in steps

    assert shrink(whole, are_apart, MARGINS, 600) == clients("0 A", "reconnect", "0 B")
    assert shrink(whole, overlap, MARGINS, 600) == clients("1 open", "1 B", "0 A")


def test_a_close_at_the_end_stays_and_is_made_a_plain_one():
    shrunk = shrink(
        clients("0 A", "0 B", "0 reset"), lambda steps: case("A")[0] in steps, MARGINS, 99
    )
    assert shrunk == clients("0 A", "0 close")
