"""Journals what each `auto` of the objective comes to, or stops the sweep to ask."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sweep.config.job import Job
from sweep.config.settings import Direction
from sweep.engine.equal_repeats import EqualRepeats
from sweep.engine.recorder import Recorder
from sweep.errors import Question
from sweep.record import events as ev
from sweep.record.objective import auto_directions
from sweep.record.state import Trial
from sweep.study import rules
from sweep.study.completion import sources
from sweep.study.curve import DENSE
from sweep.study.names import listed_direction, pattern_name
from sweep.text import resume_command
from sweep.trial.messages import DirectionHint, Step

_ALIKE = 3  # trials that return one exit code before the sweep asks


class Settling:
    """A question ends the run, and loses no work: the resume that answers it goes on from there."""

    def __init__(self, job: Job, recorder: Recorder) -> None:
        self._job, self._recorder, self._state = job, recorder, recorder.journal.state
        self._repeats = EqualRepeats(job, self._state)

    def opened(self) -> None:
        """Take up a trial that completed just before its driver stopped."""
        for number in self._state.completed if self._state.settled.dense is None else ():
            self.completed(self._state.trials[number], ())

    def reported(self, step: Step) -> None:
        objective, hints = self._state.objective, set(step.directions)
        if objective.from_return:
            return
        if step.summary in ("min", "max"):
            hints.add(
                DirectionHint(objective.metric, step.summary, f'its summary, "{step.summary}",')
            )
        with self._asking():
            self._directions(step.metrics, hints)
            if step.summary and objective.score == "auto":
                self._summary(step.summary)

    def completed(self, trial: Trial, hints: Collection[DirectionHint]) -> None:
        state, returned = self._state, trial.returned
        if trial.reason not in (None, "step_limit") or self._job.settings.sweep.unranked:
            return
        with self._asking():
            if state.objective.from_return:
                self._return_directions(trial, hints)
            else:
                self._directions({*trial.curve.names, *trial.final}, hints)
            if returned and returned.alone:
                self._exit_codes(_ALIKE)
            elif state.settled.dense is None:
                self._score(trial)
            self._repeats.check()

    def concluded(self) -> None:
        """Ask what is still open, once no trial will come to settle it."""
        trials = self._state.trials
        with self._asking():
            if not self._state.objective.decided:
                self._directions({n for t in trials for n in (*t.curve.names, *t.final)}, ())
            self._exit_codes(2)
            self._repeats.check(at_the_end=True)

    def _directions(self, names: Collection[str], hints: Collection[DirectionHint]) -> None:
        known, pattern = self._state.settled.directions, self._job.settings.sweep.pattern
        for metric in auto_directions(self._state.driver):
            said = [hint[1:] for hint in hints if hint.metric == metric]
            if metric in known:
                if any(direction != known[metric] for direction, _ in said):
                    rules.direction_of(metric, "", [*said, (known[metric], "what came before")])
            elif metric in names:
                by_pattern = pattern and metric == self._state.objective.metric
                name = pattern_name(pattern) if by_pattern and pattern else metric
                name = metric if listed_direction(metric) else name
                self._settle(directions={metric: rules.direction_of(metric, name, said)})

    def _return_directions(self, trial: Trial, hints: Collection[DirectionHint]) -> None:
        """Minimise an unnamed value, unless it is that of a metric which is to be maximised."""
        state, returned = self._state, trial.returned
        if not (unsettled := set(auto_directions(state.driver)) - state.settled.directions.keys()):
            return
        if returned and not returned.value.is_integer() and state.objective.metric in unsettled:
            for name in sources(trial, trial.final, returned.value):
                said = {hint.direction for hint in hints if hint.metric == name}
                if "max" in said or (not said and listed_direction(name) == "max"):
                    raise rules.direction_question(
                        f"The task returned its {name}, of which more is better, but a returned "
                        "value is minimised."
                    )
        directions: dict[str, Direction] = dict.fromkeys(unsettled, "min")
        self._settle(directions=directions)

    def _summary(self, summary: str) -> None:
        objective = self._state.objective
        if summary in ("last", objective.direction):
            if (counts := "last" if summary == "last" else "best") != objective.summary:
                self._settle(summary=counts)
        elif objective.decided:
            why = f"Your code keeps the {summary} of {objective.metric}, which is its worst value."
            raise rules.Ambiguous("sweep.score", why, {"best": "its best", "last": "its last"})

    def _exit_codes(self, fewest: int) -> None:
        state = self._state
        if state.objective.score != "auto" or len(state.completed) < fewest:
            return
        first = state.trials[state.completed[0]].returned
        returns = (state.trials[number].returned for number in reversed(state.completed))
        if first and first.alone and first.is_exit_code and all(each == first for each in returns):
            why = (
                f"Every trial returned {first.value:g}, as an exit code would, and none reported "
                f"{state.objective.metric}. Have the task return or report its score, and resume."
            )
            raise rules.Ambiguous("sweep.score", why, {"returned": "that is the score"})

    def _score(self, trial: Trial) -> None:
        score = None
        if self._state.objective.score == "auto":
            # Under a cap on steps, other trials will not get to return anything.
            capped = self._job.settings.pruner.max_steps
            score = rules.score_of(trial.with_report(None, returned=None) if capped else trial)
        self._settle(score=score, dense=len(trial.curve.stream) >= DENSE)

    def _settle(self, **fields: object) -> None:
        self._recorder.record(ev.Settled(**fields, time=self._recorder.now()))  # type: ignore[arg-type]

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except rules.Ambiguous as doubt:
            setting = self._job.setting_name(doubt.setting)
            answers = {f"{setting}={value}": means for value, means in doubt.choices.items()}
            question = Question(doubt.why, answers, resume_command(self._job.dir))
            self._recorder.record(ev.Asked(doubt.setting, str(question), time=self._recorder.now()))
            raise question from None
