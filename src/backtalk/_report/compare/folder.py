"""A comparison's folder: NAME/N is a trial, and NAME/N.json what has been measured of it."""

import fcntl
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from backtalk._model.errors import SetupError
from backtalk._report.compare.aflnet import CLOCK_STEP_S, AflnetOutput, is_aflnet_output
from backtalk._report.compare.trial import Curve, Found, Reading, SpeedSample, Trial
from backtalk._report.masked_reader import MaskedReader
from backtalk._store.files import require_plain_file, write_file
from backtalk._store.schema import is_campaign

_NAME = re.compile(r"[^\W_][\w.+-]{0,63}")
_NUMBER = re.compile(r"[1-9][0-9]{0,8}")
_OPTIONS, _LOCKS, _TIMING = "options.txt", ".locks", "trial.json"


@dataclass(frozen=True)
class TrialPath:
    """The place of a trial, which may be yet to run."""

    configuration: Path
    number: int

    def __str__(self) -> str:
        return f"{self.configuration.name} {self.number}"

    @property
    def path(self) -> Path:
        return self.configuration / str(self.number)

    @property
    def is_finished(self) -> bool:
        return os.path.lexists(self.path)

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Lock this trial. Yields False if another process holds the lock."""
        require_plain_file(self.configuration / _LOCKS, for_writing=False)  # it is only locked
        with open(self.configuration / _LOCKS, "ab") as locks:
            try:
                fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self.number)
                is_ours = True
            except (BlockingIOError, PermissionError):
                is_ours = False
            yield is_ours

    def new_draft(self) -> Path:
        """The folder to run the trial in. Whatever a killed run left there is removed."""
        if (draft := self.path.with_suffix(".unfinished")).is_symlink():
            draft.unlink()
        shutil.rmtree(draft, ignore_errors=True)
        self.path.with_suffix(".json").unlink(missing_ok=True)
        return draft

    def finish(self, draft: Path, seconds: float, lead_in_s: float) -> None:
        """`lead_in_s` had passed when the campaign's own clock started."""
        _write(draft / _TIMING, json.dumps({"seconds": seconds, "lead_in_s": lead_in_s}))
        draft.rename(self.path)

    @property
    def lead_in_s(self) -> float:
        return float(_read(self.path / _TIMING).get("lead_in_s", 0))

    def read(self) -> Trial:
        trial = self._campaign() if is_campaign(self.path) else self._aflnet()
        saved = _read(file := self.path.with_suffix(".json"))
        if saved.get("seconds") != trial.seconds:  # it has been resumed since
            return trial
        try:
            if trial.findings is None and saved["findings"] is not None:
                trial = replace(trial, findings=[Found(*each) for each in saved["findings"]])
            if saved["curve"]:
                totals, readings = saved["curve"]
                trial = replace(trial, curve=Curve(totals, [Reading(*each) for each in readings]))
        except (KeyError, TypeError, ValueError):
            raise _damaged(file) from None
        return trial

    def save(self, trial: Trial) -> None:
        costly = {"seconds": trial.seconds, "findings": trial.findings, "curve": trial.curve}
        _write(self.path.with_suffix(".json"), json.dumps(costly))

    def _campaign(self) -> Trial:
        lead_in_s = self.lead_in_s
        with MaskedReader(self.path) as store:
            last, findings = store.status(), store.findings()
            statuses = [each.status for each in store.timeline()] or [last]
        return Trial(
            seconds=float(_read(self.path / _TIMING).get("seconds", int(last.elapsed_s))),
            speeds=[SpeedSample(lead_in_s + s.elapsed_s, s.execs, s.stability) for s in statuses],
            findings=[
                Found(each.fingerprint, each.title, lead_in_s + each.found_s)
                for each in findings
                if each.stands
            ],
        )

    def _aflnet(self) -> Trial:
        _require_trial(self.path)
        output = AflnetOutput.read(self.path)
        return Trial(
            seconds=output.speed.time_s,
            slack_s=CLOCK_STEP_S,
            speeds=[output.speed],
            findings=None if output.faults() else [],
        )


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        if is_campaign(path) or is_aflnet_output(path):
            raise SetupError(
                f"{path} is one fuzzer's output, not a comparison's folder.",
                f"Name a new folder, and take this one in with --add NAME={path}.",
            )
        if os.path.lexists(path) and not path.is_dir():
            raise SetupError(f"{path} is not a folder.", "Name a folder for the trials.")
        self.path = path

    def names(self) -> list[str]:
        """The names of the configurations that have a finished trial."""
        folders = self.path.iterdir() if self.path.is_dir() else ()
        names = (each.name for each in folders if _NAME.fullmatch(each.name))
        return sorted(filter(self.finished, names), key=str.casefold)

    def finished(self, name: str) -> list[TrialPath]:
        folder = self._folder_of(name)
        numbers = filter(_NUMBER.fullmatch, os.listdir(folder) if folder.is_dir() else ())
        return [TrialPath(folder, number) for number in sorted(map(int, numbers))]

    def slots(self, name: str, trials: int, seconds: float) -> list[TrialPath]:
        """The places for that many trials of `seconds`. A shorter trial stays, uncounted."""
        every = (TrialPath(self._folder_of(name), number) for number in count(1))
        fit = (each for each in every if not each.is_finished or each.read().lasted(seconds))
        return [next(fit) for _ in range(trials)]

    def declare(self, name: str, options: str) -> None:
        file = self._folder_of(name) / _OPTIONS
        require_plain_file(file, for_writing=False)
        earlier = file.read_text().strip() if file.exists() else options
        if shlex.split(earlier) != shlex.split(options) and self.finished(name):
            raise SetupError(
                f"The trials of {name} in {self.path} ran with `{earlier}`, not `{options}`.",
                "Give these options another name.",
            )
        file.parent.mkdir(parents=True, exist_ok=True)
        _write(file, f"{options}\n")

    def add(self, name: str, trial: Path) -> None:
        """Link to a trial that was run elsewhere, unless it is here already."""
        _require_trial(trial)
        known = self.finished(name)
        if not any(each.path.resolve() == trial.resolve() for each in known):
            slot = TrialPath(self._folder_of(name), known[-1].number + 1 if known else 1)
            slot.configuration.mkdir(parents=True, exist_ok=True)
            slot.new_draft()
            slot.path.symlink_to(trial.resolve())

    def _folder_of(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise SetupError(
                f"{name!r} cannot be a configuration's name.",
                "Use up to 64 letters, digits and . _ + -, beginning with a letter or a digit.",
            )
        if (folder := self.path / name).is_symlink() and folder.is_dir():
            raise SetupError(
                f"{folder} is a symbolic link, and nothing is written through one.",
                f"Remove it, and take each trial in with --add {name}=TRIAL.",
            )
        return folder


def _require_trial(path: Path) -> None:
    if not (is_campaign(path) or is_aflnet_output(path)):
        raise SetupError(
            f"{path} is neither a campaign nor an output folder of AFLNet's.",
            "Give the folder that the fuzzer's -o named. AFLNet's holds fuzzer_stats and"
            " replayable-queue.",
        )


def _read(file: Path) -> dict[str, Any]:
    require_plain_file(file, for_writing=False)
    try:
        if isinstance(document := json.loads(file.read_bytes()), dict):
            return document
    except FileNotFoundError:
        return {}
    except ValueError:
        pass
    raise _damaged(file)


def _damaged(file: Path) -> SetupError:
    return SetupError(f"{file} is damaged.", "Remove it, and run the command again.")


def _write(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}.{os.getpid()}")  # several processes may write the same
    write_file(file.parent, draft.name, text.encode())
    draft.replace(file)
