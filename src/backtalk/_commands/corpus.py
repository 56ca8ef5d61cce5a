"""`corpus`: the fewest cases that keep some campaigns' coverage, as a folder of transcripts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from backtalk._campaign.findings.verify_fix import needs_of, stream_of
from backtalk._campaign.jobs.corpus import CorpusJob, Selection
from backtalk._commands.import_campaign import recording_of, rules_of, shared_name
from backtalk._commands.observer import Observer, masked_errors
from backtalk._commands.replay import replay_target
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Finding, Notice
from backtalk._model.recording import Exact, Origin
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.target import Target
from backtalk._protocols.registry import protocol_without_code
from backtalk._report.masked_reader import mask_for
from backtalk._seeds.transcript.corpus_folder import Stored, add_files, file_name, stored_in
from backtalk._seeds.transcript.write import fits_a_file
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import is_campaign
from backtalk._target.health_probe import Replies
from backtalk._triage.masking import Mask, has_credentials
from backtalk._workers.process import Interrupted, run_job

# A server that reaches less of what its campaigns did is not the one that they fuzzed.
_LEAST_SHARE_OF_EDGES = 0.5


@dataclass(frozen=True, kw_only=True)
class CorpusSummary:
    considered: int
    kept: int
    findings: int
    edges: int
    campaign_edges: int
    """Those of the campaign that had most."""
    states: int
    added: int
    removed: int
    with_credentials: int
    """The number of files."""


class _Campaign(NamedTuple):
    folder: Path
    target: Target
    entries: list[Entry]
    replies: Mapping[int, Replies]
    findings: list[Finding]
    edges: int


def write_corpus(
    folders: Sequence[Path],
    output: Path,
    command: Sequence[str],
    permissions: Permissions,
    observer: Observer,
) -> CorpusSummary:
    """The cases are played on the first campaign's server, or on `command`."""
    campaigns, stored = list(map(_read, folders)), _stored_in(output)
    mask = mask_for(campaigns[0].target, [e for each in campaigns for e in each.entries])
    notify = observer.masked(mask).on_event
    with masked_errors(mask):
        with CampaignReader(folders[0]) as store:
            target = replay_target(store, command, permissions)
        _require_one_protocol(target, campaigns, stored)
        job = _job(campaigns, stored, notify)
        try:
            selection = run_job(target, job, notify, observer.should_stop)
        except Interrupted:
            raise SetupError("Stopped before any file was written.", "Run it again.") from None
    campaign_edges = max(each.edges for each in campaigns)
    if selection.edges_of_all < _LEAST_SHARE_OF_EDGES * campaign_edges:
        raise SetupError(
            f"On this server the cases reach {selection.edges_of_all:,} edges, and in the campaign"
            f" they reached {campaign_edges:,}. It cannot tell which cases matter.",
            "Give a build like the campaign's after `--`.",
        )
    kept = list(_kept(target, selection))
    findings = list(_findings(target, campaigns, stored, mask, notify))
    added = add_files(output, [recording_of(target, each) for each in (*kept, *findings)], stored)
    # Without coverage, a file that was kept for its edges would look needless.
    removed = _remove_needless(stored, kept, selection.failing) if selection.edges else 0
    for notice in _notices(target, selection):
        notify(notice)
    now = [each.exact for each in stored_in(output)]
    protocol = protocol_without_code(target)
    return CorpusSummary(
        considered=len({*(each.case for each in job.seeds), *job.written, *job.finds}),
        kept=len(kept),
        findings=sum(each.origin is Origin.FINDING for each in now),
        edges=selection.edges,
        campaign_edges=campaign_edges,
        states=selection.states,
        added=added,
        removed=removed,
        with_credentials=sum(bool(e.login) or has_credentials(protocol, e.case) for e in now),
    )


def _read(folder: Path) -> _Campaign:
    with CampaignReader(folder) as store:
        replies = {seed.id: seed.replies for seed in store.seeds() if seed.initial}
        target, edges = store.settings().target, store.status().edges
        return _Campaign(folder, target, store.entries(), replies, store.findings(), edges)


def _stored_in(output: Path) -> list[Stored]:
    if is_campaign(output) or output.is_file():
        what = "a file" if output.is_file() else "a campaign's folder"
        raise SetupError(f"{output} is {what}.", "Give -o a folder for the corpus.")
    return list(stored_in(output))


def _spoken(protocol: str, transport: str | None, tls: bool) -> str:
    name = protocol or "a protocol in Python"
    return f"{name} over {'TLS' if tls else str(transport).upper()}"


