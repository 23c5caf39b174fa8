"""Presents the dispatcher to Tune as a Searcher and a TrialScheduler, and runs the Tuner."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from sweep.engine.dispatch import Dispatcher
from sweep.execute import private_tune
from sweep.execute.placement_group import placement_group
from sweep.execute.supervisor import Supervisor
from sweep.execute.torch_trainer import outcome_of_ray_error

_TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output ignores verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the journal is the record
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


class _Over(Exception):
    """Leaves Tune's loop by the short way, without its snapshot and analysis of every trial."""


class _Link:
    """Holds what the two adapters share: the dispatcher, and the first error that it raised."""

    def __init__(self, dispatcher: Dispatcher, on_turn: Callable[[], None]) -> None:
        self.dispatcher, self.on_turn = dispatcher, on_turn
        self.error: BaseException | None = None

    def __getstate__(self) -> None:
        """Pickle nothing. Tune saves its adapters for a kind of resume that we never use."""

    @contextmanager
    def keeping_errors(self) -> Iterator[Dispatcher]:
        """Keep an error for the next turn. Tune would wrap it, or pin it on a trial."""
        try:
            yield self.dispatcher
        except (Exception, KeyboardInterrupt) as error:
            self.error = self.error or error


class _Searcher(tune.search.Searcher):
    """Turns each slot request into a Tune trial."""

    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        # Tune asks on every turn of its loop, so this is also the sweep's clock.
        with self._link.keeping_errors() as dispatcher:
            self._link.on_turn()
            dispatcher.tick()
        if self._link.error or dispatcher.over:
            raise _Over
        request = dispatcher.request(trial_id)
        return {"request": request} if request else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    """Turns Tune's results into news for the dispatcher, and its orders into actor calls."""

    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        with self._link.keeping_errors() as dispatcher:
            orders = dispatcher.hear(trial.trial_id, result["news"])
            if orders is None:
                return TrialScheduler.STOP
            for order in orders:
                private_tune.actor_of(trial).tell.remote(order)
        return TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        with self._link.keeping_errors() as dispatcher:
            dispatcher.lose(trial.trial_id, outcome_of_ray_error(private_tune.error_text(trial)))

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """End the trials that the dispatcher gives up. Tune starts pending ones by itself."""
        with self._link.keeping_errors() as dispatcher:
            trials = private_tune.live_trials(tune_controller)
            granted = {n: private_tune.has_resources(tune_controller, t) for n, t in trials.items()}
            for name in dispatcher.withdraw(granted):
                private_tune.withdraw(tune_controller, trials[name])
            for name in dispatcher.unresponsive():
                ray.kill(private_tune.actor_of(trials[name]))
            if not dispatcher.wants_idle_slots:
                private_tune.release_idle_actors(tune_controller)


def run_tuner(dispatcher: Dispatcher, on_turn: Callable[[], None]) -> None:
    """Run a Tuner until the sweep is over and its actors are gone."""
    link = _Link(dispatcher, on_turn)
    with (
        tempfile.TemporaryDirectory(prefix="sweep-tune-", ignore_cleanup_errors=True) as storage,
        patch.dict(os.environ, _TUNE_VARIABLES),
        private_tune.surviving_any_death(),
        private_tune.plain_actors() if dispatcher.embedded else nullcontext(),
        private_tune.uncounted_callbacks(),
        suppress(_Over),
    ):
        tune.Tuner(
            tune.with_resources(Supervisor, lambda config: placement_group(config["request"])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(link),
                scheduler=_Scheduler(link),
                num_samples=-1,
                reuse_actors=not dispatcher.keeps_slots,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=storage,
                verbose=0,
                callbacks=[private_tune.NoProgress()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if link.error:
        raise link.error
