"""How many workers a campaign has, and what each of them runs."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

from backtalk._model.errors import SetupError
from backtalk._model.settings.declaration import FILE, Option, Syntax
from backtalk._model.settings.search import PRESETS, Method, Search

Command = tuple[str, ...]
AUTO_JOBS = 0


class Role(NamedTuple):
    search: Search
    build: Command = ()
    """Empty for the campaign's own server."""


def _parse_jobs(value: object) -> int:
    text = str(value).strip().lower()
    if text == "auto":
        return AUTO_JOBS
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise ValueError(value)
    return int(text)


_JOBS = Syntax("N|auto", 'a number of workers from 1 up, or "auto"', _parse_jobs)
_PROGRAM = Syntax("PROGRAM", 'a list of programs or commands, such as ["./server-asan"]')
_workers = partial(Option, panel="Several workers")
_cluster = partial(Option, panel="Many machines", syntax=FILE)


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """These are not stored."""

    cluster: Annotated[
        str,
        _cluster(
            "Run on the workers of this Dask scheduler, or of its --scheduler-file.",
            syntax=Syntax("ADDRESS"),
        ),
    ]
    tls_ca_file: Annotated[Path | None, _cluster("The cluster's certificate authority.")] = None
    tls_cert: Annotated[Path | None, _cluster("Your certificate, for the scheduler.")] = None
    tls_key: Annotated[Path | None, _cluster("Its key, unless that file holds it.")] = None


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    jobs: Annotated[
        int | None, _workers("Run N workers, or one on each core.", "-j --jobs", _JOBS)
    ] = None
    """`AUTO_JOBS` for a worker on each core. None for just one in each role."""
    builds: Annotated[
        tuple[Command, ...],
        _workers(
            "One worker checks every new case on this build, say with ASan, and fuzzes it too."
            " A whole command goes in quotes.",
            syntax=_PROGRAM,
            name="also_build",
            given_as=tuple[str, ...],
        ),
    ] = ()
    methods: Annotated[
        tuple[Method, ...], _workers("One worker runs this method.", name="also_method")
    ] = ()

    def over(self, earlier: "WorkerSettings") -> "WorkerSettings":
        """With the earlier one's choices where this one makes none."""
        has_roles = self.builds or self.methods
        # A number of workers that was enough for the earlier roles may not be for these.
        jobs = earlier.jobs
        workers = WorkerSettings(
            builds=self.builds or earlier.builds, methods=self.methods or earlier.methods
        )
        if has_roles and jobs:
            jobs = max(jobs, workers.role_count)
        return replace(workers, jobs=jobs if self.jobs is None else self.jobs)

    @property
    def role_count(self) -> int:
        return 1 + len(self.builds) + len(self.methods)

    @property
    def is_several(self) -> bool:
        """Whatever the cores."""
        return max(self.jobs or 0, self.role_count) > 1

    def roles(self, search: Search) -> list[Role]:
        """The most needed first. Workers beyond these do as the first does."""
        return [
            Role(search),
            *(Role(search, build) for build in self.builds),
            *(Role(PRESETS[method]) for method in self.methods),
        ]


SOLE_WORKER = WorkerSettings()


def of_build(error: SetupError, build: Command) -> SetupError:
    """Say which server it is about, unless that is the campaign's own."""
    return replace(error, problem=f"--also-build {build[0]}: {error.problem}") if build else error
