"""What really happened to each trial, and the invariants that hold the engine to it.

Facts come from the simulated processes. The journal's records are claims, checked as they are made.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.simulation.setup import Setup

from sweep.record import events as ev
from sweep.record.state import SweepState
from sweep.trial import messages as m


class Violation(Exception):
    """An invariant does not hold."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


class Report(NamedTuple):
    step: int
    loss: float | None
    checkpoint: str | None
    content: bytes


@dataclass
class Facts:
    """What befell one attempt."""

    flaw: str | None = None  # of its point, once that has shown
    starved: bool = False  # it failed because the environment is broken
    lost: bool = False
    returned: bool = False
    worked: int = 0
    silent: int = 0

    def note(self, outcome: m.Outcome) -> None:
        self.lost |= outcome.kind == "lost"
        self.returned |= outcome.kind == "returned"


@dataclass(eq=False)
class Trial:
    x: int
    reports: list[Report] = field(default_factory=list)  # that were answered, and not repeated
    attempts: list[Facts] = field(default_factory=list)  # since it was last given a new start
    ending: str | None = None
    wronged: bool = False  # it stands as failed, and the environment was to blame

    @property
    def failed(self) -> bool:
        return self.ending in ("failed", "timed_out")

    @property
    def newest(self) -> Report | None:
        return next((report for report in reversed(self.reports) if report.checkpoint), None)


