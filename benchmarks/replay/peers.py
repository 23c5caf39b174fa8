"""Other projects' searchers as schedulers: default settings, and told what Tune would tell them."""

import contextlib
import io
import logging
from datetime import datetime

import numpy as np
from benchmarks.replay.simulate import ASHA
from benchmarks.replay.tasks import STEPS

from sweep.record.events import Reported
from sweep.schedule.base import Action, Decision, Start, State, Wait
from sweep.schedule.rungs import Rungs
from sweep.schedule.suggestions import observe
from sweep.search.base import Observation, Params
from sweep.space import Space


class Peer:
    """Asks a peer for a point when a slot is free, and stops trials by the product's ASHA."""

    def __init__(self) -> None:
        self._rungs = Rungs(ASHA)
        self._running: list[int] = []

    def suggest(self, number: int) -> Params | None:
        """Give the point of this trial, or None to leave the worker idle until a trial ends."""
        raise NotImplementedError

    def finish(self, number: int, trial: Observation) -> None:
        """Tell the peer that a trial has ended."""

    def demand(self, state: State) -> int:
        return state.slots

    def next(self, state: State) -> Action:
        trials = state.record.trials
        for number in [number for number in self._running if trials[number].finished]:
            self._running.remove(number)
            self.finish(number, observe(state.record, trials[number]))
        if (params := self.suggest(len(trials))) is None:
            return Wait()
        self._running.append(len(trials))
        return Start({k: v.item() if isinstance(v, np.generic) else v for k, v in params.items()})

    def judge(self, state: State, report: Reported) -> Decision:
        return self._rungs.judge(state.record, report)


def _domains(space: Space, library, integer_end: int) -> dict:
    """The space in the vocabulary that Ray Tune and Syne Tune share."""
    domains = {}
    for key, d in space.dimensions.items():
        make = getattr(library, "log" * d.log + ("randint" if d.integer else "uniform"))
        domains[key] = make(d.low, d.high + integer_end * d.integer)
    return domains


class StockHebo(Peer):
    """Ray's HEBOSearch as a plain object; no Ray is started."""

    def __init__(self, name: str, space: Space, seed: int, workers: int) -> None:
        from ray import tune
        from ray.tune.search.hebo import HEBOSearch

        super().__init__()
        self._search = HEBOSearch(
            HEBOSearch.convert_search_space(_domains(space, tune, integer_end=1)),
            metric="loss",
            mode="min",
            random_state_seed=seed,
            max_concurrent=workers,
        )

    def suggest(self, number: int) -> Params | None:
        with contextlib.redirect_stdout(io.StringIO()):
            return self._search.suggest(str(number))

    def finish(self, number: int, trial: Observation) -> None:
        failed = trial.status == "failed"
        result = None if failed else {"loss": trial.losses[-1]}
        self._search.on_trial_complete(str(number), result, error=failed)


class Optuna(Peer):
    """As under Ray's OptunaSearch, a stopped trial is complete, with its last value."""

    def __init__(self, name: str, space: Space, seed: int, workers: int) -> None:
        import optuna
        from optuna.distributions import FloatDistribution, IntDistribution

        super().__init__()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.GPSampler if name == "optuna-gp" else optuna.samplers.TPESampler
        self._study = optuna.create_study(sampler=sampler(seed=seed))
        self._distributions = {
            key: (IntDistribution if d.integer else FloatDistribution)(d.low, d.high, log=d.log)
            for key, d in space.dimensions.items()
        }

    def suggest(self, number: int) -> Params | None:
        return self._study.ask(self._distributions).params

    def finish(self, number: int, trial: Observation) -> None:
        from optuna.trial import TrialState

        if trial.status == "failed":
            self._study.tell(number, state=TrialState.FAIL)
        else:
            self._study.tell(number, trial.losses[-1])


class SyneCqr(Peer):
    """Syne Tune's ASHA-CQR, with its own ASHA on the same rungs."""

    def __init__(self, name: str, space: Space, seed: int, workers: int) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer.baselines import ASHACQR

        super().__init__()
        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        np.random.seed(seed)
        self._trials = []
        self._scheduler = ASHACQR(
            _domains(space, config_space, integer_end=0),
            metric="loss",
            time_attr="step",
            max_t=STEPS,
            grace_period=ASHA.grace,
            reduction_factor=ASHA.factor,
            random_seed=seed,
        )

    def suggest(self, number: int) -> Params | None:
        from syne_tune.backend.trial_status import Trial

        config = self._scheduler.suggest().config
        self._trials.append(Trial(number, config, datetime.now()))
        self._scheduler.on_trial_add(self._trials[-1])
        return config

    def judge(self, state: State, report: Reported) -> Decision:
        result = {"loss": state.record.objective.value(report), "step": report.step}
        answer = self._scheduler.on_trial_result(self._trials[report.trial], result)
        return "stop" if answer == "STOP" else "go_on"


PEERS = {"stock-hebo": StockHebo, "optuna-tpe": Optuna, "optuna-gp": Optuna, "syne-cqr": SyneCqr}
