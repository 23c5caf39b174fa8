"""What really happened to each trial, and the invariants that hold the engine to it.

Facts come from the simulated processes. The journal's records are claims, checked as they are made.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.simulation.setup import LIMIT, Setup

from sweep.api import Result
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
    content: bytes  # of its checkpoint, if one is stored. No two attempts or steps share it
    size: float


class Standing(NamedTuple):
    """A point that can win. The better one sorts first."""

    cut_short: bool  # where the last value counts
    loss: float  # the mean over its runs, turned so that lower is better
    size: float
    point: int
    reports: list[Report]  # that score its runs


@dataclass
class Facts:
    """What befell one attempt."""

    flaw: str | None = None  # of its point, once that has shown
    starved: bool = False  # it failed because the environment is broken
    error: str | None = None  # a passing one
    bad_gpu: str | None = None  # the kind of the GPU's fault that it failed for
    checkpoint: str | None = None  # that it was given
    reported: bool = False
    failed: bool = False
    lost: bool = False
    returned: bool = False
    worked: int = 0
    silent: int = 0

    def note(self, outcome: m.Outcome) -> None:
        self.lost |= outcome.kind == "lost"
        self.failed |= outcome.kind in ("failed", "damaged")
        self.returned |= outcome.kind == "returned"


@dataclass(eq=False)
class Trial:
    x: int
    point: int  # the first trial of its point
    repeat: int
    reports: list[Report] = field(default_factory=list)  # that were answered, and not repeated
    attempts: list[Facts] = field(default_factory=list)  # since it was last given a new start
    ending: str | None = None
    wronged: bool = False  # it stands as failed, and the environment was to blame
    unchecked: bool = False  # the engine has yet to decide whether its failure stands

    @property
    def failed(self) -> bool:
        return self.ending in ("failed", "timed_out")

    @property
    def newest(self) -> Report | None:
        return next((report for report in reversed(self.reports) if report.checkpoint), None)


class Truth:
    def __init__(self, setup: Setup, counts: Counter[str]) -> None:
        self._setup, self._options, self._counts = setup, setup.options, counts
        self._folder = Path(setup.job.dir)
        self._sign = 1 if self._options.direction == "min" else -1
        self.trials: list[Trial] = []
        self.decisions: list[tuple[object, ...]] = []
        self._dropped: set[int] = set()
        self.damaged: dict[str, str] = {}  # the faults, by checkpoint
        self.removed: list[str] = []  # by the engine, and yet to be checked
        self._gone: set[str] = set()
        self._given_up: set[str] = set()  # under sweep.keep_unfinished
        self._cut_off: set[Report] = set()  # of trials that crashed as they were storing
        self._written: dict[str, bytes] = {}
        self.lost_hosts = 0
        self._offered: tuple[int, Report] | None = None
        self.start_run()

    def start_run(self) -> None:
        self.probes: list[Facts] = []
        self.failed_starts = 0
        self._failures: list[Trial] = []
        self._reported = False

    def begin(self, work: m.Assignment) -> Facts:
        facts, trial = Facts(checkpoint=work.checkpoint), self.trials[work.number]
        (self.probes if work.probe else trial.attempts).append(facts)
        self._counts["probes" if work.probe else "attempts"] += 1
        if not work.probe:
            require(not trial.ending, f"trial {work.number} runs after it ended")
            whole = [r for r in trial.reports if r.checkpoint and self._looks_whole(r.checkpoint)]
            given = work.step, work.checkpoint
            known = given == (0, None) or given in [(r.step, r.checkpoint) for r in whole]
            # Only a checkpoint from which an attempt has failed to go on may be passed over.
            tried = {a.checkpoint for a in trial.attempts if a.failed and not a.reported}
            newer = {r.checkpoint for r in whole if r.step > work.step} - tried
            require(known and not newer, f"trial {work.number} goes on from {given}, past {newer}")
        return facts

    def resumes(self, work: m.Assignment) -> None:
        trial = self.trials[work.number]  # it may have been timed out as it started
        faults = self.damaged.get(work.checkpoint or "", "")
        if work.checkpoint and "damaged" not in faults and not trial.ending:
            self._check_content(next(r for r in trial.reports if r.step == work.step))

    def writes(self, path: str, content: bytes) -> None:
        require(path not in self._written, f"two attempts write {path}")
        self._written[path] = content

    def offers(self, number: int, report: Report) -> None:
        """Note the report that reaches the driver now. No other may enter the journal."""
        self._offered = number, report

    def answered(self, number: int, report: Report, again: bool) -> None:
        kept, self._offered = self.trials[number].reports[-1:] == [report], None
        timed_out = self.trials[number].ending == "timed_out"  # as it made that report again
        require(
            kept or again or timed_out,
            f"a report of trial {number} is answered, and not journalled",
        )

    def journalled(self, event: ev.Event) -> None:
        match event:
            case ev.TrialCreated():
                point = event.trial if event.point is None else event.point
                self._created(Trial(event.params["x"], point, event.repeat))
            case ev.PointDropped():
                self._drop(event.trial)
            case ev.Checkpointed():
                self._stored(event.trial, event.step, event.checkpoint)
            case ev.Reported():
                self._count(event)
            case ev.TrialEnded():
                self._ended(event.trial, event.status)
                self.trials[event.trial].unchecked = event.unchecked
            case ev.Checked():
                for number in event.trials:
                    self.trials[number].unchecked = False
            case ev.TrialPaused():
                trial = self.trials[event.trial]
                require(trial.reports[-1].checkpoint, f"trial {event.trial} is paused, and unsaved")
                self._counts["pauses"] += 1
                self.decisions.append(("paused", event.trial, trial.reports[-1].step))
            case ev.TrialReset():
                trial = self.trials[event.trial]
                cut_for_a_sibling = trial.ending == "pruned" and trial.repeat
                scored = self._scored(trial.reports)
                bare = self._options.repeats > 1 and scored and not self._is_kept(scored.checkpoint)
                again = trial.failed or cut_for_a_sibling or bare
                require(again, f"trial {event.trial} is reset, and had not failed")
                if trial.failed and not event.keep:
                    whole = trial.newest and self._is_whole(trial.newest.checkpoint)
                    require(not whole, f"trial {event.trial} starts over, and has a checkpoint")
                reports, trial.wronged = trial.reports if event.keep else [], False
                self.trials[event.trial] = Trial(trial.x, trial.point, trial.repeat, reports)
                self.decisions.append(("reset", event.trial, event.keep))

    def check_removals(self) -> None:
        if not self.removed:
            return
        removed, self.removed = set(self.removed), []
        self._gone |= removed
        needed = removed & self._needed() - self.damaged.keys()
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
            broken |= any(self._may_blame_point(probe) for probe in self.probes)
            reason = broken or sum(probe.lost for probe in self.probes) > retries
        elif "all failed" in text or "No trial ended" in text:
            reason = not self._ranking()
        elif "No trial is feasible" in text or "No point has a score" in text:
            reason = self._spent and not self._ranking()
        elif "set aside" in text:
            reason = bool(self._setup.bad_gpu and self._setup.job.following)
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
        failed = [trial for trial in self.trials if trial.failed]
        points = [self._setup.points[trial.x] for trial in failed]
        flawed = all(point.flaw or point.gpu_memory > 1 for point in points)
        stand = flawed or any(map(self._score, self.trials))  # or a resume retries them
        wronged = any(trial.wronged for trial in failed)
        return self._spent and stand and not wronged and not self._ranking()

    def check_result(self, result: Result) -> None:
        options, ranking, best = self._options, self._ranking(), result.best
        front = [trial.number for trial in result.front]
        self.decisions.append(("won", best and best.number, front))
        require(self._spent, "the sweep ends with budget, a trial or a repeat left")
        for number, trial in enumerate(self.trials):
            require(result.trials[number].status == trial.ending, f"trial {number} changed its end")
            require(not trial.wronged, f"trial {number} has failed for a broken environment")
            self._counts[f"trials {trial.ending}"] += 1
            if trial.failed and (fault := trial.attempts[-1].bad_gpu):
                self._counts[f"trials that stay failed for a GPU that is bad: {fault}"] += 1
        found = best and (best.number, round(self._sign * best.score, 9))
        right = (ranking[0].point, round(ranking[0].loss, 9)) if ranking else None
        require(found == right, f"the winner is {found}, and should be {right}")
        right_front = [standing.point for standing in self._front(ranking)]
        require(front == right_front, f"the front is {front}, and should be {right_front}")
        if best:
            paths = [self._folder / r.checkpoint for r in ranking[0].reports if r.checkpoint]
            path = next((str(path) for path in paths if path.exists()), None)
            require(best.checkpoint == path, f"the winner's checkpoint is {best.checkpoint}")
        self._counts.update(f"winners with {name}" for name in self._setup.traits if best)

        leading = self._leading()
        spared = [r for t in self.trials for r in t.reports if r.checkpoint and r not in leading]
        spared = [report for report in spared if self._is_whole(report.checkpoint)]
        # Where few can win, those that come nearest make up the number.
        nearest = max(options.keep_best - len(ranking), 0) * options.repeats
        nearest *= bool(options.constraints) or options.repeats > 1
        nearest += options.keep_best * (options.repeats - 1)  # the siblings of failed repeats
        within = len(spared) <= options.keep_unfinished + nearest or not ranking
        require(within, "more checkpoints are kept than sweep.keep_unfinished allows")
        for report in leading:
            if report.checkpoint and report.checkpoint not in self.damaged.keys() | self._given_up:
                self._check_content(report)
        unsaved = [r.content for r in set(leading) - self._cut_off if not r.checkpoint]
        unsaved *= bool(self._setup.storing)
        require(not unsaved, f"a leader's checkpoint was offered, and not taken: {unsaved}")
        for point, runs in self._points().items() if not options.prunes else ():
            cut = {run.ending for run in runs} - {"completed"} == {"pruned"}
            require(not cut, f"point {point} stays cut for a failure that was undone")

    @property
    def _spent(self) -> bool:
        points = self._points()
        ended = all(trial.ending for trial in self.trials)
        return len(points) == self._options.trials and ended and not any(map(self._races, points))

    def _points(self) -> dict[int, list[Trial]]:
        points: dict[int, list[Trial]] = {}
        for trial in self.trials:
            points.setdefault(trial.point, []).append(trial)
        return points

    def _races(self, point: int) -> bool:
        """Say whether a point lacks a repeat's score, and may yet get them all."""
        endings = [trial.ending for trial in self.trials if trial.point == point]
        sound = point not in self._dropped and set(endings) <= {None, "completed"}
        return sound and endings.count("completed") < self._options.repeats

    def _created(self, trial: Trial) -> None:
        if runs := self._points().get(trial.point):
            new = trial.repeat in set(range(self._options.repeats)) - {run.repeat for run in runs}
            right = new and trial.x == runs[0].x and self._races(trial.point)
            require(right, f"point {trial.point} gets a needless or wrong repeat, {trial.repeat}")
        self.trials.append(trial)
        self.decisions.append(("created", trial.x, trial.point, trial.repeat))

    def _drop(self, point: int) -> None:
        sizes = [report.size for run in self._points()[point] if (report := self._score(run))]
        beaten = sizes and (self._ranking() or (self._options.constraints and fmean(sizes) > LIMIT))
        fair = self._options.prunes and self._races(point) and beaten
        require(fair, f"point {point} is dropped without cause")
        self._dropped.add(point)
        self.decisions.append(("dropped", point))
        self._counts["points dropped"] += 1

    def _stored(self, number: int, step: int, path: str) -> None:
        reports = self.trials[number].reports
        own = [r for r in reports if r.step == step and r.content == self._written.get(path)]
        require(own and path not in self._gone, f"{path} is gone, or is not of its report")
        reports[reports.index(own[0])] = own[0]._replace(checkpoint=path)

    def _count(self, event: ev.Reported) -> None:
        if not self._offered:
            raise Violation(f"a report of trial {event.trial} is journalled, and was not made")
        (number, report), self._offered = self._offered, None
        trial, self._reported = self.trials[number], True
        trial.attempts[-1].reported = True
        twice = any(earlier.content == report.content for earlier in trial.reports)
        require(not twice, f"step {report.step} of trial {number} is journalled twice")
        trial.reports = [*(r for r in trial.reports if r.step < report.step), report]
        require(len(trial.reports) == report.step, f"trial {number} has skipped a step")
        require(report.checkpoint not in self._gone, f"{report.checkpoint} is deleted unreported")
        self._counts["reports"] += 1

    def _lone_failure(self) -> Trial | None:
        """In a run that has seen the task work, one failure is no reason for a probe."""
        wronged = [trial for trial in self._failures if trial.wronged]
        return wronged[0] if len(wronged) == 1 and self._reported else None

    def _ended(self, number: int, status: str) -> None:
        trial, options = self.trials[number], self._options
        cleared = trial.failed and status == "completed"  # as its peers have no more steps
        require(cleared or not trial.ending, f"trial {number} ends twice")
        trial.wronged = trial.unchecked = False
        trial.ending, last = status, trial.attempts[-1]
        self.decisions.append((status, number, len(trial.reports)))
        trained = bool(trial.reports) and trial.reports[-1].step == self._setup.steps
        if status == "completed":
            all_heard = (last.returned and not last.lost) or self._setup.marks_last
            self._cut_off.update(() if all_heard else trial.reports)
            peers = any(t.ending == "completed" for t in self.trials if t is not trial)
            fair = trained and (last.returned or self._setup.marks_last or peers)
        elif status == "pruned":
            spoilt = {run.ending for run in self._points()[trial.point] if run is not trial}
            fair = options.prunes or bool(spoilt - {None, "completed"})
        elif status == "diverged":
            fair = last.flaw == "diverges"
        elif trained and self._setup.marks_last and trial.reports[-1].loss is not None:
            fair = False
        elif status == "timed_out":
            # Steps that are done again after a loss are the trial's own time too.
            worked = sum(attempt.worked for attempt in trial.attempts)
            fair = last.flaw in ("hangs", "hogs") or worked > (options.trial_timeout or worked)
        else:
            fair = last.flaw in ("raises", "refuses", "hogs", "outgrows") or last.starved
            fair = fair or self._may_blame_point(last)
            # One passing error ends no trial that has trained, if it may be retried.
            errors = sum(attempt.failed for attempt in trial.attempts)
            unspared = errors > 1 or not (trial.reports and options.retries)
            fair = fair or bool(last.error and (unspared or not (last.reported or last.checkpoint)))
            fair = fair or sum(attempt.lost for attempt in trial.attempts) > options.retries
            trial.wronged = last.starved and options.max_initial_failures > 0
            self._failures.append(trial)
        require(fair, f"trial {number} is {status} without cause: {trial.attempts}")

    def _may_blame_point(self, attempt: Facts) -> bool:
        """A bad GPU passes for a bad point only where nothing shows it, or no other is left."""
        setup = self._setup
        unsure = setup.job.following and setup.hosts == 1 and setup.gpus == 2  # which of the two
        return bool(attempt.bad_gpu and (attempt.bad_gpu == "raises" or self.lost_hosts or unsure))

    def _scored(self, reports: list[Report]) -> Report | None:
        finite = [report for report in reports if report.loss is not None]
        if self._options.score == "last":
            return finite[-1] if finite else None
        return min(finite, key=lambda report: self._sign * (report.loss or 0), default=None)

    def _score(self, trial: Trial) -> Report | None:
        return self._scored(trial.reports) if trial.ending in ("completed", "pruned") else None

    def _ranking(self) -> list[Standing]:
        options, ranking = self._options, []
        for point, runs in self._points().items():
            reports = [report for run in runs if (report := self._score(run))]
            cut = any(run.ending == "pruned" for run in runs)
            if len(reports) < options.repeats or (cut and options.repeats > 1):
                continue
            loss, size = fmean(r.loss or 0 for r in reports), fmean(r.size for r in reports)
            if size < LIMIT or not options.constraints:
                behind = cut and options.score == "last"
                ranking.append(Standing(behind, self._sign * loss, size, point, reports))
        return sorted(ranking)

    def _front(self, ranking: list[Standing]) -> list[Standing]:
        peers = [each for each in ranking if each.cut_short == ranking[0].cut_short]
        unbeaten = (
            a for a in peers if not any(b.loss < a.loss and b.size <= a.size for b in peers)
        )
        return list(unbeaten) if self._options.front else []

    def _leading(self) -> list[Report]:
        ranking = self._ranking()
        leaders = ranking[: self._options.keep_best] + self._front(ranking)
        return [report for standing in leaders for report in standing.reports]

    def _needed(self) -> set[str | None]:
        needed = self._leading()
        needed += [r for t in self.trials if (r := self._score(t)) and self._races(t.point)]
        failed = [trial.newest for trial in self.trials if trial.failed and trial.newest]
        shared = self._options.pauses  # with the paused trials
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

    def _looks_whole(self, path: str) -> bool:
        return self._is_kept(path) and "damaged" not in self.damaged.get(path, "")

    def _is_kept(self, path: str | None) -> bool:
        return (self._folder / (path or "")).exists()

    def _check_content(self, report: Report) -> None:
        file = self._folder / f"{report.checkpoint}/weights"
        right = file.exists() and file.read_bytes() == report.content
        require(right, f"{report.checkpoint} is gone, or is not what was reported")
