"""Converts a sweep to an Optuna study, for Optuna's dashboard and parameter importance."""

import sys
import warnings
from collections.abc import Iterator, Sequence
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
from sweep.space.constraints import UNMEASURABLE
from sweep.space.dimensions import is_number, spell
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
    ranking = evenly([t for t in state.study.ranking() if t.finished], MOST_FOR_IMPORTANCE)
    if len(ranking) < FEWEST_FOR_IMPORTANCE or len(space.dimensions) < 2:
        return {}
    share = max(0.1, min(5 / len(ranking), 0.3))
    if ranking[int(share * len(ranking)) - 1].score == ranking[-1].score:
        return {}  # the best trials cannot be told from the rest
    parameters = _parameters(space, ranking)
    with _quietly():
        study = _study(state.objective.directions[:1], None)
        study.add_trials(
            _frozen(t, parameters, state=TrialState.COMPLETE, value=t.score) for t in ranking
        )
        module = _importance_module()
        evaluator = module.PedAnovaImportanceEvaluator(target_quantile=share)
        shares = module.get_param_importances(study, evaluator=evaluator)
    return {key: float(value) for key, value in shares.items()}


def write_storage(state: SweepState, space: Space, name: str, path: Path) -> None:
    """Write a journal file with one study, whose trial numbers are the sweep's."""
    parameters, objective = _parameters(space, state.trials), state.objective
    front = {trial.number for trial in state.study.front()}
    with _quietly():
        backend = JournalFileBackend(str(path))
        study = _study(objective.directions, optuna.storages.JournalStorage(backend), name)
        study.set_metric_names(list(objective.metrics))
        for trial in state.trials:
            frozen = _frozen(trial, parameters, **_outcome(state, trial, trial.point in front))
            ending = frozen.state
            if trial.attempts:
                frozen.datetime_start = datetime.fromtimestamp(trial.attempts[0].started)
                if ending.is_finished():
                    ended = trial.attempts[-1].ended or state.updated
                    frozen.datetime_complete = datetime.fromtimestamp(ended)
            study.add_trial(frozen)


def _outcome(state: SweepState, trial: Trial, on_front: bool) -> dict[str, Any]:
    """Describe a trial so that Optuna's best is ours: each run has the values of its point."""
    objective, result = state.objective, state.study.point(trial.point)
    values = [result.values.get(name) for name in objective.metrics]
    ending = TrialState.COMPLETE if on_front else _STATES.get(trial.status, TrialState.RUNNING)
    if ending == TrialState.COMPLETE and not (result.whole and None not in values):
        ending = TrialState.FAIL if None in values else TrialState.PRUNED
    scored = ending in (TrialState.COMPLETE, TrialState.PRUNED) and None not in values
    notes = {"status": trial.status, "cause": trial.cause or "", "seed": trial.seed}
    if objective.repeats > 1:
        notes |= {"point": trial.point, "repeat": trial.repeat, "score": trial.score or 0.0}
    excesses = [UNMEASURABLE if excess is None else excess for excess in result.excesses]
    return {
        "state": ending,
        "values": values if scored else None,
        "intermediate_values": {} if objective.others else dict(objective.curve(trial.reports)),
        "user_attrs": notes,
        "system_attrs": {"constraints": excesses} if excesses else {},
    }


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


def _parameters(space: Space, trials: Sequence[Trial]) -> dict[str, _Parameter]:
    """Translate the dimensions, widened to what trials had before the space was changed."""
    found = {}
    for key, dimension in space.dimensions.items():
        had = [trial.params[key] for trial in trials if key in trial.params]
        if outside := [value for value in had if not space.holds(key, value)]:
            if isinstance(dimension, Interval) and all(map(is_number, outside)):
                low, high = min(dimension.low, *outside), max(dimension.high, *outside)
                whole = dimension.integer and all(type(value) is int for value in outside)
                dimension = Interval(low, high, dimension.log and low > 0, whole)
            else:
                listed = dimension.values if isinstance(dimension, Choice) else ()
                dimension = Choice(tuple({spell(v): v for v in (*listed, *had)}.values()))
        found[key] = _Parameter(dimension)
    return found


def _study(
    directions: Sequence[str], storage: optuna.storages.BaseStorage | None, name: str | None = None
) -> optuna.Study:
    aims = [StudyDirection.MINIMIZE if d == "min" else StudyDirection.MAXIMIZE for d in directions]
    sampler = optuna.samplers.RandomSampler()  # never asked; the cheapest to build
    return optuna.create_study(storage=storage, study_name=name, directions=aims, sampler=sampler)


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
