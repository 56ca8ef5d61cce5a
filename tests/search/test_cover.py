from hypothesis import given
from hypothesis import strategies as st

from backtalk._search.feedback.cover import Bits, Cover, union
from tests.support import case

A, B, C, LONG = case("a"), case("b"), case("c"), case("a", "and more")


def cover_of(cases, rerun=None):
    cover = Cover()
    cover.extend(cases, rerun or cases.get)
    return cover


@given(st.lists(st.integers(0, 1 << 12), max_size=12))
def test_all_is_still_reached_and_no_case_can_be_spared(all_reached):
    cover = cover_of({case(str(number)): each for number, each in enumerate(all_reached)})
    cover.drop_needless(list(cover.chosen))
    assert cover.reached == union(all_reached)
    assert all(map(cover.only_by, cover.chosen))


def test_the_case_that_reaches_most_wins_and_then_the_shortest():
    assert list(cover_of({B: 0b01, C: 0b10, LONG: 0b11, A: 0b11}).chosen) == [A]


def test_what_a_case_reached_only_by_chance_is_left_to_another():
    cover = cover_of({A: 0b111, B: 0b100}, {A: 0b011, B: 0b100}.get)
    assert cover.chosen == {A: 0b011, B: 0b100}


def test_edges_and_states_are_counted_apart():
    bits = Bits()
    first, second = bits.of([7, "200", 9]), bits.of([9, 200])
    assert (bits.count(first | second, int), bits.count(first | second, str)) == (3, 1)
