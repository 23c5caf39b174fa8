"""Notices trials that hang, and sweeps that are broken."""

from dataclasses import dataclass
from difflib import get_close_matches

from sweep.config.settings import SweepSettings
from sweep.errors import did_you_mean
from sweep.record.state import Trial

_LEAST_AUTO_STALL = 1800.0
_AUTO_STALL_FACTOR = 20


@dataclass
class Timeouts:
    """Checks a trial's running time, and the time since its last report, against their limits."""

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


@dataclass
class Health:
    """Tracks whether the failures of this run show that no trial will ever be scored."""

    metric: str
    limit: int
    scored: bool  # some trial has a score, so the task works
    failures: int = 0
    first_failure: str = ""
    missing_metric: str | None = None
    hinted: bool = False

    def note_failure(self, trial: Trial, traceback: str | None) -> None:
        self.failures += 1
        self.first_failure = self.first_failure or (
            f"Trial {trial.number}: {trial.cause}\n{traceback or ''}".rstrip()
        )

    def note_missing_metric(self, names: list[str]) -> None:
        self.missing_metric = (
            f"sweep.metric is {self.metric}, but the task logged only: {', '.join(names)}."
            f"{did_you_mean(self.metric, names)}"
        )

    def spelling_hint(self, names: list[str]) -> str | None:
        """Suggest, once, a logged name that is near the metric's. The metric may yet come."""
        plain = {name.lower().replace("_", "/"): name for name in names}
        near = get_close_matches(self.metric.lower().replace("_", "/"), plain, 1, cutoff=0.85)
        if self.scored or self.hinted or not near:
            return None
        self.hinted = True
        return (
            f"No trial has logged {self.metric} yet, but one has logged {plain[near[0]]}. If the "
            "name is misspelt, the sweep will stop when that trial ends."
        )

    @property
    def doubtful(self) -> bool:
        """Whether to start no new trial, until one that is still running proves the task."""
        evidence = self.limit <= self.failures or bool(self.missing_metric)
        return not self.scored and self.limit > 0 and evidence

    def diagnosis(self) -> str:
        return self.missing_metric or (
            f"The first {self.failures} trials all failed, so the sweep was stopped.\n"
            f"{self.first_failure}"
        )
