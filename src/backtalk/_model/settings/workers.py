"""How many workers a campaign has, and what each of them runs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from backtalk._model.errors import SetupError
from backtalk._model.settings.search import PRESETS, Method, Search

Command = tuple[str, ...]
AUTO_JOBS = 0


class Role(NamedTuple):
    search: Search
    build: Command = ()
    """Empty for the campaign's own server."""


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    jobs: int | None = None
    """`AUTO_JOBS` for a worker on each core. None for just one in each role."""
    builds: tuple[Command, ...] = ()
    """Other builds of the server. One worker runs each."""
    methods: tuple[Method, ...] = ()
    """Other methods. One worker runs each."""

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
