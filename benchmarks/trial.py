"""Running one trial, and measuring it. Its number is its random seed."""

import math
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backtalk._commands.compare import aflnet_findings
from backtalk._commands.coverage import CasesToMeasure, load_corpus, measure_at
from backtalk._commands.prepare import checked
from backtalk._model.events import Event, Finding, Notice, Status
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.target import Inputs
from backtalk._report.compare.aflnet import AflnetOutput
from backtalk._report.compare.folder import TrialPath
from backtalk._report.coverage.series import TimedCase
from backtalk._store.reader import CampaignReader
from benchmarks import aflnet, boofuzz_peer, known_bugs, soak
from benchmarks.cells import AFLNET, AUTO, BOOFUZZ, RELEASE, TUNED_AFLNET, Cell
from benchmarks.results import Result
from benchmarks.subjects import Builds, Server, SetUp
from testbed.servers import Subject

_NAME = "output"


@dataclass(frozen=True)
class Trial:
    cell: Cell
    number: int
    builds: Builds
    folder: Path
    """The cell's. It is a folder of `backtalk compare`, with one configuration."""
    scratch: Path

    @property
    def _server(self) -> Server:
        return self.builds.servers[self.cell.server]

    @property
    def _slot(self) -> TrialPath:
        return TrialPath(self.folder / _NAME, self.number)

    def run(self) -> Result:
        self._slot.configuration.mkdir(exist_ok=True)
        if self.cell.fuzzer == BOOFUZZ:
            return self._boofuzz()
        return self._aflnet() if self.cell.fuzzer in (AFLNET, TUNED_AFLNET) else self._backtalk()

    def _set_up(self, set_up: SetUp | None) -> Subject:
        """Every build gets the same folder, as a case may have learned its path."""
        assert set_up
        shutil.rmtree(folder := self.scratch / "server", ignore_errors=True)
        folder.mkdir()
        return set_up(folder)

    def _backtalk(self) -> Result:
        cell, slot, subject = self.cell, self._slot, self._set_up(self._server.fuzzed)
        usage = []
        if cell.by_wall_clock:
            self._compare(subject)
        else:
            usage = self._fuzz(subject)
        with CampaignReader(slot.path) as store:
            statuses = [*(each.status for each in store.timeline()), last := store.status()]
            findings = [each for each in store.findings() if each.stands]
        lead_in_s = slot.lead_in_s
        result = Result(
            seconds=min(
                lead_in_s + last.elapsed_s, cell.seconds if cell.by_wall_clock else math.inf
            ),
            speeds=[(lead_in_s + each.elapsed_s, each.execs, each.stability) for each in statuses],
            fuzzing_execs=last.fuzzing_execs,
            fuzzing_s=0 if cell.by_wall_clock else cell.seconds,
            edges=last.edges,
            executor=last.executor,
            later_invalid=_later_invalid(statuses),
            usage=soak.with_corpus(usage, statuses),
        )
        return self._measured(result, subject, findings, lead_in_s)

    def _compare(self, subject: Subject) -> None:
        """It goes by the wall clock, in the release too, and does nothing for a finished trial."""
        cell = self.cell
        python = self.builds.peers.get(cell.fuzzer, sys.executable)
        options = [f"--run={_NAME}={AUTO if cell.fuzzer == RELEASE else cell.fuzzer}"]
        options += [f"--trials={self.number}", f"--time={cell.seconds}"]
        options += ["--until-findings=1"] * cell.until_finding
        command = [str(python), "-m", "backtalk", "compare", str(self.folder), *options]
        subprocess.run([*command, *subject.arguments], cwd=subject.folder, check=True)

    def _fuzz(self, subject: Subject) -> list[soak.Look]:
        cell, draft = self.cell, self._new_draft()
        options = [*shlex.split(cell.fuzzer), f"--output={draft}", f"--seed={self.number}"]
        options.append(f"--execs={cell.execs}" if cell.execs else f"--time={cell.seconds}")
        options += ["--stop-on-finding"] * cell.until_finding
        command = [sys.executable, "-m", "backtalk", "fuzz", *options, *subject.arguments]
        with subprocess.Popen(command, cwd=subject.folder) as fuzzer:
            usage = soak.watch(fuzzer) if cell.is_soak else []
        if fuzzer.returncode not in (0, 1):
            raise subprocess.CalledProcessError(fuzzer.returncode, command)
        draft.rename(self._slot.path)
        return usage

    def _new_draft(self) -> Path:
        shutil.rmtree(self._slot.path, ignore_errors=True)
        return self._slot.new_draft()

    def _aflnet(self) -> Result:
        cell, slot, draft = self.cell, self._slot, self._new_draft()
        flags = aflnet.TUNED if cell.fuzzer == TUNED_AFLNET else aflnet.DOCUMENTED
        subject = self._set_up(self._server.for_aflnet)
        aflnet.Aflnet(self.builds.peers[cell.fuzzer], flags, subject, cell.seconds).fuzz_into(draft)
        draft.rename(slot.path)
        output, subject = AflnetOutput.read(slot.path), self._set_up(self._server.fuzzed)
        # Played on the build that backtalk fuzzes, so that a bug has one name.
        needs_names = self._server.later and output.faults()
        findings = aflnet_findings(slot, checked(subject.target), _log) if needs_names else []
        speeds = [(cell.seconds, output.speed.execs, output.speed.stability)]
        return self._measured(Result(seconds=cell.seconds, speeds=speeds), subject, findings, 0)

    def _boofuzz(self) -> Result:
        seconds, subject = self.cell.seconds, self._set_up(self._server.fuzzed)
        sent = boofuzz_peer.cases_sent(self.builds.peers[BOOFUZZ], subject, seconds)
        result = Result(seconds=seconds, speeds=[(seconds, len(sent), 1)])
        cases = [TimedCase(seconds, case) for case in sent]
        self._count(result, CasesToMeasure(self._set_up(self._server.counted).target, cases))
        return result

    def _measured(
        self, result: Result, subject: Subject, findings: Sequence[Finding], lead_in_s: float
    ) -> Result:
        for finding in findings:
            if (time_s := lead_in_s + finding.found_s) <= result.seconds:
                bug = known_bugs.identified(finding, time_s, subject.target, self._server.later)
                result.bugs.append(bug)
        if self.cell.counted_at:
            build = self._set_up(self._server.counted).target
            corpus = load_corpus(self._slot.path, Inputs(build), _log, Permissions.of(build))
            # The seeds stay at time 0.
            cases = [e._replace(found_s=e.found_s and e.found_s + lead_in_s) for e in corpus.cases]
            self._count(result, CasesToMeasure(corpus.target, cases))
        return result

    def _count(self, result: Result, corpus: CasesToMeasure) -> None:
        shares = self.cell.counted_at
        coverage = measure_at(corpus, [share * result.seconds for share in shares], _log)
        for share, moment in zip(shares, coverage.series, strict=True):
            result.coverage[f"{share:g}"] = dict(coverage.named(moment.totals))


def _later_invalid(statuses: Sequence[Status]) -> float | None:
    last = statuses[-1]
    middle = min(statuses, key=lambda each: abs(2 * each.mutants - last.mutants))
    mutants = last.mutants - middle.mutants
    return (last.invalid - middle.invalid) / mutants if mutants else None


def _log(event: Event) -> None:
    if isinstance(event, Notice):
        print(event.text, file=sys.stderr)