def _spoken_by(target: Target) -> str:
    return _spoken(shared_name(target), protocol_without_code(target).transport, target.tls)


def _require_one_protocol(
    target: Target, campaigns: Sequence[_Campaign], stored: Sequence[Stored]
) -> None:
    spoken = {each.folder: _spoken_by(each.target) for each in campaigns}
    for path, recording, exact in stored:
        spoken[path] = _spoken(recording.protocol, recording.transport, exact.tls)
    for path, other in spoken.items():
        if other != (first := _spoken_by(target)):
            raise SetupError(
                f"{campaigns[0].folder} speaks {first}, and {path} speaks {other}.",
                "Keep a corpus for each, in a folder of its own.",
            )


def _job(
    campaigns: Sequence[_Campaign], stored: Sequence[Stored], notify: Callable[[Notice], None]
) -> CorpusJob:
    """The folder's own cases take part, so that what earlier campaigns reached is not lost."""
    replies: dict[Case, Replies] = {
        e.exact.case: () for e in stored if e.exact.origin is Origin.SEED
    }
    finds: dict[Case, None] = {}
    too_large = 0
    for campaign in campaigns:
        for entry in campaign.entries:
            if not fits_a_file(entry.case):
                too_large += 1
            elif entry.parent is None:
                replies[entry.case] = campaign.replies.get(entry.id, ())
            else:
                finds[entry.case] = None
    if too_large:
        notify(Notice(f"Cases that are too large for a transcript: {too_large:,}.", warning=True))
    if not replies:
        raise SetupError("No seed is small enough for a transcript.", "Fuzz with shorter seeds.")
    return CorpusJob(
        seeds=[Entry(id, case, name=f"number {id}") for id, case in enumerate(replies, 1)],
        replies=dict(enumerate(replies.values(), 1)),
        written=[each.exact.case for each in stored if each.exact.origin is Origin.CASE],
        finds=list(finds),
    )


def _kept(target: Target, selection: Selection) -> Iterator[Exact]:
    """What is the same for the whole corpus stands only in its seeds."""
    for case, count in selection.seeds:
        yield Exact(case, Origin.SEED, target.tls, count, rules_of(target), target.login)
    for case in selection.others:
        yield Exact(case, Origin.CASE, target.tls)


def _findings(
    target: Target,
    campaigns: Sequence[_Campaign],
    stored: Sequence[Stored],
    mask: Mask,
    notify: Callable[[Notice], None],
) -> Iterator[Exact]:
    protocol = protocol_without_code(target)
    known = {each.exact.case for each in stored if each.exact.origin is Origin.FINDING}
    for campaign in campaigns:
        for finding in filter(lambda each: each.stands, campaign.findings):
            if finding.probe is not None or not fits_a_file(finding.case):
                text = f"Finding {finding.id} of {campaign.folder} cannot be a transcript."
                notify(Notice(f"{text} Keep that folder for `backtalk replay`.", warning=True))
                continue
            for each in (finding, *finding.variants):
                if each.case not in known and fits_a_file(each.case):
                    known.add(each.case)
                    states = (state for step in each.exchanges[1:-1] for state in step.states)
                    # Which replies accept a request in a protocol in Python is not known here.
                    count = sum(map(protocol.accepts, states)) if shared_name(target) else 0
                    title, needs = mask.title(finding), needs_of(each, protocol)
                    yield Exact(
                        each.case,
                        Origin.FINDING,
                        target.tls,
                        count,
                        remark=title,
                        needs=needs,
                        stream=stream_of(each),
                    )


def _remove_needless(stored: Sequence[Stored], kept: Sequence[Exact], failing: list[Case]) -> int:
    """A finding stays for good. So does a case that fails now, as it has caught a regression."""
    names, stays = set(map(file_name, kept)), set(failing)
    needless = [
        path
        for path, _, exact in stored
        if not (path.name in names or exact.origin is Origin.FINDING or exact.case in stays)
    ]
    for path in needless:
        path.unlink()
    return len(needless)


def _notices(target: Target, selection: Selection) -> Iterator[Notice]:
    if count := len(selection.failing):
        text = f"Cases that now make the server fail: {count:,}. No file was added for them."
        yield Notice(f"{text} `backtalk replay DIR --corpus` shows them.", warning=True)
    flags = [f"--spec {name}" for name, _ in target.specs]
    if target.protocol.endswith(".py"):
        flags.insert(0, f"-p {target.protocol}")
    if flags:
        yield Notice(f"A transcript holds no description and no code. Give {' '.join(flags)} too.")
    if port := target.reply_port:
        yield Notice(f"A transcript names no port. Give --reply-port {port} too.")