class Truth:
    def __init__(self, setup: Setup, counts: Counter[str]) -> None:
        self._setup, self._options, self._counts = setup, setup.job.settings.sweep, counts
        self._folder = Path(setup.job.dir)
        self._sign = 1 if self._options.direction == "min" else -1
        self.trials: list[Trial] = []
        self.damaged: set[str] = set()
        self.removed: list[str] = []  # by the engine, and yet to be checked
        self._gone: set[str] = set()
        self._given_up: set[str] = set()  # under sweep.keep_unfinished
        self._written: set[str] = set()
        self._offered: tuple[int, Report] | None = None
        self.start_run()

    def start_run(self) -> None:
        self.probes: list[Facts] = []
        self.failed_starts = 0
        self._failures: list[Trial] = []
        self._reported = False

    def begin(self, work: m.Assignment) -> Facts:
        facts, trial = Facts(), self.trials[work.number]
        (self.probes if work.probe else trial.attempts).append(facts)
        self._counts["probes" if work.probe else "attempts"] += 1
        if not work.probe:
            require(not trial.ending, f"trial {work.number} runs after it ended")
            whole = [r for r in trial.reports if r.checkpoint and self._is_whole(r.checkpoint)]
            best = (whole[-1].step, whole[-1].checkpoint) if whole else (0, None)
            given = work.step, work.checkpoint
            require(given == best, f"trial {work.number} goes on from {given}, and not {best}")
        return facts

    def resumes(self, work: m.Assignment) -> None:
        trial = self.trials[work.number]  # it may have been timed out as it started
        if work.checkpoint and work.checkpoint not in self.damaged and not trial.ending:
            self._check_content(next(r for r in trial.reports if r.step == work.step))

    def writes(self, path: str) -> None:
        require(path not in self._written, f"two attempts write {path}")
        self._written.add(path)

    def offers(self, number: int, report: Report) -> None:
        """Note the report that reaches the driver now. No other may enter the journal."""
        self._offered = number, report

    def answered(self, number: int, report: Report) -> None:
        kept = self.trials[number].reports[-1:] == [report]
        require(kept, f"a report of trial {number} is answered, and not journalled")

    def journalled(self, event: ev.Event) -> None:
        match event:
            case ev.TrialCreated():
                self.trials.append(Trial(event.params["x"]))
            case ev.Reported():
                self._count(event)
            case ev.TrialEnded():
                self._ended(event.trial, event.status)
            case ev.TrialPaused():
                trial = self.trials[event.trial]
                require(trial.reports[-1].checkpoint, f"trial {event.trial} is paused, and unsaved")
                self._counts["pauses"] += 1
            case ev.TrialReset():
                trial = self.trials[event.trial]
                require(trial.failed, f"trial {event.trial} is reset, and had not failed")
                if not event.keep:
                    whole = trial.newest and self._is_whole(trial.newest.checkpoint)
                    require(not whole, f"trial {event.trial} starts over, and has a checkpoint")
                self.trials[event.trial] = Trial(trial.x, trial.reports if event.keep else [])

    def check_removals(self) -> None:
        if not self.removed:
            return
        removed, self.removed = set(self.removed), []
        self._gone |= removed
        needed = removed & self._needed() - self.damaged
        require(not needed, f"a needed checkpoint is deleted: {sorted(needed)}")
        for trial in self.trials:
            if trial.failed:
                self._given_up |= removed & {report.checkpoint or "" for report in trial.reports}

    def check_reports(self, state: SweepState) -> None:
        for stored, trial in zip(state.trials, self.trials, strict=True):
            found = [(r.step, r.metrics["val/loss"], r.checkpoint) for r in stored.reports]
            same = found == [report[:3] for report in trial.reports]
            require(same, f"trial {stored.number} has other reports than those that were answered")

    def check_stop(self, error: Exception, broken: bool) -> None:
        """Require a reason for a run that ended in an error."""
        text, retries = str(error), self._options.retries
        if "environment is broken" in text:
            reason = broken or sum(probe.lost for probe in self.probes) > retries
        elif "all failed" in text or "No trial ended" in text:
            reason = not self._ranking()
        elif "bad point" in text:
            reason = any(t.attempts and t.attempts[-1].flaw == "refuses" for t in self.trials)
        else:
            reason = "keeps failing to start" in text and self.failed_starts > 3 * (retries + 1)
        require(reason, f"the sweep stops for no reason: {text.splitlines()[0]}")

    def end_run(self) -> None:
        if trial := self._lone_failure():
            trial.wronged = False
            self._counts["lone failures that the environment caused"] += 1

    @property
    def fruitless(self) -> bool:
        """Whether the budget is spent, and no resume could find a winner."""
        done = len(self.trials) == self._options.trials and all(t.ending for t in self.trials)
        failed = [trial for trial in self.trials if trial.failed]
        flawed = all(self._setup.points[trial.x].flaw and not trial.wronged for trial in failed)
        return done and flawed and not self._ranking()

    def check_result(self, state: SweepState) -> None:
        self.check_reports(state)
        require(len(self.trials) == self._options.trials, "the sweep ends with budget left")
        for number, trial in enumerate(self.trials):
            require(trial.ending, f"the sweep ends, and trial {number} has not")
            require(state.trials[number].status == trial.ending, f"trial {number} changed its end")
            require(not trial.wronged, f"trial {number} has failed for a broken environment")
            self._counts[f"trials {trial.ending}"] += 1
        ranking, best = self._ranking(), state.best
        leading = [report for _, report in ranking[: self._options.keep_best]]
        spared = [r for t in self.trials for r in t.reports if r.checkpoint and r not in leading]
        spared = [report for report in spared if self._is_whole(report.checkpoint)]
        within = len(spared) <= self._options.keep_unfinished or not ranking
        require(within, "more checkpoints are kept than sweep.keep_unfinished allows")
        winner = ranking[0] if ranking else None
        found = best and best.best_report and (best.number, best.score, best.best_report.checkpoint)
        right = winner and (winner[0], winner[1].loss, winner[1].checkpoint)
        require(found == right, f"the winner is {found}, and should be {right}")
        for _, report in ranking[: self._options.keep_best]:
            if report.checkpoint and report.checkpoint not in self.damaged | self._given_up:
                self._check_content(report)

    def _count(self, event: ev.Reported) -> None:
        if not self._offered:
            raise Violation(f"a report of trial {event.trial} is journalled, and was not made")
        (number, report), self._offered = self._offered, None
        trial, self._reported = self.trials[number], True
        trial.reports = [*(r for r in trial.reports if r.step < report.step), report]
        require(report.checkpoint not in self._gone, f"{report.checkpoint} is deleted unreported")
        self._counts["reports"] += 1

    def _lone_failure(self) -> Trial | None:
        """In a run that has seen the task work, one failure is no reason for a probe."""
        wronged = [trial for trial in self._failures if trial.wronged]
        return wronged[0] if len(wronged) == 1 and self._reported else None

    def _ended(self, number: int, status: str) -> None:
        trial, options = self.trials[number], self._options
        require(not trial.ending, f"trial {number} ends twice")
        trial.ending, last = status, trial.attempts[-1]
        trained = bool(trial.reports) and trial.reports[-1].step == self._setup.steps
        if status == "completed":
            fair = trained and (last.returned or self._setup.marks_last)
        elif status == "pruned":
            fair = self._setup.job.settings.pruner.name != "none"
        elif status == "diverged":
            fair = last.flaw == "diverges"
        elif trained and self._setup.marks_last and trial.reports[-1].loss is not None:
            fair = False
        elif status == "timed_out":
            # Steps that are done again after a loss are the trial's own time too.
            worked = sum(attempt.worked for attempt in trial.attempts)
            fair = last.flaw == "hangs" or worked > (options.trial_timeout or worked)
        else:
            fair = last.flaw in ("raises", "refuses", "hogs") or last.starved
            fair = fair or sum(attempt.lost for attempt in trial.attempts) > options.retries
            trial.wronged = last.starved and options.max_initial_failures > 0
            self._failures.append(trial)
        require(fair, f"trial {number} is {status} without cause: {trial.attempts}")

    def _scored(self, reports: list[Report]) -> Report | None:
        finite = [report for report in reports if report.loss is not None]
        if self._options.score == "last":
            return finite[-1] if finite else None
        return min(finite, key=lambda report: self._sign * (report.loss or 0), default=None)

    def _ranking(self) -> list[tuple[int, Report]]:
        places = []
        for number, trial in enumerate(self.trials):
            if trial.ending in ("completed", "pruned") and (report := self._scored(trial.reports)):
                behind = self._options.score == "last" and trial.ending == "pruned"
                places.append((behind, self._sign * (report.loss or 0), number, report))
        return [(number, report) for _, _, number, report in sorted(places)]

    def _needed(self) -> set[str | None]:
        needed = [report for _, report in self._ranking()[: self._options.keep_best]]
        failed = [trial.newest for trial in self.trials if trial.failed and trial.newest]
        shared = self._setup.job.settings.pruner.pauses  # with the paused trials
        if len(failed) <= self._options.keep_unfinished // (1 + shared):
            needed += failed
        lone = self._lone_failure()
        for trial in self.trials:
            goes_on = not trial.ending or (trial.wronged and trial is not lone)
            if goes_on and (newest := trial.newest):
                lasting = [report for report in trial.reports if report.step <= newest.step]
                needed += [newest, self._scored(lasting) or newest]
        return {report.checkpoint for report in needed}

    def _is_whole(self, path: str | None) -> bool:
        return path not in self.damaged and path not in self._gone and path not in self.removed

    def _check_content(self, report: Report) -> None:
        file = self._folder / f"{report.checkpoint}/weights"
        right = file.exists() and file.read_bytes() == report.content
        require(right, f"{report.checkpoint} is gone, or is not what was reported")
