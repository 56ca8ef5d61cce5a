from random import Random

import pytest

from backtalk._model.case import Message, Send
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.search import PRESETS, Method
from backtalk._search.mutate.boundaries import Boundaries, flood_like
from backtalk._search.schedule.boundaries import BoundaryRounds
from tests.support import PROTOCOLS

PLAY = b"PLAY rtsp://h/a/track2 RTSP/1.0\r\nCSeq: 7\r\nRange: npt=0-\r\n\r\n"
FLOOD = b"PLAY rtsp://h/a/track2 RTSP/1.0\r\n" + b"Range: npt=0-\r\n" * 2201
HEARTBEAT = b"\x18\3\3\0\x17\1\0\4ping" + bytes(16)


def edits_of(name, request, dictionary=()):
    protocol = PROTOCOLS[name]
    found = Boundaries(protocol, dictionary).of(protocol.mark(request))
    return [each.make().with_defaults() for each in found]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"CSeq: 7\r\n", b"CSeq: 7\r\n" * 130),
        (b"Range: npt=0-\r\n", b"Range: npt=0-\r\n" * 130),
        (b"track2", b"track1"),
        (b"track2", b"track2".ljust(260, b"A")),
        (b"/a/", b"//"),
        (b"/a/", b"/a" * 130 + b"/"),
        (b"7", b"4294967295"),
        (b"npt=0-", b"frames=3"),
        (b"RTSP/1.0", b"RTSP/2.0"),
    ],
)
def test_one_part_of_a_text_request_changes(old, new):
    assert PLAY.replace(old, new) in edits_of("rtsp", PLAY, [b"frames=3"])


def test_a_length_is_made_wrong_alone_and_stays_right_as_its_field_changes():
    edits = edits_of("tls", HEARTBEAT)
    assert HEARTBEAT.replace(b"\0\4", b"\xff\xff") in edits
    assert HEARTBEAT.replace(b"ping", bytes(4)) in edits
    assert b"\x18\3\3\0\x13\1\0\0" + bytes(16) in edits
    assert b"\x18\3\3\1\x1b\1\1\x08" + b"ping" * 66 + bytes(16) in edits


@pytest.mark.parametrize("name", PROTOCOLS)
def test_any_bytes_give_a_bounded_list_of_edits(name):
    rng = Random(1)
    for sample in [*PROTOCOLS[name].sample_requests[:4], b"", b"\n", rng.randbytes(40)]:
        cut = rng.randrange(len(sample) + 1)
        for request in (sample, sample[:cut], sample[cut:]):
            assert all(len(each) < 20_000 for each in edits_of(name, request))
    assert not edits_of(name, b"a " * 2000)


class FirstSeed:
    def __init__(self):
        self.seeds = []

    def add(self, seed, origin):
        self.seeds.append(seed)

    def choose(self, rng):
        return Choice(self.seeds[0], 0)

    def update(self, choice, outcome):
        pass


def seed(id, *requests, name="rtsp", reply="200"):
    case = tuple(Send(PROTOCOLS[name].mark(each)) for each in requests)
    replies, labels = ((), *[(reply,)] * len(case)), ["", *(e.split()[0] for e in requests)]
    return Seed(id, case, replies, False, initial=not id, has_new_edges=True, labels=labels)


def scheduler_with(first, *mutants, name="rtsp"):
    scheduler = BoundaryRounds(FirstSeed(), PROTOCOLS[name], ())
    scheduler.add(first, None)
    for each in mutants:
        scheduler.add(each, Choice(first, 0))
    return scheduler


def planned(scheduler, rounds=400, length=50):
    """The seed and the requests of each planned case that rounds of this length get to."""
    cases = []
    for _ in range(rounds):
        choice = scheduler.choose(Random(1))
        for case in choice.planned[:length] or [None] * length:
            scheduler.update(choice, Outcome(Verdict.OK, []))
            if case:
                cases.append((choice.seed.id, [step.message.with_defaults() for step in case]))
    return cases


@pytest.mark.parametrize("length", [5, 50])
def test_each_edit_runs_once_even_if_rounds_end_early(length):
    cases = planned(scheduler_with(seed(0, PLAY)), length=length)
    assert [requests for _, requests in cases] == [
        [PLAY, PLAY],
        [PLAY, FLOOD],
        *([each] for each in edits_of("rtsp", PLAY)),
    ]


@pytest.mark.parametrize("request_", [b"", b"USER a\r\n", b"A\r\n\r\n", b"A\r\nb"])
def test_a_flood_needs_a_second_line(request_):
    assert flood_like(Message.of(request_)) is None


def test_a_flood_follows_each_request_that_is_accepted():
    first = seed(0, PLAY, PLAY, PLAY)
    first.replies = (), ("200",), ("454",), ("200",)
    cases = [requests for _, requests in planned(scheduler_with(first)) if FLOOD in requests]
    assert cases == [[PLAY, FLOOD], [PLAY, PLAY, PLAY, FLOOD]]


