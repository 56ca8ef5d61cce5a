"""`explain`: which branches keep a campaign from more code, and what would help."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from backtalk._commands.observer import Observer, masked_errors
from backtalk._commands.replay import replay_target
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Notice
from backtalk._model.settings.permissions import Permissions
from backtalk._model.text import counted
from backtalk._report.coverage.explain.job import MOST_BLOCKERS as MOST_BLOCKERS
from backtalk._report.coverage.explain.job import SurveyJob
from backtalk._report.coverage.explain.survey import Survey, save_survey
from backtalk._report.explanation import BlockerText as BlockerText
from backtalk._report.explanation import Explanation as Explanation
from backtalk._report.explanation import as_json as as_json
from backtalk._report.explanation import explanation_of
from backtalk._report.masked_reader import MaskedReader
from backtalk._report.source_files import (
    SeenFiles,
    look_up,
    require_root,
    usual_root,
    where_compiled,
)
from backtalk._store.reader import CampaignReader
from backtalk._workers.process import run_job

_LEAST_SURVEYED = 20
_REMOTE = (
    "No branch can be named, because backtalk cannot look inside a server that it only connects"
    " to. If you have the server here, put its command line at the end, after `--`."
)
_NO_SOURCE = "Cannot find {}, such as {}. --source-root says where the source is."


def explain(
    folder: Path,
    command: Sequence[str],
    permissions: Permissions,
    *,
    most: int,
    source_root: Path | None,
    show_secrets: bool,
    on_event: Callable[[Event], None],
) -> Explanation:
    """Play the corpus on the campaign's server, or on `command`, and keep the result there."""
    require_root(source_root)
    with MaskedReader(folder, show_secrets) as store:
        with masked_errors(store.mask):
            notify = Observer(on_event).masked(store.mask).on_event
            survey = _survey(folder, command, permissions, max(most, _LEAST_SURVEYED), notify)
        directory = Path.cwd() if command else store.settings().target.directory
        survey = replace(survey, sources=_find_sources(survey, directory, source_root))
        if missing := sorted(survey.source_paths.keys() - survey.sources.keys()):
            on_event(Notice(_NO_SOURCE.format(counted(len(missing), "source file"), missing[0])))
        try:
            save_survey(folder, survey)
        except OSError as error:
            text = f"Cannot write in {folder} ({error.strerror}), so the report will lack this."
            on_event(Notice(text, warning=True))
        return explanation_of(store, survey, most)


def _find_sources(survey: Survey, directory: Path, root: Path | None) -> SeenFiles:
    paths = survey.source_paths
    found = where_compiled(paths, directory)
    if root:
        return found | look_up(paths, root)
    # A reproducible build records its paths from the folder that it ran in.
    relative = {e: own for e, own in paths.items() if e not in found and not e.startswith("/")}
    return found | look_up(relative, usual_root())


def _survey(
    folder: Path,
    command: Sequence[str],
    permissions: Permissions,
    most: int,
    on_event: Callable[[Event], None],
) -> Survey:
    with CampaignReader(folder) as store:
        if not (entries := store.entries()):
            raise SetupError("There is no case to play.", "Let the campaign get past its start.")
        if store.settings().target.remote and not command:
            return Survey(cases=len(entries), limit=_REMOTE)
        target = replay_target(store, command, permissions)
    # A campaign that ran blind can be explained too.
    target = replace(target, tracing=True)
    return run_job(target, SurveyJob(entries, most), on_event, leave_out=folder.resolve())
