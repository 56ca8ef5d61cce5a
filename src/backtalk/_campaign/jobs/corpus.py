"""Choosing the fewest and shortest cases that keep a corpus's coverage and states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from backtalk._campaign.calibrate import accepted, calibrate
from backtalk._campaign.findings.faults import FAULTS
from backtalk._campaign.job import Link
from backtalk._campaign.jobs.replay import all_fare_worse
from backtalk._campaign.supervisor import Supervisor
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import CALIBRATING, Entry, Phase
from backtalk._model.outcome import START, Outcome, State, Verdict
from backtalk._search.feedback.cover import Bits, Cover, Reached, union
from backtalk._target.health_probe import Replies
from backtalk._target.interface import Server
from backtalk._triage.shrinking import shrink, size_of

_TRIALS_FOR_EACH_CASE = 24
_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class Selection:
    seeds: list[tuple[Case, int]]
    """Each with the number of its requests that the server accepts."""
    others: list[Case]
    edges: int
    states: int
    edges_of_all: int
    """What all the cases reached in their first run."""
    failing: list[Case]
    """They make this server fail, so nothing is known of what they reach."""


@dataclass(frozen=True, kw_only=True)
class CorpusJob:
    seeds: list[Entry]
    replies: Mapping[int, Replies]
    """What the seeds got in their campaigns, by id."""
    written: list[Case]
    """Those that have a file already. They come before new finds, so that few files change."""
    finds: list[Case]

    def run(self, server: Server, link: Link) -> Selection:
        link.emit(Phase(CALIBRATING, "choosing how to reset the server"))
        player, cover = _Player(server, self.seeds, link), Cover()
        seeds = {entry.case: player.play(entry.case) for entry in self.seeds}
        then = [(self.replies.get(each.id, ()), seeds[each.case]) for each in self.seeds]
        if all_fare_worse(server, then):
            raise SetupError(
                "Every seed gets fewer requests accepted than in the campaign, so this server"
                " cannot tell which cases matter.",
                "See what `backtalk check` says of it.",
            )
        if all(each.verdict in FAULTS for each in seeds.values()):
            starts = [case[: run.steps_run - 1] for case, run in seeds.items() if run.steps_run > 1]
            seeds |= {case: player.play(case) for case in starts}
        if not any(map(player.reached_in, seeds.values())):
            raise SetupError(
                "Every seed makes the server fail, or cannot be played, and a corpus needs one.",
                "Give a fixed server after `--`, or see what `backtalk check` says of this one.",
            )
        groups = [list(seeds), self.written, self.finds]
        reached = player.measure(list(dict.fromkeys(case for each in groups for case in each)))
        link.emit(Phase("choosing"))
        for group in groups:
            cover.extend({case: reached[case] for case in group}, player.reached_by)
        stays = {*seeds, *self.written}
        longest_first = sorted(cover.chosen, key=size_of, reverse=True)
        new = [case for case in longest_first if case not in stays]
        cover.drop_needless([*new, *(case for case in longest_first if case not in seeds)])
        player.shorten(cover, [case for case in new if case in cover.chosen])
        cover.drop_needless([case for case in cover.chosen if case not in stays])
        return Selection(
            seeds=[(c, accepted(server.protocol, [seeds[c]])) for c in seeds if c in cover.chosen],
            others=[case for case in cover.chosen if case not in seeds],
            edges=player.bits.count(cover.reached, int),
            states=player.bits.count(cover.reached, State),
            edges_of_all=player.bits.count(union(reached.values()), int),
            failing=[case for case, each in reached.items() if not each],
        )


class _Player:
    def __init__(self, server: Server, seeds: list[Entry], link: Link) -> None:
        self._protocol, self._link = server.protocol, link
        self.bits = Bits()
        self._supervisor = Supervisor(server, calibrate(server, seeds, _ignore), _ignore)
        self._supervisor.tune_probes()

    def play(self, case: Case) -> Outcome:
        """A case that met a wedged server is not to blame, and gets a fresh one."""
        for _ in range(_TRIES):
            outcome = self._supervisor.run(case)
            self._supervisor.faults.clear()
            if outcome.verdict is not Verdict.COULD_NOT_RUN:
                break
        return outcome

    def reached_by(self, case: Case) -> Reached:
        return self.reached_in(self.play(case))

    def reached_in(self, outcome: Outcome) -> Reached:
        """Edges, without their hit counts, and states. With no edges, the transitions."""
        if outcome.verdict is not Verdict.OK:
            return 0
        edges = [word >> 3 for word in memoryview(outcome.features).cast("I")]
        path = outcome.path
        return self.bits.of((*path, *(edges or pairwise([START, *path]))))

    def measure(self, cases: Sequence[Case]) -> dict[Case, Reached]:
        reached = {}
        for number, case in enumerate(cases, 1):
            self._link.emit(Phase("playing", f"case {number:,} of {len(cases):,}"))
            reached[case] = self.reached_by(case)
        return reached

    def shorten(self, cover: Cover, cases: Sequence[Case]) -> None:
        for number, case in enumerate(cases, 1):
            self._link.emit(Phase("shortening", f"case {number:,} of {len(cases):,}"))
            self._shorten(cover, case)

    def _shorten(self, cover: Cover, case: Case) -> None:
        needed, best = cover.only_by(case), (case, cover.chosen[case])

        def is_enough(shorter: Case) -> bool:
            nonlocal best
            if not shorter or needed & ~(first := self.reached_by(shorter)):
                return False
            if needed & ~(steady := first & self.reached_by(shorter)):
                return False
            best = shorter, steady
            return True

        if needed:
            shrink(case, is_enough, self._protocol.margins, _TRIALS_FOR_EACH_CASE)
            cover.replace(case, *best)


def _ignore(_: object) -> None:
    """The campaign has told the user all this already."""
