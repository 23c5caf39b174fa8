"""The rungs of `pruner=adaptive` under `grace: auto`, which cut early where time is the budget."""

import math
from operator import le

from sweep.config.settings import PrunerSettings
from sweep.policy.base import Stop
from sweep.policy.earned_rungs import FEWEST_FINISHED, EarnedRungs, Evidence, Losses
from sweep.policy.feasibility import is_hopeless
from sweep.policy.rungs import FIRST_RUNG, Standing
from sweep.record.events import Reported
from sweep.record.state import SweepState, Trial
from sweep.study.point import Point, dominates

FIRST_PRESUMED = 1 / 27  # of the planned training
_REVERSED = -0.9  # an agreement that chance seldom gives
_FIRST_HOPE = 0.3  # the share from which a trial's pace says enough of its end


class PresumedRungs(EarnedRungs):
    """Earned rungs, with earlier ones and with one more between each two.

    With a number of trials, a cut can only lose. With a time, it buys another trial. So while
    `presumes` is set, a rung cuts before finished trials have shown that this is safe. Once
    they are `audited`, and so include trials that were behind, each rung has to be earned.
    """

    def __init__(self, settings: PrunerSettings, last_step: int | None = None) -> None:
        super().__init__(settings, FIRST_PRESUMED, math.sqrt(settings.factor))
        self.earned = [share for share in self.shares if share > 0.99 * FIRST_RUNG]
        self._last_step, self.presumes, self.audited = last_step, False, False

    def places(self, record: SweepState) -> list[float]:
        if self.presumes:
            return [share for share in self.shares if self._may_cut(self.evidence(record, share))]
        return [share for share in super().places(record) if share in self.earned]

    def standing(self, record: SweepState, report: Reported) -> Standing | None:
        if not self.presumes:
            standing = super().standing(record, report)
            return standing if standing and (standing.share or 0) > 0.99 * FIRST_RUNG else None
        self._learn(record)
        if not record.completed:
            self._longest = self._guess_length(record)
        if not (standing := self._reached(record, report)):
            return None
        trial, share = record.trials[report.trial].with_report(report), standing.share or 0.0
        if record.objective.constraints and is_hopeless(record, trial.reports):
            return standing._replace(ahead=1, verdict=Stop("constraint"))
        evidence, own = self.evidence(record, share), self._losses_at(record, trial, share)
        if own is None or not self._may_cut(evidence):
            return None
        # Spare a trial that is ahead of where the leaders were, or may hope to pass them, unless
        # those have been overtaken.
        hoped = self._hoped(record, trial, share, own) if share > _FIRST_HOPE else own
        unfinished = (record.study.point(number) for number in record.study.open_points())
        passing = [point.losses for point in unfinished if point.eligible]
        held = [
            all(map(le, [*at, *end], [*own, *hoped]))
            for at, end in evidence.leaders
            if not any(dominates(losses, end) for losses in passing)
        ]
        spared = bool(held) and not any(held)
        return self._placed(record, trial, standing, own, spared)

    def _may_cut(self, evidence: Evidence) -> bool:
        """A rung that tells good from bad may still have the good ones the wrong way round."""
        misleads = evidence.finished >= FEWEST_FINISHED and evidence.among_best < _REVERSED
        return not misleads and (evidence.is_earned or not self.audited)

    def _guess_length(self, record: SweepState) -> int:
        """Guess how many reports a trial makes: what the config says, or well over any so far."""
        runs = (run for n in record.study.open_points() for run in record.study.point(n).runs)
        furthest = max((run.reports[-1].step for run in runs if run.reports), default=0)
        if self._last_step and furthest < self._last_step:
            return self._last_step
        # It grows in jumps, or the furthest trial would be at a rung with every report.
        return self._settings.max_steps or max(2 << furthest.bit_length(), 27)

    def _end(self, record: SweepState, point: Point[Trial]) -> Losses | None:
        """A point's first run will do, as few points get all their repeats."""
        if record.objective.repeats == 1:
            return super()._end(record, point)
        return self._losses_at(record, record.trials[point.number], math.inf)
