"""The kinds of score. `config/settings/choices.py` registers each under its name."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Literal, NamedTuple

from sweep.config.settings.choices import SCORES
from sweep.study.curve import Curve, Value
from sweep.study.objective import Objective
from sweep.study.reports import Reported


class Scored(NamedTuple):
    value: float
    reports: Sequence[Reported]  # that it comes from. The last one's checkpoint goes with it.


class Score:
    """Turns a trial's curve into one number."""

    # How a trial that has not completed ranks: with the completed ones, behind them, or not at all.
    unfinished: Literal["level", "behind", "unranked"] = "behind"

    def of(self, curve: Curve) -> Scored | None:
        """Score a curve that has at least one value."""
        raise NotImplementedError

    def describe(self, objective: Objective) -> str:
        """Complete the sentence "The score is ..."."""
        raise NotImplementedError

    def candidates(self, curve: Curve, until: float) -> list[Value | None]:
        """Pick the values, up to a step, whose checkpoints may turn out to go with the score."""
        return [curve.last(until)]


class Best(Score):
    unfinished = "level"

    def of(self, curve: Curve) -> Scored | None:
        return _one(curve.best())

    def describe(self, objective: Objective) -> str:
        return f"the {objective.extreme} {_name(objective)} that the trial reported"

    def candidates(self, curve: Curve, until: float) -> list[Value | None]:
        return [curve.best(until)]


class Last(Score):
    def of(self, curve: Curve) -> Scored | None:
        return _one(curve.last())

    def describe(self, objective: Objective) -> str:
        return f"the last {_name(objective)} that the trial reported"


class Mean(Score):
    unfinished = "unranked"

    def of(self, curve: Curve) -> Scored | None:
        objective = curve.objective
        # Where the user asks for the mean and there is only one fold, its stages count.
        folds = curve.trainings(curve.has_folds or (objective.inferred and bool(curve.folds)))
        values = [fold.values[-1] if objective.summary == "last" else fold.best for fold in folds]
        return Scored(mean([each.value for each in values]), [each.report for each in values])

    def describe(self, objective: Objective) -> str:
        which = "last" if objective.summary == "last" else objective.extreme
        return f"the mean, over the trial's folds, of the {which} {_name(objective)} in each"

    def candidates(self, curve: Curve, until: float) -> list[Value | None]:
        if curve.objective.summary == "last":
            return [curve.last(until)]
        # The newest fit may turn out to be only a closing report.
        before = curve.fits[-1].values[0].report.step - 1 if len(curve.fits[-1].values) == 1 else 0
        steps = {until, min(before, until)}
        return [
            pick(s) for s in steps for pick in (curve.best_of_last_fit, curve.best_of_last_fold)
        ]


class FromReturn(Score):
    unfinished = "unranked"

    def of(self, curve: Curve) -> Scored | None:
        return None

    def describe(self, objective: Objective) -> str:
        return "what the task returned"

    def candidates(self, curve: Curve, until: float) -> list[Value | None]:
        return [curve.best(until), curve.best_of_last_fit(until)]


def _name(objective: Objective) -> str:
    return "value" if objective.metric == "score" else objective.metric


@cache
def kind_of_score(name: str) -> Score:
    kind: Score = pkgutil.resolve_name(SCORES[name])()
    return kind


def mean(values: Sequence[float]) -> float:
    # Equal values at a limit must not come out a rounding above it.
    return min(max(fmean(values), min(values)), max(values))


def _one(found: Value | None) -> Scored | None:
    return Scored(found.value, [found.report]) if found else None
