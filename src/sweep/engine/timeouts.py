"""Notices trials that run too long, or hang."""

from dataclasses import dataclass

from sweep.config.settings import SweepSettings

_LEAST_AUTO_STALL = 1800.0
_AUTO_STALL_FACTOR = 20


@dataclass
class Timeouts:
    """Checks a trial's working time, and that since its last report, against their limits."""

    settings: SweepSettings
    longest_gap: float | None = None  # that ended in a report, in any trial

    def note_gap(self, seconds: float) -> None:
        self.longest_gap = max(self.longest_gap or 0.0, seconds)

    def overdue(self, ran: float, silent: float) -> str | None:
        limit = self.settings.trial_timeout
        if limit is not None and ran > limit:
            return f"Still running after {limit:g} s (sweep.trial_timeout)"
        stall = self.settings.stall_timeout
        if stall == "auto":  # a task that only returns its score is silent by nature
            gap = self.longest_gap
            stall = None if gap is None else max(_LEAST_AUTO_STALL, _AUTO_STALL_FACTOR * gap)
        if stall is not None and silent > stall:
            return f"No report for {stall:.0f} s (sweep.stall_timeout)"
        return None
