"""Adapts our searchers to Tune's `Searcher`, for a Tuner of the user's own."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.tune.search import Searcher as TuneSearcher

from sweep.config.settings import PrunerSettings, SearcherSettings
from sweep.errors import UsageError
from sweep.execute.private_tune import set_objective
from sweep.execute.tune_space import TuneSpace
from sweep.search.base import Observation, Searcher
from sweep.search.registry import make_searcher, resolve_name
from sweep.study.objective import Objective


class Search(TuneSearcher):
    """Suggests one point at a time, knowing the running trials and the curves of stopped ones."""

    def __init__(
        self,
        name: str = "auto",
        seed: int = 0,
        *,
        space: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] = (),
        **options: Any,
    ) -> None:
        super().__init__(metric=metric, mode=mode)
        self._settings, self._seed = SearcherSettings(resolve_name(name), options), seed
        self._first = points_to_evaluate
        self._space = TuneSpace(space) if space else None
        self._history: dict[str, Observation] = {}
        self._searcher: Searcher | None = None

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any
    ) -> bool:
        set_objective(self, metric or self.metric, mode or self.mode)
        given = TuneSpace(config)
        if self._space and self._space.space.dimensions:
            return not given.space.dimensions
        self._space = given
        return True

    def suggest(self, trial_id: str) -> Any:
        if self._space is None or self.mode not in ("min", "max"):
            raise UsageError(
                "sweep.tune.Search needs a param_space, and TuneConfig(metric=..., mode=...)."
            )
        if self._searcher is None:
            first = [self._space.params(point) for point in self._first]
            self._searcher = make_searcher(
                self._settings, self._space.space, self._seed, PrunerSettings(), first
            )
        params = self._searcher.suggest(self._observations())
        if params is None:
            return TuneSearcher.FINISHED
        self._history[trial_id] = Observation(params)
        return self._space.config(params)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        seen, value = self._history.get(trial_id), result.get(self.metric or "_metric")
        if seen is None or value is None:
            return
        step = result.get("training_iteration", len(seen.steps) + 1)
        if not math.isfinite(value):
            seen.status = "failed"
        elif not seen.steps or step > seen.steps[-1]:
            objective = Objective(direction="min" if self.mode == "min" else "max")
            seen.steps.append(step)
            seen.losses.append(objective.loss(float(value)))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.on_trial_result(trial_id, result or {})  # Tune passes a stopping result here only
        if (seen := self._history.get(trial_id)) and seen.status == "running":
            seen.status = "failed" if error or not seen.losses else "completed"

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).write_bytes(cloudpickle.dumps(self.__getstate__()))

    def restore(self, checkpoint_path: str) -> None:
        vars(self).update(cloudpickle.loads(Path(checkpoint_path).read_bytes()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_searcher": None}  # it is a function of the history

    def _observations(self) -> list[Observation]:
        """Tune does not say who was stopped early, so that is whoever ended before the rest."""
        history = list(self._history.values())
        longest = max((seen.steps[-1] for seen in history if seen.steps), default=0)
        for seen in history:
            if seen.status == "completed" and seen.steps[-1] < longest:
                seen.status = "pruned"
        return history