def test_the_request_that_ends_a_seed_does_not_follow_the_edits_of_another():
    first = seed(0, b"USER a\r\n", b"PASS b\r\n", b"QUIT\r\n", name="ftp")
    first.is_final = True
    cases = [requests for _, requests in planned(scheduler_with(first, name="ftp"))]
    assert [b"USER \r\n", b"PASS b\r\n"] in cases
    assert all(each[:2] == [b"USER a\r\n", b"PASS b\r\n"] for each in cases if len(each) > 3)


def test_the_share_falls_while_no_boundary_finds_new_edges():
    many = [seed(n, PLAY.replace(b"PLAY", b"P%d" % n)) for n in range(1, 200)]
    scheduler = scheduler_with(first := seed(0, PLAY), *many)
    early, _, _, late = (len(planned(scheduler, rounds=100)) for _ in range(4))
    assert late < early / 2
    scheduler.add(seed(200, PLAY), Choice(first, 0, planned=(first.case,)))
    assert len(planned(scheduler, rounds=100)) > 1.5 * late


def test_the_other_scheduler_keeps_half_of_the_cases():
    many = (seed(n, PLAY.replace(b"PLAY", b"P%d" % n)) for n in range(1, 100))
    assert 200 < len(planned(scheduler_with(seed(0, PLAY), *many), rounds=40)) < 40 * 50 / 2


def test_of_a_known_kind_only_the_new_part_is_tried_wherever_it_is_in_the_case():
    scheduler = scheduler_with(first := seed(0, PLAY))
    planned(scheduler)
    scheduler.add(seed(1, PLAY.replace(b"npt=0-", b"npt=0-\r\nX: y"), PLAY), Choice(first, 0))
    cases = [requests for _, requests in planned(scheduler) if FLOOD not in requests]
    assert any(b"X: " + b"y".ljust(260, b"A") in each[0] and each[1] == PLAY for each in cases)
    assert all(each[0].startswith(PLAY[:-4]) for each in cases)
    assert len(cases) < 15


def test_another_reply_makes_another_kind():
    cases = planned(scheduler_with(seed(0, PLAY), seed(1, PLAY), seed(2, PLAY, reply="400")))
    ids = [id for id, requests in cases if FLOOD not in requests]
    assert ids.count(0) == ids.count(2) == len(ids) / 2


@pytest.mark.parametrize(
    ("mutant", "ids"),
    [(b"A a\r\nb\r\n", {0, 1}), (b"A a\r\n", {0}), (b"A a\r\n" + b"b" * 300, {0})],
)
def test_a_mutant_that_is_one_line_or_long_is_passed_over(mutant, ids):
    seeds = seed(0, b"USER a\r\n", name="ftp"), seed(1, mutant, name="ftp")
    assert {id for id, _ in planned(scheduler_with(*seeds, name="ftp"))} == ids


def test_the_case_with_more_new_edges_goes_first():
    mutants = [seed(n, PLAY.replace(b"PLAY", b"P%d" % n)) for n in (1, 2)]
    mutants[0].new_edges, mutants[1].new_edges = [1], range(2, 40)
    cases = planned(scheduler_with(seed(0, PLAY), *mutants))
    assert list(dict.fromkeys(id for id, _ in cases)) == [0, 2, 1]


@pytest.mark.parametrize(
    ("name", "reply", "is_near_seed", "order"),
    [
        (b"NEW", "200", False, [0, 1, 3, 2]),
        (b"NEW", "400", False, [0, 1, 2, 3]),
        (b"OLD", "200", False, [0, 1, 2, 3]),
        (b"OLD", "200", True, [0, 1, 3, 2]),
    ],
)
def test_a_new_kind_that_is_not_refused_goes_early(name, reply, is_near_seed, order):
    old = [seed(n, b"OLD a\r\nH%d: b\r\n\r\n" % n) for n in (1, 2)]
    old[0].new_edges, old[1].new_edges = range(40), range(4)
    scheduler = scheduler_with(first := seed(0, PLAY), *old)
    new = seed(3, name + b" a\r\nH3: b\r\n\r\n", reply=reply)
    scheduler.add(new, Choice(first, 0, planned=(new.case,) * is_near_seed))
    assert list(dict.fromkeys(id for id, _ in planned(scheduler))) == order


def test_a_resumed_campaign_goes_on_with_the_places_that_waited():
    first, mutant = seed(0, PLAY), seed(1, PLAY, reply="400")
    planned(before := scheduler_with(first))
    before.add(mutant, Choice(first, 0))
    (after := scheduler_with(first)).add(mutant, None)
    after.restore(before.save())
    assert {id for id, _ in planned(after)} == {1}


def test_the_papers_methods_have_none():
    assert [name for name, search in PRESETS.items() if search.tries_boundaries] == [Method.AUTO]
