"""The tables of the pages, and so their trials. Equal cells share their trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks import columns as c
from benchmarks.cells import AFLNET, AUTO, BOOFUZZ, RELEASE, TUNED_AFLNET, Cell
from benchmarks.columns import with_lead
from benchmarks.known_bugs import BugTable
from benchmarks.soak import SoakTable
from benchmarks.subjects import HEAPS_MB
from benchmarks.tables import Table


@dataclass(frozen=True)
class Part:
    heading: str
    tables: Sequence[Table | BugTable | SoakTable]
    first: Sequence[Cell] = ()
    """Cells that are to start together, before the others."""
    most_trials: int | None = None

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys([*self.first, *(e for t in self.tables for e in t.cells)]))


_REAL = "proftpd", "exim", "lightftp", "live555"
_AFLNET, _LEGION, _SATFUZZ, _SPFUZZ = (
    f"--method {name}" for name in ("aflnet", "legion", "satfuzz", "spfuzz")
)
_RIVALS = _AFLNET, _LEGION, _SATFUZZ, _SPFUZZ, TUNED_AFLNET
_counted = partial(Cell, counted_at=(1,))
_until_finding = partial(Cell, until_finding=True)
_after_seeds = partial(Cell, counts_start=False)

_LONG_ON_LIVE555 = Cell("live555-asan", AUTO, 300)
_RELEASE_ON_LIVE555 = Cell("live555-asan", RELEASE, 60)
_AUTO_ON = {server: Cell(server, AUTO, 60, counted_at=(0, 0.4, 1)) for server in _REAL}

_BUGS = (
    BugTable(
        [_until_finding("openssl", e, {AUTO: 60, _SPFUZZ: 90}.get(e, 15)) for e in (AUTO, *_RIVALS)]
    ),
    BugTable([Cell("openssl-asan", e, 25 if e == AUTO else 15) for e in (AUTO, *_RIVALS)]),
    BugTable([_LONG_ON_LIVE555, *(Cell("live555-asan", each, 25) for each in _RIVALS)]),
    BugTable([Cell("lightftp-asan", each, 7) for each in (AUTO, *_RIVALS)]),
)
_SPEED = Table(
    "The first minute, against the last release.",
    [
        *(each for s in _REAL for each in (_AUTO_ON[s], _counted(s, RELEASE, 60))),
        *(Cell("notes", each, 60) for each in (AUTO, RELEASE)),
        *(_LONG_ON_LIVE555, _RELEASE_ON_LIVE555),
    ],
    (with_lead(c.EXECS), c.BRANCHES, c.STABILITY, c.FINDINGS),
    at_s=60,
    averaged=_REAL,
)
_AGAINST_AFLNET = Table(
    "The first 24 seconds, against AFLNet.",
    [
        each
        for s in _REAL
        for each in (_AUTO_ON[s], _counted(s, AFLNET, 24), _counted(s, TUNED_AFLNET, 24))
    ],
    # No stability, as AFLNet brings its own up to date only once a minute.
    (with_lead(c.RATE), with_lead(c.BRANCHES), c.SEEDS_BRANCHES),
    at_s=24,
    averaged=_REAL,
)
_PAPERS = (
    Table(
        "SPFuzz against its content-only mode and boofuzz, in 10 seconds after the start.",
        [
            _after_seeds(server, fuzzer, 10, counted_at=(1,))
            for server in ("proftpd-nine-commands", "openssl")
            for fuzzer in (_SPFUZZ, f"{_SPFUZZ} --mutator spfuzz-content", BOOFUZZ)
        ],
        (c.EXECS, *c.SHARES, with_lead(c.SUM_OF_SHARES)),
    ),
    Table(
        "AFLNetLegion's variants and AFLNet's selectors, in 12 seconds after the seeds.",
        [
            _after_seeds("openssh", fuzzer, 12)
            for fuzzer in (
                *(f"{_LEGION} --variant {each}" for each in ("uu", "ur", "rr")),
                _AFLNET,
                f"{_AFLNET} --state-selector round-robin --seed-selector round-robin",
            )
        ],
        (with_lead(c.EDGES), c.FUZZING_RATE),
    ),
    Table(
        "A fault behind the rarer of two histories, in up to 5,000 executions.",
        [_until_finding("histories", each, execs=5000) for each in (_LEGION, _AFLNET)],
        (c.EXECS_TO_FAULT,),
    ),
    Table(
        "SATFuzz's filter, in 5,000 executions.",
        [
            _counted(server, _SATFUZZ + option, execs=5000)
            for server in ("lightftp", "live555")
            for option in ("", " --filter-model changes", " --no-filter")
        ],
        (c.INVALID, with_lead(c.BRANCHES), c.SECONDS),
    ),
)
_STOCK = (
    Table(
        "Debian's binaries with traps and without, in 10 seconds after the seeds.",
        [
            _after_seeds(server, fuzzer, 10, counted_at=(1,))
            for server in ("proftpd-stock", "exim-stock")
            for fuzzer in (AUTO, "--no-tracing")
        ],
        (with_lead(c.BRANCHES), with_lead(c.LATER_RATE)),
    ),
    Table(
        "The examples in other languages with coverage and without, in 5 seconds after the seeds.",
        [
            each
            for name, plain in (("python", "python"), ("go", "go-plain"), ("rust", "rust-plain"))
            for each in (_after_seeds(name, AUTO, 5), _after_seeds(plain, "--no-tracing", 5))
        ],
        (c.FUZZING_RATE, c.EDGES, c.SECONDS_TO_FAULT),
    ),
)
_SCALING = (
    Table(
        "Large heaps, in 18 seconds after the seeds.",
        [
            _after_seeds(f"heap-{size}", f"--executor {executor}", 18)
            for size in HEAPS_MB
            for executor in ("auto", "snapshot", "reconnect")
        ],
        (with_lead(c.LATER_RATE),),
    ),
    Table(
        "Two workers against one, each alone on the machine, in 30 seconds after the seeds.",
        [_after_seeds("proftpd", f"-j {jobs}", 30, cores=2) for jobs in (2, 1)],
        (with_lead(c.FUZZING_RATE), c.EDGES),
    ),
)
_SOAK = SoakTable([_after_seeds("proftpd", AUTO, 1800, is_soak=True)])

PARTS = {
    "bugs": Part("Known bugs", _BUGS, first=(_LONG_ON_LIVE555, _RELEASE_ON_LIVE555)),
    "speed": Part("Speed", [_SPEED]),
    "aflnet": Part("Against AFLNet", [_AGAINST_AFLNET]),
    "papers": Part("The papers' claims", _PAPERS),
    "stock": Part("Stock and other-language servers", _STOCK),
    "scaling": Part("Large heaps and two workers", _SCALING),
    "soak": Part("Half an hour on ProFTPD", [_SOAK], most_trials=1),
}
"""The most useful first."""
USUAL_PARTS = [name for name in PARTS if name != "soak"]
