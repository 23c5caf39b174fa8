"""Stops a sweep whose repeats do not vary, since their mean would only look sure."""

from fractions import Fraction

from sweep.config.job import Job
from sweep.record.state import SweepState, Trial
from sweep.study.rules import Ambiguous

_OR_MEANT = "Or they may be meant to be equal."


class EqualRepeats:
    def __init__(self, job: Job, state: SweepState) -> None:
        self._job, self._options, self._state = job, job.settings.sweep, state
        self._is_open = self._options.runs > 1 and not self._options.equal_repeats

    def check(self, at_the_end: bool = False) -> None:
        """Ask once whole points have had identical runs, unless the runs of any have differed."""
        options, alike = self._options, []
        # With folds and seeds both, the seeds are in question.
        folds = options.repeats if options.repeat_key and (options.seeds or 1) > 1 else 1
        for point in self._state.study.points() if self._is_open else ():
            runs = [run for run in point.runs if run.status == "completed" and run.can_win]
            results = {(run.repeat % folds, _results(run)) for run in runs if run.repeat >= 0}
            if len(results) > len({fold for fold, _ in results}):
                self._is_open = False
                return
            alike += runs[:1] if point.whole else []
        if len(alike) > 1 or (alike and (at_the_end or not _may_be_chance(alike[0]))):
            raise Ambiguous(
                "sweep.equal_repeats", self._why(alike[0], folds), {"true": "go on as it is"}
            )

    def _why(self, trial: Trial, folds: int) -> str:
        options = self._options
        start = f"The runs of trial {trial.number}'s point came out identical, so "
        setting = self._job.setting_name("sweep.repeat_key")
        if options.repeat_key and folds == 1:
            return (
                f"{start}{options.repeat_key} has no effect. In a new sweep, name the key that "
                f"picks the fold:  {setting}=KEY\n{_OR_MEANT}"
            )
        way = (
            "end the command with its seed option:  '--SEED_OPTION=${sweep:seed}'"
            if options.command
            else "have the task seed itself with sweep.current_trial().seed, or ${sweep:seed}"
        )
        return (
            f"{start}the seed has no effect. To vary them in a new sweep, {way}\n"
            f"Or name a key that gets 0, 1, ... in those runs:  {setting}=KEY\n{_OR_MEANT}"
        )


def _results(run: Trial) -> tuple[float | None, ...]:
    return (run.score, *(report.metrics.get(run.objective.metric) for report in run.reports))


def _may_be_chance(run: Trial) -> bool:
    """Say whether a run gave just one coarse value, as the accuracy on a small set is."""
    score = run.score or 0.0
    is_coarse = abs(Fraction(score).limit_denominator(1000) - score) < 1e-9
    return is_coarse and len(set(_results(run)) - {None}) == 1
