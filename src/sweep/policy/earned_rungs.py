"""`pruner.grace=auto`: ASHA whose rungs cut only while finished trials show that this is safe."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import combinations, islice
from statistics import median
from typing import NamedTuple

from sweep.config.settings import PrunerSettings
from sweep.policy.base import GoOn, Stop
from sweep.policy.feasibility import is_hopeless
from sweep.policy.rungs import FIRST_RUNG, MOST_RUNGS, Standing, place_among
from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.study.curve import Value
from sweep.study.names import is_length
from sweep.study.point import Point, dominates

FEWEST_FINISHED = 3
LEAST_AGREEMENT = 0.5  # between the orders at a rung and at the end, from -1 to 1
# Only the newest count, so that a decision's cost does not grow with the sweep.
_MOST_FINISHED, _MOST_RIVALS, _MOST_RUNS = 30, 60, 300
_ROUNDING = 1e-9

Losses = list[float]  # by objective


class Evidence(NamedTuple):
    """What the finished points show about one rung."""

    finished: int
    agreement: float  # of the objective that agrees least
    leaders: list[tuple[Losses, Losses]]  # the best one, or the front: there, and at its end
    among_best: float  # the agreement of the first objective, among the better half

    @property
    def is_earned(self) -> bool:
        return self.finished >= FEWEST_FINISHED and self.agreement > LEAST_AGREEMENT


class EarnedRungs:
    """A trial's place is its share of its planned training, which finished trials help to tell."""

    def __init__(
        self, settings: PrunerSettings, first: float = FIRST_RUNG, ratio: float | None = None
    ) -> None:
        self._settings = settings
        powers = (first * (ratio or settings.factor) ** power for power in range(MOST_RUNGS))
        self.shares = [share for share in powers if share < 0.99]
        self._as_of: object = None
        self._evidence: dict[float, Evidence] = {}
        self._longest, self._smooths = 0, False
        self._steps_for: tuple[str, float] | None = None  # a swept length, and its steps a unit

    def steps(self, record: SweepState, limit: int) -> list[int]:
        """List the rungs as steps of the longest trial. Empty until one has finished."""
        self._learn(record)
        steps = (math.ceil(share * self._longest - _ROUNDING) for share in self.shares)
        return sorted({step for step in steps if 0 < step < self._longest})[:limit]

    def places(self, record: SweepState) -> list[float]:
        return [share for share in self.shares if self.evidence(record, share).is_earned]

    def length(self, record: SweepState, trial: Trial) -> float | None:
        self._learn(record)
        return self._swept_length(trial)

    def standing(self, record: SweepState, report: Reported) -> Standing | None:
        """Compare a report with its rivals, if it is the first at a rung that has earned that."""
        self._learn(record)
        if not (standing := self._reached(record, report)):
            return None
        trial, share = record.trials[report.trial].with_report(report), standing.share or 0.0
        if record.objective.constraints and is_hopeless(record, trial.reports, FEWEST_FINISHED):
            return standing._replace(ahead=1, verdict=Stop("constraint"))
        evidence, own = self.evidence(record, share), self._losses_at(record, trial, share)
        if own is None or not evidence.is_earned:
            return None
        # Spare a trial that stands as the leader did, or may hope to pass it.
        hoped = self._hoped(record, trial, share, own)
        beaten = any(dominates(at, own) and dominates(end, hoped) for at, end in evidence.leaders)
        return self._placed(record, trial, standing, own, spared=not beaten)

    def evidence(self, record: SweepState, share: float) -> Evidence:
        self._learn(record)
        if share not in self._evidence:
            study = record.study
            leading = (p for p in study.closed(study.ranked()) if p.trial.status == "completed")
            leaders = dict.fromkeys([*islice(leading, 1), *study.closed_front()[:_MOST_FINISHED]])
            ends, early = {}, {}
            newest = (record.trials[n].point for n in reversed(record.completed[-_MOST_RUNS:]))
            points = map(study.point, dict.fromkeys(newest))
            finished = islice((p for p in points if self._end(record, p)), _MOST_FINISHED)
            for point in [*finished, *leaders]:
                losses = self._losses_at(record, record.trials[point.number], share)
                end = self._end(record, point)
                if losses and end and point.trial.status == "completed":
                    ends[point], early[point] = end, losses
            agreements = (
                agreement([(early[p][which], ends[p][which]) for p in early], which > 0)
                for which in range(len(record.objective.metrics))
            )
            lasts = (
                (p, self._losses_at(record, record.trials[p.number], math.inf)) for p in leaders
            )
            known = [(early[point], last) for point, last in lasts if last and point in early]
            best = sorted(ends, key=ends.__getitem__)[: max(len(ends) // 2, FEWEST_FINISHED)]
            among_best = agreement([(early[point][0], ends[point][0]) for point in best])
            self._evidence[share] = Evidence(len(early), min(agreements), known, among_best)
        return self._evidence[share]

    def _end(self, record: SweepState, point: Point[Trial]) -> Losses | None:
        """Give a point's losses, if it has completed all its repeats."""
        known = [loss for loss in point.losses if loss is not None]
        return known if point.whole and len(known) == len(point.losses) else None

    def _reached(self, record: SweepState, report: Reported) -> Standing | None:
        """Give a standing with no rivals yet, if a report is the first of its trial at a rung."""
        trial = record.trials[report.trial]
        if not self._longest or record.objective.value(report) is None:
            return None
        share_of, before = self._position(record, trial), trial.curve.last(report.step - 1)
        share, rung = share_of(report), self._rung(share_of(report))
        # A first report may have been made before any training, and shows no pace.
        if not before or report.progress == 0 or share > 0.99:
            return None
        judged = before is not trial.curve.whole.values[0] and before.report.progress != 0
        if rung <= (self._rung(share_of(before.report)) if judged else 0):
            return None
        step = max(math.ceil(self.shares[rung - 1] * self._longest - _ROUNDING), 1)
        ahead = self.shares[rung] if rung < len(self.shares) else 1.0
        return Standing(step, report.step * (ahead / share - 1), 0, 1, GoOn(), share)

    def _hoped(self, record: SweepState, trial: Trial, share: float, own: Losses) -> Losses:
        """Give a trial's end, if it gains what it has since halfway for each tripling to come."""
        before = self._position(record, trial)(trial.curve.whole.values[-2].report)
        halfway = self._losses_at(record, trial, min(share / 2, before)) or own
        left = math.log(1 / self.shares[self._rung(share) - 1], 3)
        return [now - left * max(then - now, 0) for then, now in zip(halfway, own, strict=True)]

    def _placed(
        self, record: SweepState, trial: Trial, standing: Standing, own: Losses, spared: bool
    ) -> Standing:
        """Add a trial's place among its rivals to its standing."""
        factor, share = self._settings.factor, standing.share or 0.0
        others = islice(reversed(record.trials), _MOST_RUNS)
        found = (self._losses_at(record, t, share) for t in others if _is_rival(record, t, trial))
        rivals = list(islice(filter(None, found), _MOST_RIVALS))
        if spared:
            return standing._replace(field=max(len(rivals) + 1, math.ceil(factor)), spared=True)
        ahead, behind = place_among(own, rivals, factor)
        verdict = Stop() if behind else GoOn()
        field, on_front = len(rivals) + 1, len(own) > 1 and not ahead
        return standing._replace(ahead=ahead, field=field, verdict=verdict, spared=on_front)

    def _learn(self, record: SweepState) -> None:
        """Take the trials' lengths from those that have completed."""
        if self._as_of == (as_of := (len(record.completed), record.objective)):
            return
        self._as_of, self._evidence = as_of, {}
        whole = [record.trials[number] for number in record.completed[-_MOST_FINISHED:]]
        ends = [(t.params, last.report.step) for t in whole if (last := t.curve.last())]
        self._smooths = any(trial.window > 1 for trial in whole)
        self._longest, self._steps_for = max((step for _, step in ends), default=0), None
        for key in filter(is_length, ends[0][0] if ends else ()):
            if all(_is_amount(params.get(key)) for params, _ in ends):
                self._steps_for = key, median(step / params[key] for params, step in ends)

    def _swept_length(self, trial: Trial) -> float | None:
        if self._steps_for and _is_amount(amount := trial.params.get(self._steps_for[0])):
            return float(amount or 0) * self._steps_for[1]
        return None

    def _position(self, record: SweepState, trial: Trial) -> Callable[[Reported], float]:
        """Make the function that gives the share of a trial's training which a report marks."""
        length = self._swept_length(trial) or self._longest
        if record.most_fits or self._settings.by == "step":
            return lambda report: report.step / length
        cap = self._settings.max_steps or math.inf
        return lambda report: (
            report.step / length
            if report.progress is None
            else max(report.progress, report.step / cap)
        )

    def _rung(self, share: float) -> int:
        return bisect_right(self.shares, share + _ROUNDING)

    def _losses_at(self, record: SweepState, trial: Trial, share: float) -> Losses | None:
        """Give a trial's losses up to its first report from a share on, if it got that far."""
        objective, values = record.objective, trial.curve.whole.values
        share_of = self._position(record, trial)
        index = bisect_left(values, share - _ROUNDING, key=lambda each: share_of(each.report))
        if index == len(values):
            if not values or trial.status != "completed":
                return None
            index -= 1  # it stopped itself early
        at = values[index]
        if self._smooths:
            at = Value(trial.curve.recent_mean(index + 1, min(index // 4 + 1, 200)), at.report)
        elif objective.rule != "last":
            at = trial.curve.best(at.report.step) or at
        found = trial.values_at(at.report.step) if objective.others else {}
        losses = objective.losses(found | {objective.metric: at.value})
        return None if None in losses else [loss or 0.0 for loss in losses]


def agreement(pairs: Sequence[tuple[float, float]], may_be_level: bool = False) -> float:
    """Say how well early values order the ends, from -1 to 1. A pair counts by its final gap."""
    gaps = [(a[1] - b[1], (a[0] > b[0]) - (a[0] < b[0])) for a, b in combinations(pairs, 2)]
    total = sum(abs(gap) for gap, _ in gaps)
    return sum(gap * sign for gap, sign in gaps) / total if total else float(may_be_level)


def _is_rival(record: SweepState, other: Trial, own: Trial) -> bool:
    """Say whether another trial ran the same repeat, at a point that nothing bars from winning."""
    if other.number == own.number or other.repeat != own.repeat:
        return False
    point = record.study.point(other.point)
    return point.feasibility is not False and not any(run.ended_badly for run in point.runs)


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and value > 0
