"""Decides which of the checkpoints that a trial offers are worth their cost."""

from collections.abc import Callable
from dataclasses import replace

from sweep.engine.attempts import Run
from sweep.record import events as ev
from sweep.record.checkpoints import scored_reports
from sweep.record.state import SweepState, Trial
from sweep.trial.messages import Stored, Verdict

SPACING = 10  # times its cost, that is trained between two checkpoints which only guard
CHEAP = 0.5  # seconds, up to which a small checkpoint is stored at every step


class Saving:
    def __init__(self, state: SweepState, would_keep: Callable[[SweepState, Trial], bool]) -> None:
        self._state, self._would_keep = state, would_keep

    def before_ending(
        self, run: Run, trial: Trial, report: ev.Reported, ending: str
    ) -> Verdict | None:
        """Have a report that ends an attempt made again, if a needed checkpoint is not stored."""
        needed = self._needed(trial, report, "running" if ending == "paused" else ending)
        save = ending == "paused" or report.step in needed
        return Verdict(True, save, True, needed) if save or needed & run.unstored else None

    def going_on(self, run: Run, trial: Trial, report: ev.Reported) -> Verdict:
        """Ask for a checkpoint that may go with the score, or for one that is due as a guard."""
        needed = self._needed(trial, report, "running")
        due = not run.unstored and run.worked - run.saved_at >= SPACING * run.cost
        if save := due or report.step in needed:
            run.unstored.add(report.step)
            run.saved_at = run.worked
        return Verdict(True, save, needed=needed, cheap=is_cheap(run))

    def _needed(self, trial: Trial, report: ev.Reported, status: str) -> frozenset[int]:
        """List the steps whose checkpoint would be kept for the score, with this report."""
        objective = self._state.objective
        reports = [*(r for r in trial.reports if r.step < report.step), report]
        then = replace(trial, reports=reports, status=status)  # type: ignore[arg-type]
        then.rescore(objective)
        if then.ended_badly or (then.score is not None and not self._would_keep(self._state, then)):
            return frozenset()
        return frozenset(each.step for each in scored_reports(objective, reports) if each)


def note_stored(run: Run, stored: Stored) -> None:
    run.unstored.discard(stored.step)
    run.cost = stored.cost or run.cost


def is_cheap(run: Run) -> bool:
    return run.cost <= CHEAP and not run.unstored
