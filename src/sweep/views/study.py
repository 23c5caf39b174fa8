"""Converts a sweep to an Optuna study, for Optuna's dashboard and parameter importance."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from sweep import patching
from sweep.record.state import SweepState, Trial
from sweep.space import Choice, Dimension, Interval, Space
from sweep.space.dimensions import spell
from sweep.views.sampling import evenly

FEWEST_FOR_IMPORTANCE = 10
MOST_FOR_IMPORTANCE = 2000
_MOST_CATEGORIES = 16
_STATES = {
    "completed": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
    "timed_out": TrialState.FAIL,
}


class _Parameter:
    """A dimension in Optuna's terms. Choices that it would confuse or refuse become JSON text."""

    def __init__(self, dimension: Dimension) -> None:
        self._as_text = False
        self.distribution: BaseDistribution
        if isinstance(dimension, Choice):
            values = dimension.values
            if not dimension.ordered or len(values) <= _MOST_CATEGORIES:
                nested = any(isinstance(value, list | dict) for value in values)
                self._as_text = nested or len(set(values)) < len(values)
                self.distribution = CategoricalDistribution([self.value(v) for v in values])
                return
            whole = all(isinstance(value, int) for value in values)
            dimension = Interval(min(values), max(values), dimension.log, whole)
        low, high, log = dimension.low, dimension.high, dimension.log
        if dimension.integer:
            self.distribution = IntDistribution(int(low), int(high), log=log)
        else:
            self.distribution = FloatDistribution(low, high, log=log)

    def value(self, value: Any) -> Any:
        return spell(value) if self._as_text else value


def importance(state: SweepState, space: Space) -> dict[str, float]:
    """Each parameter's share in reaching the best scores, by PED-ANOVA. Empty on too few trials."""
    ranking = evenly([t for t in state.ranking() if t.finished], MOST_FOR_IMPORTANCE)
    if len(ranking) < FEWEST_FOR_IMPORTANCE or len(space.dimensions) < 2:
        return {}
    share = max(0.1, min(5 / len(ranking), 0.3))
    if ranking[int(share * len(ranking)) - 1].score == ranking[-1].score:
        return {}  # the best trials cannot be told from the rest
    parameters = _parameters(space)
    with _quietly():
        study = _study(state, None)
        study.add_trials(
            _frozen(t, parameters, state=TrialState.COMPLETE, value=t.score) for t in ranking
        )
        module = _importance_module()
        evaluator = module.PedAnovaImportanceEvaluator(target_quantile=share)
        shares = module.get_param_importances(study, evaluator=evaluator)
    return {key: float(value) for key, value in shares.items()}


def write_storage(state: SweepState, space: Space, name: str, path: Path) -> None:
    """Write a journal file with one study, whose trial numbers are the sweep's."""
    parameters, metric = _parameters(space), state.objective.metric
    with _quietly():
        backend = JournalFileBackend(str(path))
        study = _study(state, optuna.storages.JournalStorage(backend), name)
        study.set_metric_names([metric])
        for trial in state.trials:
            ending = _STATES.get(trial.status, TrialState.RUNNING)
            if ending == TrialState.COMPLETE and trial.score is None:
                ending = TrialState.FAIL
            scored = ending in (TrialState.COMPLETE, TrialState.PRUNED)
            frozen = _frozen(
                trial,
                parameters,
                state=ending,
                value=trial.score if scored else None,
                intermediate_values=dict(state.objective.curve(trial.reports)),
                user_attrs={"status": trial.status, "cause": trial.cause or "", "seed": trial.seed},
            )
            if trial.attempts:
                frozen.datetime_start = datetime.fromtimestamp(trial.attempts[0].started)
                if ending.is_finished():
                    ended = trial.attempts[-1].ended or state.updated
                    frozen.datetime_complete = datetime.fromtimestamp(ended)
            study.add_trial(frozen)


def _importance_module() -> ModuleType:
    """Import optuna.importance without scikit-learn, which takes seconds and is not used here.

    The module is then forgotten, in case the user's code wants the whole of it.
    """
    name = "optuna.importance"
    if name in sys.modules or "sklearn" in sys.modules:
        return import_module(name)
    lazy = patching.require(optuna, "importance")
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:
        for loaded in ["sklearn", *(key for key in list(sys.modules) if key.startswith(name))]:
            del sys.modules[loaded]
        patching.replace(optuna, "importance", lazy)


def _parameters(space: Space) -> dict[str, _Parameter]:
    return {key: _Parameter(dimension) for key, dimension in space.dimensions.items()}


def _study(
    state: SweepState, storage: optuna.storages.BaseStorage | None, name: str | None = None
) -> optuna.Study:
    direction = (
        StudyDirection.MINIMIZE if state.objective.direction == "min" else StudyDirection.MAXIMIZE
    )
    sampler = optuna.samplers.RandomSampler()  # never asked; the cheapest to build
    return optuna.create_study(
        storage=storage, study_name=name, direction=direction, sampler=sampler
    )


def _frozen(trial: Trial, parameters: dict[str, _Parameter], **fields: Any) -> FrozenTrial:
    return optuna.trial.create_trial(
        params={key: parameters[key].value(value) for key, value in trial.params.items()},
        distributions={key: parameters[key].distribution for key in trial.params},
        **fields,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
