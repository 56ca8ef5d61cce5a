"""`fuzz`: starting or resuming a campaign, on one worker or on several."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._commands.observer import Observer, masked_errors
from backtalk._commands.options import Options, flags_in
from backtalk._commands.outlook import Outlook, growth_of, with_last_edge
from backtalk._commands.permissions import permitted_target
from backtalk._commands.prepare import checked, prepare_masked
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Finding, Notice, Progress
from backtalk._model.settings.options import RESUME, SETTINGS, without
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.search import PRESETS, Method, Search
from backtalk._model.settings.target import Inputs, Limits, Target
from backtalk._model.settings.workers import AUTO_JOBS, SOLE_WORKER, Role, WorkerSettings, of_build
from backtalk._model.text import counted
from backtalk._report.finding_folder import write_folder
from backtalk._report.masked_reader import mask_of
from backtalk._report.source_files import note_sources
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from backtalk._target.sandbox.cores import usable_cores
from backtalk._triage.masking import Mask
from backtalk._workers.coordinator import Coordinator, WorkerPool
from backtalk._workers.local_pool import LocalPool
from backtalk._workers.process import Interrupted, run_job

# Far beyond the cores, workers only starve each other into hangs, and use up the memory.
_MOST_WORKERS_A_CORE = 8


def start(options: Options, observer: Observer, show_secrets: bool = False) -> None:
    """Run a new campaign as the options say."""
    campaign, pool, workers = options.campaign(), _pool_for(options), options.workers()
    fuzz(
        options.inputs,
        campaign.output,
        options.limits(),
        campaign.random_seed,
        observer,
        options.search(),
        workers=replace(workers, jobs=None) if pool else workers,
        pool=pool,
        show_secrets=show_secrets,
    )


def fuzz(
    inputs: Inputs,
    folder: Path,
    limits: Limits,
    random_seed: int | None,
    observer: Observer,
    search: Search = PRESETS[Method.AUTO],
    *,
    workers: WorkerSettings = SOLE_WORKER,
    pool: WorkerPool | None = None,
    show_secrets: bool = False,
) -> None:
    """Without a `pool`, the workers run on this machine."""
    workers = _with_whole_commands(workers, inputs.target)
    _require_roles_filled(workers)
    _require_fit(workers, inputs.target, pool)
    (target, seeds, dictionary, _), mask = prepare_masked(inputs, observer, show_secrets)
    random_seed = secrets.randbits(32) if random_seed is None else random_seed
    settings = Settings(target, dictionary, random_seed, search, workers)
    observer = observer.masked(mask)
    with CampaignWriter.create(folder, settings, seeds) as store, masked_errors(mask):
        try:
            _run_campaign(store, settings, checked(target), limits, observer, pool, mask)
        except SetupError:
            if not store.has_begun:
                store.discard()
            raise


def resume(
    folder: Path,
    options: Options,
    permissions: Permissions,
    observer: Observer,
    show_secrets: bool = False,
) -> list[Finding]:
    """Go on with a campaign's own settings. Of backtalk.toml, only limits and a cluster count.

    Returns the findings as they were before this run.
    """
    for flag in flags_in(without(options.given, RESUME), tuple(SETTINGS.values())):
        raise SetupError(
            f"--resume uses the campaign's own settings, so {flag} cannot be given with it.",
            "Give only limits such as --time, -j, and search options, or start a new campaign.",
        )
    flags, pool = Options(options.given), _pool_for(options)
    # Without the file's limits, a run that they bound would go on for ever.
    limits = options.limits() if flags.limits() == Limits() else flags.limits()
    with CampaignWriter(folder) as store:
        settings = store.settings()
        if ignore := flags.given.get("ignore"):
            titles = tuple(dict.fromkeys((*settings.target.ignore, *ignore)))
            settings = replace(settings, target=replace(settings.target, ignore=titles))
            store.change_settings(settings)
        _require_roles_filled(workers := flags.workers())
        workers = _with_whole_commands(workers, settings.target).over(settings.workers)
        with masked_errors(mask := mask_of(store, show_secrets)):
            target = checked(permitted_target(settings.target, permissions))
        _require_fit(workers, target, pool)
        settings = replace(settings, search=flags.search(settings.search), workers=workers)
        earlier = store.findings()
        with masked_errors(mask):
            _run_campaign(store, settings, target, limits, observer.masked(mask), pool, mask)
    return earlier


def _pool_for(options: Options) -> WorkerPool | None:
    """None for this machine."""
    if not (given := options.cluster()):
        return None
    if not find_spec("distributed"):
        raise SetupError(
            "--cluster needs Dask distributed, which is not installed.",
            "Run `pip install '.[cluster]'` in backtalk's folder, here and on each worker's host.",
        )
    from backtalk._workers.dask.connect import Cluster
    from backtalk._workers.dask.pool import ClusterPool

    return ClusterPool(Cluster(given.cluster, given.tls_ca_file, given.tls_cert, given.tls_key))


def _run_campaign(
    store: CampaignWriter,
    settings: Settings,
    target: Target,
    limits: Limits,
    observer: Observer,
    pool: WorkerPool | None,
    mask: Mask,
) -> None:
    """The `settings` are stored once they are seen to work. `target` is what is really run."""
    outlook = Outlook(growth := growth_of(store.timeline()), limits)

    def on_event(event: Event) -> None:
        # Not before the worker has built the parts, or a method that fails would stay.
        if isinstance(event, Progress) and not store.has_begun and settings != store.settings():
            store.change_settings(settings)
        is_news = isinstance(event, Finding) and store.is_news(event)
        store.record(event)
        if is_news and isinstance(event, Finding):
            write_folder(store.folder, settings.target, event, mask)
            if not target.remote:
                note_sources(store.folder, event, target.directory)
        observer.on_event(outlook.completed(event) if isinstance(event, Progress) else event)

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
        earlier=with_last_edge(store.status(), growth),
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


def exit_status(folder: Path) -> int:
    with CampaignReader(folder) as store:
        return exit_status_of(store)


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


def _require_fit(workers: WorkerSettings, target: Target, pool: WorkerPool | None) -> None:
    if target.remote and (pool or workers.is_several):
        raise SetupError(
            "With --connect there is one server, so with several workers it would be unknown"
            " which of them harmed it.",
            "Run a single worker (-j 1), or let backtalk start a server for each.",
        )
    if not pool:
        _require_room(workers, target)
    for build in workers.builds[: workers.jobs - 1 if workers.jobs else None]:
        try:
            checked(replace(target, command=build))
        except SetupError as error:
            raise of_build(error, build) from None


def _require_room(workers: WorkerSettings, target: Target) -> None:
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


def _require_roles_filled(workers: WorkerSettings) -> None:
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


def _with_whole_commands(workers: WorkerSettings, target: Target) -> WorkerSettings:
    """A build that is only a program takes the arguments of the campaign's own."""
    builds = (each if len(each) > 1 else (*each, *target.command[1:]) for each in workers.builds)
    return replace(workers, builds=tuple(builds))
