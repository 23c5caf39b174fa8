"""Other projects' searchers as policies: default settings, and told what Tune would tell them."""

import contextlib
import io
import logging
from datetime import datetime

import numpy as np
from benchmarks.replay.simulate import ASHA
from benchmarks.replay.tasks import Task

from sweep.policy.base import Continue, Decision, GoOn, Pause, Policy, Start, Stop, View, Wait, Work
from sweep.policy.history import observe
from sweep.policy.rungs import FixedRungs
from sweep.record.events import Reported
from sweep.search.base import Observation, Params
from sweep.space import Choice, Space


class Peer(Policy):
    """Asks a peer for a point when a slot is free, and stops trials by the product's ASHA."""

    def __init__(self) -> None:
        self._rungs = FixedRungs(ASHA)
        self._running: list[int] = []

    def suggest(self, number: int) -> Params | None:
        """Give the point of this trial, or None to leave the worker idle until a trial ends."""
        raise NotImplementedError

    def finish(self, number: int, trial: Observation) -> None:
        """Tell the peer that a trial has ended. In a pool, its point is not the one suggested."""

    def demand(self, view: View) -> int:
        return min(view.slots, view.record.driver.trials - len(view.record.trials))

    def next(self, view: View) -> Work:
        trials = view.record.trials
        for number in [number for number in self._running if trials[number].finished]:
            self._running.remove(number)
            self.finish(number, observe(view.record, trials[number]))
        if not self.demand(view) or (params := self.suggest(len(trials))) is None:
            return Wait()
        self._running.append(len(trials))
        return Start(_plain(params))

    def judge(self, view: View, report: Reported) -> Decision:
        standing = self._rungs.standing(view.record, report)
        return standing.verdict if standing else GoOn()


def domains(space: Space, library, integer_end: int) -> dict:
    """The space in the vocabulary that Ray Tune and Syne Tune share."""
    found = {}
    for key, d in space.dimensions.items():
        if isinstance(d, Choice):
            found[key] = library.choice(list(d.values))
            continue
        make = getattr(library, "log" * d.log + ("randint" if d.integer else "uniform"))
        found[key] = make(d.low, d.high + integer_end * d.integer)
    return found


