"""Notices trials that run too long, or hang."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from sweep.config.settings import SweepSettings
from sweep.record.state import SweepState

_LEAST_AUTO_STALL = 1800.0
_AUTO_STALL_FACTOR = 20
_PATIENCE = 20  # times the automatic limit, for a trial that may only be slow and may win


@dataclass
class Timeouts:
    """Checks a trial's working time, and that since its last report, against their limits."""

    settings: SweepSettings
    longest_gap: float | None = None  # that ended in a report, in any trial

    def note_gap(self, seconds: float) -> None:
        self.longest_gap = max(self.longest_gap or 0.0, seconds)

    def overdue(self, ran: float, silent: float, may_win: Callable[[], bool]) -> str | None:
        limit = self.settings.trial_timeout
        if limit is not None and ran > limit:
            return f"Still running after {limit:g} s (sweep.trial_timeout)"
        stall = self.settings.stall_timeout
        if stall == "auto":  # a task that only returns its score is silent by nature
            gap = self.longest_gap
            stall = None if gap is None else max(_LEAST_AUTO_STALL, _AUTO_STALL_FACTOR * gap)
            if stall is not None and silent > stall and may_win():
                stall *= _PATIENCE
        if stall is not None and silent > stall:
            return f"No report for {stall:.0f} s (sweep.stall_timeout)"
        return None


def longest_gap(state: SweepState) -> float | None:
    """Find in the journal the longest wait, within one attempt, that ended in a report."""
    gaps = []
    for trial in state.trials:
        starts = [attempt.started for attempt in trial.attempts]
        for before, time in pairwise([0.0, *(report.time for report in trial.reports)]):
            if index := bisect_right(starts, time):
                attempt = trial.attempts[index - 1]
                gap = time - max(before, attempt.started)
                gaps.append(min(gap, time - attempt.started - attempt.away))
    return max(gaps, default=None)
