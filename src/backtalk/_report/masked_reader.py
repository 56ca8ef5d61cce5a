"""Reading a campaign in order to show it, with its credentials hidden."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from backtalk._model.credentials import Login
from backtalk._model.events import Count, Entry, Finding, Notice, Topic, Transition
from backtalk._model.roles import Seed
from backtalk._model.settings.target import Target
from backtalk._protocols.registry import protocol_without_code
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._triage.masking import NO_MASK, Mask


def mask_for(target: Target, entries: Iterable[Entry], show_secrets: bool = False) -> Mask:
    if show_secrets:
        return NO_MASK
    cases = (entry.case for entry in entries if entry.parent is None)
    seeds = (
        [step.message.with_defaults() for step in case if step.connection == connection]
        for case in cases
        for connection in {step.connection for step in case}
    )
    words = (*target.command, *map("=".join, target.env))
    return Mask.of(protocol_without_code(target), seeds, words, Login.parse(target.login).password)


def mask_of(store: CampaignReader, show_secrets: bool = False) -> Mask:
    return mask_for(store.settings().target, store.entries(), show_secrets)


class MaskedReader(CampaignReader):
    """The corpus's cases are not masked, since no report shows them."""

    def __init__(self, folder: Path, show_secrets: bool = False) -> None:
        super().__init__(folder)
        self._show_secrets = show_secrets

    @cached_property
    def mask(self) -> Mask:
        return mask_for(super().settings().target, self.entries(), self._show_secrets)

    def settings(self) -> Settings:
        settings = super().settings()
        env, login = settings.target.env, settings.target.login
        target = replace(
            settings.target,
            command=self.mask.command(settings.target.command),
            env=env if self._show_secrets else tuple((name, "*") for name, _ in env),
            login=login if self._show_secrets or not login else f"{login.partition(':')[0]}:*",
        )
        builds = tuple(map(self.mask.command, settings.workers.builds))
        return replace(settings, target=target, workers=replace(settings.workers, builds=builds))

    def findings(self) -> list[Finding]:
        return [self.mask.finding(each) for each in super().findings()]

    def notices(self) -> list[Notice]:
        return [replace(each, text=self.mask.text(each.text)) for each in super().notices()]

    def transitions(self) -> list[Transition]:
        text, label = self.mask.text, self.mask.label
        return [
            Transition(text(source), text(target), tuple(dict.fromkeys(map(label, labels))))
            for source, target, labels in super().transitions()
        ]

    def counts(self) -> dict[Count, int]:
        counts = Counter[Count]()
        for count, value in super().counts().items():
            names_states = count.topic in (Topic.STATE, Topic.TRANSITION)
            subject = tuple(map(self.mask.text, count.subject)) if names_states else count.subject
            counts[count._replace(subject=subject)] += value
        return dict(counts)

    def seeds_as_stored(self) -> list[Seed]:
        """For judging their replies, and not for showing."""
        return super().seeds()

    def seeds(self) -> list[Seed]:
        return [
            replace(seed, replies=tuple(tuple(map(self.mask.text, e)) for e in seed.replies))
            for seed in super().seeds()
        ]
