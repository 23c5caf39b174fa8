"""Journals the doubts about a running sweep's winner as they arise."""

from collections.abc import Callable

from sweep.config.job import Job
from sweep.engine import doubts
from sweep.engine.shared_files import SharedFiles, shared_file_doubt
from sweep.errors import UsageError
from sweep.record import events as ev
from sweep.record.state import SweepState
from sweep.trial.messages import DirectionHint, File

MOST_OF_A_KIND = 5


class Warner:
    def __init__(
        self,
        job: Job,
        state: SweepState,
        record: Callable[[ev.Event], None],
        clock: Callable[[], float],
    ) -> None:
        self._job, self._state, self._record, self._clock = job, state, record, clock
        self._shared = SharedFiles()
        self._review_at: float | None = None

    def warn(self, kind: str, text: str, most: int = MOST_OF_A_KIND) -> None:
        """Put a lasting doubt beside the winner."""
        said = [doubt["text"] for doubt in self._state.warned if doubt["kind"] == kind]
        if text not in said and len(said) < most:
            self._record(ev.Warned(kind, text, time=self._clock()))

    def check_direction(self, hints: frozenset[DirectionHint], name: str) -> None:
        """Stop if the task contradicts the default direction; once there are scores, only warn."""
        job, state = self._job, self._state
        maximised = {hint.metric: hint.source for hint in hints if hint.direction == "max"}
        if name not in maximised or not doubts.direction_is_unchecked(job):
            return
        evidence = f"{maximised[name]} says that a higher {name} is better"
        if name == state.objective.metric and all(t.score is None for t in state.trials):
            raise UsageError(doubts.direction_refusal(job, evidence))
        self.warn("direction", doubts.direction_doubt(job, evidence), most=1)

    def started(self, trial: int) -> None:
        self._shared.start(trial)

    def wrote(self, trial: int, files: list[File]) -> None:
        for other, path in self._shared.add(trial, files):
            self.warn("shared_file", shared_file_doubt(self._job, path, (other, trial)))

    def released(self, trial: int) -> None:
        self._shared.end(trial)
        # A review reads every trial, so a long sweep gathers several endings for one.
        self._review_at = self._review_at or self._clock() + len(self._state.trials) / 100

    def tick(self) -> None:
        if self._review_at is not None and self._clock() >= self._review_at:
            self._review_at = None
            for event in doubts.review(self._job, self._state, self._clock()):
                self._record(event)
