"""What the big comparison compares."""

from dataclasses import dataclass

REAL_SERVERS = "proftpd", "exim", "lightftp", "live555"

OPTIONS = {
    **{name: f"--method {name}" for name in ("auto", "aflnet", "legion", "satfuzz", "spfuzz")},
    "stateless": "--method stateless",
    **{
        f"aflnet-{name}": f"--method aflnet --state-selector {name} --seed-selector {name}"
        for name in ("random", "round-robin")
    },
    "legion-ur": "--method legion --variant ur",
    "legion-rr": "--method legion --variant rr",
    "satfuzz-low-priority": "--method satfuzz --state-selector low-priority",
    "satfuzz-round-robin": "--method satfuzz --state-selector round-robin",
    "satfuzz-worst-suffix": "--method satfuzz --seed-selector worst-suffix",
    "satfuzz-random-suffix": "--method satfuzz --seed-selector random-suffix",
    "satfuzz-no-filter": "--method satfuzz --no-filter",
    "spfuzz-content": "--method spfuzz --mutator spfuzz-content",
    "unfixed": "--keep-randomness --keep-clock",
    "fixed-shares": "--no-adaptive",
    "one-client": "--no-several-clients",
    "no-boundaries": "--no-boundaries",
    "full": "--trim",
    **{
        f"full-no-{part}": f"--trim --no-{part}"
        for part in ("comparisons", "adaptive", "long-rounds", "frontier")
    },
}
"""Of backtalk's configurations. Any other name is a peer's, or `OTHER`."""
OTHER = "other"
"""`auto`, in another installation of backtalk."""


def _family(method: str) -> tuple[str, ...]:
    return tuple(name for name in OPTIONS if name.partition("-")[0] == method)


@dataclass(frozen=True, kw_only=True)
class Part:
    about: str
    tables: tuple[tuple[str, ...], ...]
    """The names in each. The first is its baseline."""
    servers: tuple[str, ...] = REAL_SERVERS
    seconds: float = 60
    trials: int = 5
    ends_at_all_faults: bool = False
    """A trial on the demo's server ends once it has found every planted fault."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for table in self.tables for name in table))


_PAPERS = tuple(map(_family, ("legion", "satfuzz", "spfuzz")))
_METHODS = "auto", "stateless", *_family("aflnet"), *(name for paper in _PAPERS for name in paper)
PARTS = {
    "aflnet": Part(about="auto against AFLNet", tables=(("AFLNet", "auto"),), seconds=300),
    "rates": Part(
        about="auto against AFLNet's best settings",
        tables=(("auto", "AFLNet", "AFLNet-tuned", "AFLNet-timer-fixed", "AFLNet-hasty"),),
        seconds=30,
        trials=2,
    ),
    "speed": Part(
        about="auto against that of the backtalk in --other, such as the last release",
        tables=((OTHER, "auto"),),
        servers=(*REAL_SERVERS, "notes", "live555-asan"),
        trials=3,
    ),
    "methods": Part(
        about="every method", tables=(("auto", *_family("aflnet"), "legion", "satfuzz", "spfuzz"),)
    ),
    "ablations": Part(about="each paper's ablations", tables=_PAPERS, servers=("proftpd",)),
    "auto": Part(
        about="auto with all its parts, and without each",
        tables=((*_family("full"), "auto"),),
        servers=("proftpd", "exim"),
    ),
    "shares": Part(
        about="auto with and without adaptive shares, in longer trials",
        tables=(("auto", "fixed-shares"),),
        servers=("proftpd",),
        seconds=300,
    ),
    "fixing": Part(
        about="auto with and without fixed randomness and clock",
        tables=(("auto", "unfixed"),),
        servers=("proftpd", "live555"),
        trials=3,
    ),
    "clients": Part(
        about="auto with and without the edits that add clients",
        tables=(("one-client", "auto"),),
        servers=("mosquitto", "proftpd"),
        trials=3,
    ),
    "faults": Part(
        about="time to each planted fault",
        tables=((*_METHODS, "AFLNet", "boofuzz"),),
        servers=("notes",),
        ends_at_all_faults=True,
        seconds=30,
    ),
    "bugs": Part(
        about="time to known, long-fixed bugs",
        tables=(("auto", "no-boundaries", "aflnet", "legion", "satfuzz", "spfuzz", "AFLNet"),),
        servers=("openssl", "openssl-asan", "live555-asan", "lightftp-asan"),
        seconds=300,
        trials=3,
    ),
}
