"""The default scheduler: a searcher picks the points, and ASHA stops trials that fall behind."""

from sweep.config.settings import PrunerSettings
from sweep.record.events import Reported
from sweep.record.state import SweepState
from sweep.schedule.base import Action, Continue, Decision, Start, State, Wait
from sweep.schedule.rungs import Rungs
from sweep.schedule.suggestions import AsyncSearcher, Suggestions


class AshaScheduler:
    """Continues unfinished trials before it starts new ones. Under `pruner=none` it stops none."""

    def __init__(
        self,
        settings: PrunerSettings,
        searcher: AsyncSearcher,
        record: SweepState,
        last_step: int | None = None,
    ) -> None:
        self._rungs = Rungs(settings, last_step)
        self._suggestions = Suggestions(searcher, record)
        if self._budget_left(record) and all(trial.finished for trial in record.trials):
            self._suggestions.prepare()  # while the first slot is being set up

    def demand(self, state: State) -> int:
        return len(state.waiting) + self._budget_left(state.record)

    def next(self, state: State) -> Action:
        if state.waiting:
            return Continue(state.waiting[0])
        left = self._budget_left(state.record)
        if not left or (params := self._suggestions.take(state.now)) is None:
            return Wait()
        # With one slot it would not know the last result, and a resumed sweep would differ.
        if state.slots > 1 and left > 1:
            self._suggestions.prefetch(params, state.now)
        return Start(params)

    def judge(self, state: State, report: Reported) -> Decision:
        return self._rungs.judge(state.record, report)

    def _budget_left(self, record: SweepState) -> int:
        left = record.driver.trials - len(record.trials)
        return 0 if self._suggestions.exhausted else max(0, left)
