"""Reading an output folder of AFLNet's."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from backtalk._model.errors import SetupError
from backtalk._report.compare.trial import SpeedSample
from backtalk._seeds.files import files_in

_STATS, _QUEUE = "fuzzer_stats", "replayable-queue"
_FAULTS = "replayable-crashes", "replayable-hangs"
# It writes its figures once a minute, so a killed run has files that are newer than those.
_STALE_STATS_S = 120

CLOCK_STEP_S = 1.0


def is_aflnet_output(folder: Path) -> bool:
    return (folder / _STATS).is_file() and (folder / _QUEUE).is_dir()


@dataclass(frozen=True)
class AflnetOutput:
    folder: Path
    started: float
    speed: SpeedSample

    @classmethod
    def read(cls, folder: Path) -> Self:
        lines = (folder / _STATS).read_text(errors="replace").splitlines()
        stats = {key.strip(): value for key, _, value in (line.partition(":") for line in lines)}

        def number(name: str) -> float:
            try:
                if math.isfinite(value := float(stats[name].strip(" \t%"))):
                    return value
            except (KeyError, ValueError):
                pass
            raise SetupError(
                f"{folder / _STATS} has no number for {name}.",
                "Give the folder as AFLNet wrote it, or leave this trial out.",
            )

        started = number("start_time")
        seconds = max(0.0, number("last_update") - started)
        speed = SpeedSample(seconds, int(number("execs_done")), number("stability") / 100)
        return cls(folder, started, speed)

    def queue(self) -> dict[Path, float]:
        """Each file, with the time at which it was found."""
        return self._timed(_QUEUE)

    def faults(self) -> dict[Path, float]:
        return {file: at for name in _FAULTS for file, at in self._timed(name).items()}

    def _timed(self, name: str) -> dict[Path, float]:
        folder = self.folder / name
        files = files_in(folder, "--add") if folder.is_dir() else []
        times = {f: f.stat().st_mtime - self.started for f in files if f.name.startswith("id")}
        if times and min(times.values()) > self.speed.time_s + _STALE_STATS_S:
            raise SetupError(
                f"The files in {folder} are newer than AFLNet's run, so their times are lost.",
                "Copy its folder with `cp -a`, `rsync -a` or tar, which keep them.",
            )
        # A seed is written down only after it has been run several times.
        return {file: 0.0 if ",orig:" in file.name else max(at, 0.0) for file, at in times.items()}
