"""The tables by which `auto` settings are settled, and the questions where they do not say."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from sweep.config.settings import Direction
from sweep.study.completion import equal_parts, is_mean_of_folds, may_return_score
from sweep.study.curve import Curve, Value
from sweep.study.names import COUNTERS, is_quality, listed_direction
from sweep.study.reports import Reported, Returned
from sweep.study.run import Run

Hint = tuple[Direction, str]  # what the task's code says of a metric, and who says it
_BETTER = {"min": "lower", "max": "higher"}


class Ambiguous(Exception):
    """The tables do not say. The user is to give the setting one of the `choices`."""

    def __init__(self, setting: str, why: str, choices: Mapping[str, str]) -> None:
        self.setting, self.why, self.choices = setting, why, choices


def direction_of(metric: str, name: str, hints: Iterable[Hint]) -> Direction:
    """Take a metric's direction from the code, or else from the list that holds its `name`."""
    said = dict(sorted(hints))
    if listed := listed_direction(name):
        said.setdefault(listed, "its name")
    if len(said) == 1:
        return next(iter(said))
    why = f"Neither your code nor its name says whether a lower or a higher {metric} is better."
    if said:
        why = f"For {metric}, {said['min']} says that lower is better, and {said['max']} higher."
    raise direction_question(why)


def direction_question(why: str) -> Ambiguous:
    choices = {direction: f"{word} is better" for direction, word in _BETTER.items()}
    return Ambiguous("sweep.direction", why, choices)


def score_of(run: Run) -> str:
    """Choose the kind of score by the first run that completes with reports of the metric."""
    objective, curve, returned = run.objective, run.curve, run.returned
    if returned and (returned.named or _may_be_the_metric(returned, objective.metric)):
        value, known = returned.value, returned.named or returned.source
        if is_mean_of_folds(run, value) or (returned.named and objective.summary == "last"):
            return "returned"
        if may_return_score(run) and (known or _is_near(curve, value)):
            return "returned"
        if may_return_score(run) or (not returned.source and _may_be_folds(curve, value)):
            why = f"The task returned {value:.5g}, which its {objective.metric} does not explain."
            own = "mean" if curve.has_folds else objective.summary
            choices = {"returned": "that is the score", own: "the reports count"}
            raise Ambiguous("sweep.score", why, choices)
    if curve.has_folds or (not curve.folds and _starts_afresh(curve)):
        return "mean"
    if folds := _unmarked_folds(curve):
        why = f"Its {objective.metric} starts anew in each of {folds} equal parts of the training. "
        why += "If those are folds or seeds, report a `fold` with it, in a new sweep."
        raise Ambiguous("sweep.score", why, {objective.summary: "they are stages of one model"})
    # The step at which a cost happens to be lowest says nothing of the quality beside it.
    varies = len({each.value for each in curve.whole.values}) > 1
    if varies and not is_quality(objective.metric) and any(map(is_quality, objective.metrics[1:])):
        return "last"
    return objective.summary


def place_report(run: Run, report: Reported, fit: int | None, stage: bool) -> None:
    """Set the fit and the fold of a new report. `fit` is an integration's count, if there is one.

    In plain code only a report of the metric begins a fit, and no closing one of test metrics.
    """
    curve, fold = run.curve, report.metrics.get("fold")
    last = curve.last(report.step - 1)
    earlier = (each for each in reversed(run.reports) if each.step < report.step)
    previous = next(earlier, None)
    if fit is not None:
        report.fit = max(fit, previous.fit if previous else 0)
        fresh = previous and report.fit > previous.fit and not stage
        report.fold = (previous.fold or 0) + bool(fresh) if previous else 0
    elif previous:
        scoring = run.objective.metric in report.metrics or not last
        against = last.report if last else previous
        alone = not last or not _has_fit(curve.last(against.step - 1), against.fit)
        again = scoring and _starts_again(against, report, alone)
        report.fit, report.fold = max(previous.fit, against.fit + again), previous.fold
    if fold is not None:
        report.fold = fold


def _has_fit(value: Value | None, fit: int) -> bool:
    return value is not None and value.report.fit == fit


def _starts_again(before: Reported, now: Reported, alone: bool) -> bool:
    """Say whether the counters show a new fit. `alone`: the last fit had one report."""

    def change(old: float | None, new: float | None) -> float:
        return 0 if old is None or new is None else new - old

    fold, epoch = (change(before.metrics.get(n), now.metrics.get(n)) for n in ("fold", "epoch"))
    repeated = alone and before.progress == now.progress == 1
    return bool(fold or repeated or min(epoch, change(before.progress, now.progress)) < 0)


def _starts_afresh(curve: Curve) -> bool:
    """Tell folds from stages in plain code: a fresh model has lost most of what the last gained."""
    loss, fits = curve.objective.loss, curve.trainings(by_fold=False)
    setbacks, fresh = [], 0  # as shares of the gain of the fit before
    for before, after in pairwise(fits):
        gain = loss(before.values[0].value) - loss(before.best.value)
        setback = loss(after.values[0].value) - loss(before.values[-1].value)
        setbacks.append(setback / gain if gain else 1.0)
        # A model that overfits has a setback too, and does not learn again.
        fresh += setbacks[-1] > 0.5 and (not gain or after.best is not after.values[0])
    if not setbacks or 2 * fresh >= len(setbacks):
        return bool(setbacks)
    if all(-1 < setback <= 0.5 for setback in setbacks):
        return False
    raise Ambiguous(
        "sweep.score",
        f"The task trains {len(fits)} times, and its reports do not show whether each time begins "
        "with a fresh model.",
        {"mean": "folds or seeds", curve.objective.summary: "stages of one model"},
    )


def _unmarked_folds(curve: Curve) -> int:
    """Count the equal parts of uncounted reports, if each falls from about where the last did."""
    losses = [curve.objective.loss(each.value) for each in curve.whole.values]
    for parts in () if _is_counted(curve) else equal_parts(losses):
        falls = all(len(part) > 3 and part[0] > max(part[1:]) for part in parts)
        if falls and all(b[0] - a[-1] > (a[0] - min(a)) / 2 for a, b in pairwise(parts)):
            return len(parts)
    return 0


def _is_counted(curve: Curve) -> bool:
    return curve.whole.values[0].report.progress is not None or bool(COUNTERS & curve.names)


def _may_be_the_metric(returned: Returned, metric: str) -> bool:
    return returned.value not in (0, 1) and returned.source in (None, metric)


def _may_be_folds(curve: Curve, returned: float) -> bool:
    """Say whether the reports may each be of a fold: no counter, and no start from the worst."""
    first, loss = curve.whole.values[0], curve.objective.loss
    worse = any(loss(each.value) > loss(first.value) for each in curve.whole.values)
    return not _is_counted(curve) and worse and _is_near(curve, returned)


def _is_near(curve: Curve, value: float) -> bool:
    values = [each.value for each in curve.whole.values]
    width = max(values) - min(values)
    return min(values) - width <= value <= max(values) + width
