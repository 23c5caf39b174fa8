"""Converts a sweep to an Optuna study, for Optuna's dashboard and analyses."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from sweep.record.state import SweepState, Trial
from sweep.space import Choice, Dimension, Interval, Space
from sweep.space.constraints import UNMEASURABLE
from sweep.space.dimensions import is_number, spell
from sweep.study.point import dominates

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


def write_storage(state: SweepState, space: Space, name: str, path: Path) -> None:
    """Write a journal file with one study, whose trial numbers and best trials are the sweep's."""
    parameters, objective = _parameters(space, state.trials), state.objective
    best = state.study.front() or state.study.ranking()[:1]
    winners = {trial.number: state.study.point(trial.point).losses for trial in best}
    with _quietly():
        study = optuna.create_study(
            storage=optuna.storages.JournalStorage(JournalFileBackend(str(path))),
            study_name=name,
            directions=["minimize" if d == "min" else "maximize" for d in objective.directions],
            sampler=optuna.samplers.RandomSampler(),  # never asked; the cheapest to build
        )
        study.set_metric_names(list(objective.metrics))
        for trial in state.trials:
            frozen = optuna.trial.create_trial(
                params={key: parameters[key].value(value) for key, value in trial.params.items()},
                distributions={key: parameters[key].distribution for key in trial.params},
                **_outcome(state, trial, winners),
            )
            if trial.attempts:
                frozen.datetime_start = datetime.fromtimestamp(trial.attempts[0].started)
                if frozen.state.is_finished():
                    ended = trial.attempts[-1].ended or state.updated
                    frozen.datetime_complete = datetime.fromtimestamp(ended)
            study.add_trial(frozen)


def _outcome(state: SweepState, trial: Trial, winners: dict[int, list[Any]]) -> dict[str, Any]:
    """Describe a trial so that Optuna picks our `winners`, which are losses by trial number.

    Optuna picks among complete, feasible trials by their values alone. So a winner is complete
    even if it was pruned or still runs, and a trial that would wrongly displace it is pruned. Each
    run has the values of its point. Its real status and score are in its user attributes.
    """
    objective, result = state.objective, state.study.point(trial.point)
    values: list[Any] = [result.values.get(name) for name in objective.metrics]
    ending = _STATES.get(trial.status, TrialState.RUNNING)
    if trial.number in winners:
        ending = TrialState.COMPLETE
    elif ending == TrialState.COMPLETE:
        if None in values:
            ending = TrialState.FAIL
        elif not result.whole:
            ending = TrialState.PRUNED
        elif result.feasible and not any(dominates(w, result.losses) for w in winners.values()):
            if result.losses not in winners.values():
                ending = TrialState.PRUNED
            elif objective.others or trial.number < min(winners):
                # Optuna gives a tie to the lower number, and on a front to both.
                worse = math.inf if objective.direction == "min" else -math.inf
                values[0] = math.nextafter(values[0], worse)
    scored = ending in (TrialState.COMPLETE, TrialState.PRUNED) and None not in values
    notes = {
        "status": trial.status,
        "cause": trial.cause or "",
        "seed": trial.seed,
        "score": trial.score,
    }
    if objective.repeats > 1:
        notes |= {"point": trial.point, "repeat": trial.repeat}
    excesses = [UNMEASURABLE if excess is None else excess for excess in result.excesses]
    return {
        "state": ending,
        "values": values if scored else None,
        "intermediate_values": {} if objective.others else dict(objective.curve(trial.reports)),
        "user_attrs": notes,
        "system_attrs": {"constraints": excesses} if excesses else {},
    }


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


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
