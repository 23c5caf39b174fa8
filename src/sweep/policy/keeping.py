"""Pure functions that say which checkpoints are needed."""

from collections.abc import Iterable
from heapq import nsmallest
from itertools import islice

from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.study.point import dominates


def paths(reports: Iterable[Reported | None]) -> set[str]:
    return {report.checkpoint for report in reports if report and report.checkpoint}


def in_use(trial: Trial) -> set[str]:
    """List an unfinished trial's newest checkpoint, and those that may go with its score."""
    if (newest := trial.resume_point) is None:
        return set()
    # A resume would repeat the later steps, and an earlier one may be the best again.
    return paths([newest, *trial.candidates(until=newest.step)])


def of_score(trial: Trial) -> set[str]:
    """List a finished trial's checkpoint for its score, or for each that it may yet be given."""
    if trial.objective.decided:
        return paths([trial.best_report])
    return paths([trial.best_report, trial.resume_point, *trial.candidates()])


def may_be_kept(record: SweepState, trial: Trial) -> bool:
    """Say whether a trial, as it stands, could rank among those that keep a checkpoint."""
    objective, study, most = record.objective, record.study, record.driver.keep_best
    if trial.ended_badly or not (most or objective.others):
        return False
    if most >= len(study.members):
        return True
    if (report := trial.best_report) is None or objective.repeats > 1 or objective.score == "auto":
        return True  # its score, or that of its point, is yet to come
    losses = objective.losses(report.metrics | {objective.metric: trial.score})
    if objective.others and (
        None in losses or not any(dominates(p.losses, losses) for p in study.closed_front())
    ):
        return True
    rivals = (point for point in study.closed(study.ranked()) if point.trial.reason != "shelved")
    if len(top := list(islice(rivals, most))) < most:
        return True
    own = trial.finished and trial.behind, losses
    level = objective.ties == "last_reports" or (bool(top) and trial.number < top[-1].number)
    return any(own < last.place[:2] or (level and own == last.place[:2]) for last in top[-1:])


def may_be_retried(record: SweepState) -> set[int]:
    """Name the points of unchecked failures, and the best that lack only a failed repeat."""
    study, trials = record.study, record.trials
    failed = {trials[n].point for n in (record.failed if record.objective.repeats > 1 else ())}
    scored = (p for p in map(study.point, failed - study.dropped.keys()) if p.by_repeat)
    best = nsmallest(record.driver.keep_best, scored, key=lambda p: (p.losses[0] or 0, p.number))
    return {point.number for point in best} | {trials[n].point for n in record.unchecked}


def may_go_on(trial: Trial) -> bool:
    return trial.can_be_retried or trial.reason == "shelved"


def spared(record: SweepState, trials: Iterable[Trial]) -> dict[int, set[str]]:
    """Share out what paused trials leave of `keep_unfinished`, to the best ended trials first."""

    def promise(trial: Trial) -> tuple[bool, float, int]:
        return trial.score is None, record.objective.loss(trial.score or 0), -trial.number

    most = record.driver.keep_unfinished
    ended = [t for t in trials if may_go_on(t) and t.number not in record.unchecked]
    ended.sort(key=promise)
    newest = [(t.number, path) for t in ended for path in paths([t.resume_point])]
    failed = [pair for pair in newest if record.trials[pair[0]].can_be_retried]
    wanted = failed[: most // 2] + newest
    wanted += [(t.number, path) for t in ended for path in sorted(in_use(t))]
    # One that has yet to leave its slot may be pruned for want of room.
    unfinished = (run for n in record.study.open_points() for run in record.study.point(n).runs)
    held = held_by_paused(t for t in unfinished if t.attempts and t.attempts[-1].ended)
    shares: dict[int, set[str]] = {}
    room = most - (held and min(held, room_for_paused(record)))
    for number, path in list(dict.fromkeys(wanted))[:room]:
        shares.setdefault(number, set()).add(path)
    return shares


def with_own_files(record: SweepState) -> set[int]:
    """Name the newest failed trials that have only their own files to go on from."""
    if not (most := record.driver.own_files and record.driver.keep_unfinished):
        return set()
    failed = [t for t in record.trials if t.can_be_retried and t.reports and not t.resume_point]
    return {trial.number for trial in failed[-most:]}


def held_by_paused(trials: Iterable[Trial]) -> int:
    """Count the checkpoints of the paused ones among these trials."""
    return sum(len(in_use(trial)) for trial in trials if trial.status == "paused")


def room_for_paused(record: SweepState) -> int:
    """Count the checkpoints that paused trials may hold. Failed ones can claim up to half."""
    most = record.driver.keep_unfinished
    failed = sum(trial.can_be_retried and bool(trial.resume_point) for trial in record.trials)
    return most - min(failed, most // 2)
