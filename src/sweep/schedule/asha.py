"""The default scheduler: a searcher picks the points, and ASHA stops or pauses trials."""

from sweep.config.settings import PrunerSettings
from sweep.record.events import Reported
from sweep.record.state import SweepState
from sweep.schedule.base import Action, Continue, Decision, Start, State, Wait
from sweep.schedule.promotions import Promotions
from sweep.schedule.racing import Racing
from sweep.schedule.suggestions import AsyncSearcher, Suggestion, Suggestions
from sweep.search.base import Changes


class AshaScheduler:
    """Continues unfinished trials before it starts new ones. Under `pruner=none` it stops none."""

    def __init__(
        self,
        settings: PrunerSettings,
        searcher: AsyncSearcher[Changes, Suggestion],
        record: SweepState,
        last_step: int | None = None,
    ) -> None:
        self._promotions, self._pauses = Promotions(settings, last_step), settings.pauses
        self.least_promising = self._promotions.least_promising
        self._suggestions, self._racing = Suggestions(searcher, record), Racing(settings, record)
        if self._budget_left(record) and all(trial.finished for trial in record.trials):
            self._suggestions.prepare()  # while the first slot is being set up

    def demand(self, state: State) -> int:
        left = self._budget_left(state.record)
        repeats = self._racing.due(closing=not left)
        return len(self._due(state)) + len(repeats) + left * state.record.objective.repeats

    def next(self, state: State) -> Action:
        if due := self._due(state):
            return Continue(due[0])
        left = self._budget_left(state.record)
        if repeats := self._racing.due(closing=not left):
            return repeats[0]
        if not left or (params := self._suggestions.take(state.now)) is None:
            return Wait()
        # With one slot it would not know the last result, and a resumed sweep would differ.
        if state.slots > 1 and left > 1:
            self._suggestions.prefetch(params, state.now)
        return Start(params)

    def judge(self, state: State, report: Reported) -> Decision:
        trial = state.record.trials[report.trial]
        if trial.first is not None or trial.point in state.record.confirmed:
            return "go_on" if state.record.may_complete(trial.point) else "stop"
        if not (standing := self._promotions.standing(state, report)):
            return "go_on"
        if not self._pauses:
            return standing.verdict
        return self._promotions.judge(standing, closing=not self._budget_left(state.record))

    def _due(self, state: State) -> list[int]:
        closing = not self._budget_left(state.record)
        return state.waiting_as(paused=False) + self._promotions.due(state, closing)

    def _budget_left(self, record: SweepState) -> int:
        left = record.driver.trials - len(record.points)
        return 0 if self._suggestions.exhausted else max(0, left)
