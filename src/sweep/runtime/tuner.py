"""Presents the engine to Tune as a Searcher and a TrialScheduler, and runs the Tuner."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from sweep.engine.sweep import Sweep
from sweep.placement.model import Slot
from sweep.runtime import private_tune
from sweep.runtime.slots import Slots
from sweep.runtime.supervisor import Supervisor
from sweep.runtime.tickets import make_ticket, owns_nodes
from sweep.runtime.torch_trainer import outcome_of_ray_error
from sweep.trial import messages as m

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
_LOOK_EVERY = 2.0
_UNRESPONSIVE = 600.0  # a supervisor answers every second, unless it is uploading


class _Over(Exception):
    """Leaves Tune's loop by the short way, without its snapshot and analysis of every trial."""


@dataclass
class _Held:
    """A ticket that Tune has."""

    slot: Slot | None
    placed: bool = False
    trial: int | None = None
    heard: float = field(default_factory=time.monotonic)


class _Dispatcher:
    def __init__(self, sweep: Sweep, slots: Slots, on_turn: Callable[[], None]) -> None:
        self._sweep, self._slots, self._on_turn = sweep, slots, on_turn
        self._held: dict[str, _Held] = {}
        self._just_left: Slot | None = None
        self._looked = time.monotonic()
        self._has_actors = False
        self.error: BaseException | None = None

    def __getstate__(self) -> None:
        """Tune pickles its searcher and scheduler, for a kind of resume that we never use."""

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Tune would wrap an error in a callback, or pin it on a trial. The next turn raises it."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.error = self.error or error

    def issue(self, ticket_id: str) -> dict[str, Any] | None:
        """Tune asks on every turn of its loop, so this is also the sweep's clock."""
        with self.keeping_errors():
            self._on_turn()
            self._sweep.tick()
            if time.monotonic() - self._looked > _LOOK_EVERY:
                self._looked = time.monotonic()
                if self._slots.refresh():
                    self._sweep.see_plan(self._slots.plan)
            self._slots.note_progress(waiting=not (self._held and self._has_actors))
        if self.error or self._sweep.over:
            raise _Over
        if self._surplus() >= 0:
            return None
        plan, slot = self._slots.plan, None
        if owns_nodes(plan) and not (slot := self._slots.choose(self._taken(), self._just_left)):
            return None
        self._held[ticket_id], self._just_left = _Held(slot), None
        resources = self._sweep.settings.resources
        return {"ticket": make_ticket(plan, slot, resources, self._sweep.libraries)}

    def hear(self, trial: Any, news: list[m.News]) -> bool:
        """Act on a supervisor's news, and say whether it keeps its ticket."""
        held = self._held[trial.trial_id]
        held.placed, held.heard = True, time.monotonic()
        tell = private_tune.actor_of(trial).tell.remote
        if held.trial is None:
            if self._surplus() > self._unplaced() or not self._is_real(held.slot):
                return False
            if assignment := self._sweep.assign():
                held.trial = assignment.number
                tell(assignment)
            return True
        for message in news:
            if verdict := self._sweep.hear(held.trial, message):
                tell(verdict)
        if m.Released() in news:
            self._just_left = held.slot
            return False
        if self._sweep.must_halt(held.trial):
            tell(m.Halt())
        return True

    def drop(self, ticket_id: str, error: str | None = None) -> None:
        held = self._held.pop(ticket_id, None)
        if held and error is not None:
            self._sweep.lose(held.trial, outcome_of_ray_error(error))

    def review(self, controller: Any) -> None:
        """Withdraw tickets that wait for what is not needed, is gone, or is free elsewhere."""
        now = time.monotonic()
        for trial in list(controller.get_live_trials()):
            held = self._held.get(trial.trial_id)
            if held and not held.placed and self._is_pointless(held, controller, trial):
                self.drop(trial.trial_id)
                private_tune.withdraw(controller, trial)
            elif held and held.placed and now - held.heard > _UNRESPONSIVE:
                held.heard = now
                ray.kill(private_tune.actor_of(trial))
        self._has_actors = private_tune.has_actors(controller)
        if not self._unplaced():
            private_tune.release_idle_actors(controller)

    def _is_pointless(self, held: _Held, controller: Any, trial: Any) -> bool:
        if self._surplus() > 0:
            return True
        if held.slot is None:
            return False
        if not self._slots.exists(held.slot):
            return True
        now = time.monotonic()
        if now - held.heard < 2 * _LOOK_EVERY or private_tune.has_resources(controller, trial):
            return False
        held.heard = now
        other = self._slots.choose(self._taken(), None)
        return other is not None and self._slots.is_free(other)

    def _is_real(self, slot: Slot | None) -> bool:
        """A ticket for a node to come only calls for it; it is asked for again by name."""
        return slot is None or slot in self._slots.plan.slots

    def _surplus(self) -> int:
        return len(self._held) - min(self._slots.capacity, self._sweep.slots_wanted)

    def _unplaced(self) -> int:
        return sum(not held.placed for held in self._held.values())

    def _taken(self) -> list[Slot]:
        return [held.slot for held in self._held.values() if held.slot]


class _Searcher(tune.search.Searcher):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return self._dispatcher.issue(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        with self._dispatcher.keeping_errors():
            if not self._dispatcher.hear(trial, result["news"]):
                self._dispatcher.drop(trial.trial_id)
                return TrialScheduler.STOP
        return TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        with self._dispatcher.keeping_errors():
            error = Path(trial.error_file).read_text() if trial.error_file else ""
            self._dispatcher.drop(trial.trial_id, error)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials without being told; the stock answer scans all past ones."""
        with self._dispatcher.keeping_errors():
            self._dispatcher.review(tune_controller)


def run_tuner(sweep: Sweep, slots: Slots, on_turn: Callable[[], None]) -> None:
    """Returns when the sweep is over and its actors are gone."""
    dispatcher = _Dispatcher(sweep, slots, on_turn)
    with (
        tempfile.TemporaryDirectory(prefix="sweep-tune-", ignore_cleanup_errors=True) as storage,
        patch.dict(os.environ, _TUNE_VARIABLES),
        suppress(_Over),
    ):
        tune.Tuner(
            tune.with_resources(Supervisor, lambda config: config["ticket"].placement_group()),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(dispatcher),
                scheduler=_Scheduler(dispatcher),
                num_samples=-1,
                reuse_actors=True,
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
    if dispatcher.error:
        raise dispatcher.error
