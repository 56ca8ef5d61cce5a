"""Running a stored campaign, on one worker or on several."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Finding, Notice, Progress
from backtalk._model.settings.target import Limits, Target
from backtalk._model.settings.workers import AUTO_JOBS, Role, WorkerSettings
from backtalk._model.text import counted
from backtalk._report.finding_folder import write_folder
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from backtalk._target.sandbox.cores import usable_cores
from backtalk._triage.masking import NO_MASK, Mask
from backtalk._workers.coordinator import Coordinator, WorkerPool
from backtalk._workers.local_pool import LocalPool
from backtalk._workers.process import Interrupted, run_job

# Far beyond the cores, workers only starve each other into hangs, and use up the memory.
_MOST_WORKERS_A_CORE = 8


@dataclass(frozen=True)
class Observer:
    on_event: Callable[[Event], None] = lambda event: None
    should_stop: Callable[[], bool] = lambda: False


def run_campaign(
    store: CampaignWriter,
    settings: Settings,
    target: Target,
    limits: Limits,
    observer: Observer,
    pool: WorkerPool | None,
    mask: Mask = NO_MASK,
) -> None:
    """`settings` replace the store's once they are seen to work. `target` is theirs, checked."""

    def on_event(event: Event) -> None:
        # Not before the worker has built the parts, or a method that fails would stay.
        if isinstance(event, Progress) and not store.has_begun and settings != store.settings():
            store.change_settings(settings)
        is_news = isinstance(event, Finding) and store.is_news(event)
        store.record(event)
        if is_news and isinstance(event, Finding):
            write_folder(store.folder, settings.target, event, mask)
        observer.on_event(event)

    store.begin_run()
    for finding in store.findings():
        write_folder(store.folder, settings.target, finding, mask)
    entries = store.entries()
    if all(entry.parent is not None for entry in entries):
        raise SetupError(f"The campaign in {store.folder} has no seed.", "Start a new one.")
    job = FuzzJob(
        entries=entries,
        dictionary=settings.dictionary,
        findings=store.findings(),
        earlier=store.status(),
        limits=limits,
        random_seed=settings.random_seed,
        search=settings.search,
        saved=store.saved_parts(),
    )
    roles, leave_out = settings.workers.roles(settings.search), store.folder.resolve()
    if not pool:
        count = _worker_count(settings.workers, target, observer.on_event)
        roles = _that_fit(roles, count, observer.on_event)
        pool = LocalPool(count, limits.execs) if count > 1 else None
    if not pool:
        with suppress(Interrupted):
            run_job(target, job, on_event, observer.should_stop, leave_out)
        return
    coordinator = Coordinator(target, job, roles, on_event)
    try:
        pool.run(coordinator, observer.should_stop, leave_out)
    finally:
        coordinator.report(last=True)


def exit_status_of(store: CampaignReader) -> int:
    """Of the run that has just ended. Raises SetupError if that has shown nothing either way."""
    findings, resume = store.findings(), f"`backtalk fuzz --resume {store.folder}`"
    if any(each.stands for each in findings):
        return 1
    if untried := sum(not (each.attempts or each.ignored) for each in findings):
        raise SetupError(
            f"The run was stopped with {counted(untried, 'finding')} still to be confirmed.",
            f"Go on with {resume}.",
        )
    if store.is_untested():
        raise SetupError(
            "The run ended before its first mutated case, so it has tested nothing.",
            f"If it was stopped early, go on with {resume}. Otherwise see `backtalk check`.",
        )
    return 0


def require_room(workers: WorkerSettings, target: Target) -> None:
    """Refuse workers that would be in each other's way."""
    if workers.is_several and not target.sandbox:
        raise SetupError(
            "With --no-sandbox, the servers of several workers would share ports and files.",
            "Leave out -j, --also-build and --also-method, or --no-sandbox.",
        )
    cores = usable_cores()
    if (workers.jobs or 0) > _MOST_WORKERS_A_CORE * cores:
        raise SetupError(
            f"-j {workers.jobs} is far more than the {counted(cores, 'core')} available here.",
            "Give -j auto, for one worker on each.",
        )


def require_roles_filled(workers: WorkerSettings) -> None:
    if workers.jobs and workers.jobs < workers.role_count:
        raise SetupError(
            f"-j {workers.jobs} is too few: each --also-build and --also-method takes a worker.",
            f"Give -j {workers.role_count} or more, or leave it out.",
        )


def _worker_count(workers: WorkerSettings, target: Target, notify: Callable[[Notice], None]) -> int:
    cores, count = usable_cores(), workers.jobs or workers.role_count
    if workers.jobs == AUTO_JOBS and target.sandbox:
        count = max(count, cores)
    elif workers.jobs == AUTO_JOBS:
        notify(Notice("Several workers need a sandbox each, so -j auto starts just one."))
    if count > cores:
        text = f"{count} workers share {counted(cores, 'core')}, so each is slower."
        notify(Notice(f"{text} If slow replies pass for hangs, raise --timeout.", warning=True))
    return count


def _that_fit(roles: list[Role], count: int, notify: Callable[[Notice], None]) -> list[Role]:
    for search, build in roles[count:]:
        flag = f"--also-build {build[0]}" if build else f"--also-method {search.method}"
        notify(Notice(f"-j {count} leaves no worker for {flag}.", warning=True))
    return roles[:count]


def with_whole_commands(workers: WorkerSettings, target: Target) -> WorkerSettings:
    """A build that is only a program takes the arguments of the campaign's own."""
    builds = (each if len(each) > 1 else (*each, *target.command[1:]) for each in workers.builds)
    return replace(workers, builds=tuple(builds))
