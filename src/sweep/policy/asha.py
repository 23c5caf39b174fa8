"""`pruner=asha`: stops or pauses the trials that are behind at a rung."""

from sweep.config.job import Job
from sweep.policy.base import Continue, Decision, GoOn, Policy, View, Work, Wrapper
from sweep.policy.promotions import Promotions, rungs_for
from sweep.record.events import Reported


class Asha(Wrapper):
    """Judges each point's first run. What becomes of its further repeats is not decided here."""

    def __init__(self, inner: Policy, job: Job) -> None:
        super().__init__(inner, job)
        self._promotions = Promotions(rungs_for(job), job.settings.pruner.factor)

    def demand(self, view: View) -> int:
        return len(self._due(view)) + self.inner.demand(view)

    def next(self, view: View) -> Work:
        due = self._due(view)
        return Continue(due[0]) if due else self.inner.next(view)

    def judge(self, view: View, report: Reported) -> Decision:
        trial = view.record.trials[report.trial]
        if trial.first is not None or trial.point in view.record.study.confirmed:
            return self.inner.judge(view, report)
        if not (standing := self._promotions.standing(view, report)):
            return GoOn()
        if not self.job.settings.pruner.pauses:
            return standing.verdict
        return self._promotions.judge(standing, closing=not self.points_left(view))

    def least_promising(self, view: View) -> int:
        return self._promotions.least_promising(view)

    def _due(self, view: View) -> list[int]:
        return self._promotions.due(view, closing=not self.points_left(view))