class StockHebo(Peer):
    """Ray's HEBOSearch as a plain object; no Ray is started."""

    def __init__(self, name: str, task: Task, seed: int, workers: int) -> None:
        from ray import tune
        from ray.tune.search.hebo import HEBOSearch

        super().__init__()
        self._search = HEBOSearch(
            HEBOSearch.convert_search_space(domains(task.space, tune, integer_end=1)),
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
        asked = self._search._live_trial_mapping[str(number)]
        self._search._live_trial_mapping[str(number)] = asked.assign(**trial.params)
        result = None if failed else {"loss": trial.losses[-1]}
        self._search.on_trial_complete(str(number), result, error=failed)


class Optuna(Peer):
    """As under Ray's OptunaSearch, a stopped trial is complete, with its last value."""

    def __init__(
        self, name: str, task: Task, seed: int, workers: int, study: dict | None = None, **options
    ) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        super().__init__()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = getattr(optuna.samplers, f"{name.split('-')[1].upper()}Sampler")
        self._study = optuna.create_study(sampler=sampler(seed=seed, **options), **study or {})
        self._asked = {}
        self._distributions = {
            key: CategoricalDistribution(d.values)
            if isinstance(d, Choice)
            else (IntDistribution if d.integer else FloatDistribution)(d.low, d.high, log=d.log)
            for key, d in task.space.dimensions.items()
        }

    def suggest(self, number: int) -> Params | None:
        self._asked[number] = self._study.ask(self._distributions)
        return self._asked[number].params

    def finish(self, number: int, trial: Observation) -> None:
        from optuna.trial import TrialState, create_trial

        asked = self._asked.pop(number)
        if trial.status != "failed" and trial.params == asked.params:
            self._study.tell(asked, trial.losses[-1])
            return
        self._study.tell(asked, state=TrialState.FAIL)
        if trial.status != "failed":
            point = {"params": trial.params, "distributions": self._distributions}
            self._study.add_trial(create_trial(value=trial.losses[-1], **point))


class AskedOptuna(Optuna):
    """Optuna under a question. It runs every fold, and cannot prune with several objectives."""

    def __init__(self, name: str, task: Task, seed: int, workers: int, options: dict) -> None:
        from optuna.pruners import SuccessiveHalvingPruner

        self._prunes = "constraints" in options and not name.endswith("-unpruned")
        study = {
            "directions": ["minimize"] * len(options.get("direction", ["min"])),
            "pruner": SuccessiveHalvingPruner(ASHA.grace, int(ASHA.factor)),
        }
        limits = {"constraints_func": lambda trial: trial.user_attrs["excesses"]}
        super().__init__(
            name, task, seed, workers, study, **limits if "constraints" in options else {}
        )

    def demand(self, view: View) -> int:
        return view.slots

    def next(self, view: View) -> Work:
        record = view.record
        for point in list(self._asked):
            if missing := record.study.missing_repeats(point):
                return Start(record.trials[point].params, missing[0], point)
            result = record.study.point(point)
            if all(run.finished for run in result.runs):
                self._asked[point].set_user_attr("excesses", result.excesses)
                self._study.tell(self._asked.pop(point), result.losses)
        return Start(_plain(self.suggest(len(record.trials))))

    def judge(self, view: View, report: Reported) -> Decision:
        if not self._prunes or report.last:
            return GoOn()
        asked = self._asked[report.trial]
        asked.report(view.record.objective.value(report), report.step)
        return Stop() if asked.should_prune() else GoOn()


class SyneCqr(Peer):
    """Syne Tune's ASHA-CQR, with its own ASHA on the same rungs."""

    def __init__(self, name: str, task: Task, seed: int, workers: int) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer.baselines import ASHACQR

        super().__init__()
        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        np.random.seed(seed)
        self._trials = []
        self._scheduler = ASHACQR(
            domains(task.space, config_space, integer_end=0),
            metric="loss",
            time_attr="step",
            max_t=task.steps or 1000,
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

    def judge(self, view: View, report: Reported) -> Decision:
        result = {"loss": view.record.objective.value(report), "step": report.step}
        self._trials[report.trial].config = view.record.trials[report.trial].params
        answer = self._scheduler.on_trial_result(self._trials[report.trial], result)
        return Stop() if answer == "STOP" else GoOn()


class SynePromoting(Policy):
    """Syne Tune's MOBSTER or Hyper-Tune, which pause every trial at every rung."""

    def __init__(self, name: str, task: Task, seed: int, workers: int) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer import legacy_baselines

        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        kind = legacy_baselines.MOBSTER if name == "syne-mobster" else legacy_baselines.HyperTune
        self._scheduler = kind(
            domains(task.space, config_space, integer_end=0),
            metric="loss",
            resource_attr="step",
            mode="min",
            type="promotion",
            max_t=task.steps or 100,
            grace_period=ASHA.grace,
            reduction_factor=ASHA.factor,
            brackets=1 if name == "syne-mobster" else 4,
            search_options={"debug_log": False},
            random_seed=seed,
        )
        self._trials, self._running, self._done = [], set(), False

    def demand(self, view: View) -> int:
        return 0 if self._done else view.slots

    def next(self, view: View) -> Work:
        from syne_tune.backend.trial_status import Trial

        trials = view.record.trials
        for number in [number for number in self._running if trials[number].ended_badly]:
            self._running.remove(number)
            self._scheduler.on_trial_error(self._trials[number])
        suggestion = None if self._done else self._scheduler.suggest(len(trials))
        if suggestion and not suggestion.spawn_new_trial_id:
            number = suggestion.checkpoint_trial_id
            return Continue(number) if number in view.waiting else Wait()
        if suggestion is None or len(trials) == view.record.driver.trials:
            self._done = True
            return Wait()
        self._running.add(len(trials))
        self._trials.append(Trial(len(trials), suggestion.config, datetime.now()))
        self._scheduler.on_trial_add(self._trials[-1])
        return Start(_plain(suggestion.config))

    def judge(self, view: View, report: Reported) -> Decision:
        result = {"loss": view.record.objective.value(report), "step": report.step}
        answer = self._scheduler.on_trial_result(self._trials[report.trial], result)
        return {"CONTINUE": GoOn(), "STOP": Stop(), "PAUSE": Pause(1, Stop())}[answer]


def _plain(params: Params) -> Params:
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in params.items()}


# Under a question.
ASKED_PEERS = [f"optuna-{n}{kind}" for n in ("tpe", "gp", "nsgaii") for kind in ("", "-unpruned")]
PEERS = {
    "stock-hebo": StockHebo,
    "optuna-tpe": Optuna,
    "optuna-gp": Optuna,
    "syne-cqr": SyneCqr,
    "syne-mobster": SynePromoting,
    "syne-hypertune": SynePromoting,
}
