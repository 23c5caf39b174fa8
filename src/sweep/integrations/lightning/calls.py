"""Runs a task's calls of a Trainer's methods inside a trial."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sweep.integrations.lightning import arguments, devices, loggers, private
from sweep.integrations.lightning.private import hooks
from sweep.integrations.store import Store
from sweep.trial.failure import StartOver
from sweep.trial.messages import OWN
from sweep.trial.session import Session

if TYPE_CHECKING:
    from sweep.integrations.lightning.history import History

Method = Callable[..., Any]


class Calls:
    """What one task has done with its Trainers. Each method takes Lightning's as `wrapped`."""

    def __init__(self, staging: Path | None) -> None:
        self._store = Store(staging)
        self._trainers = 0
        self._depth = 0  # the calls that are running
        self._asked_for_several = False
        self._final: set[str] = set()
        self._fitted: tuple[type, int] | None = None  # the newest fit's model class, and its fold
        self._scored: tuple[type, int] | None = None  # the first that was evaluated

    @cached_property
    def _history(self) -> "History":
        from sweep.integrations.lightning.history import History  # it imports torch

        return History()

    def init(
        self,
        pl: ModuleType,
        session: Session,
        wrapped: Method,
        trainer: Any,
        args: Any,
        kwargs: Any,
    ) -> None:
        several = bool(devices.asks_for_several(kwargs))
        # Such a Trainer may be made on one rank only, as Lightning advises for testing.
        helper = self._depth > 0 or (self._asked_for_several and kwargs.get("devices") == 1)
        apart = helper and not several and session.trial.world_size > 1
        self._asked_for_several |= several
        wrapped(*args, **arguments.for_trial(pl, session, kwargs, apart=apart))
        if self._depth or apart:
            trainer.sweep_number = None
            return arguments.finish(pl, trainer, kwargs, f"version_{self._trainers}_inner")
        trainer.sweep_number, self._trainers = self._trainers, self._trainers + 1
        arguments.finish(pl, trainer, kwargs, trainer.sweep_number)
        loggers.reopen(trainer, self._store.loggers_of(session.trial, trainer.sweep_number))

    def fit(
        self,
        pl: ModuleType,
        session: Session,
        wrapped: Method,
        trainer: Any,
        args: Any,
        kwargs: Any,
    ) -> Any:
        if _is_tuning(trainer):
            return self.predict(pl, session, wrapped, trainer, args, kwargs)
        stand_in = arguments.checkpoint_stand_in(trainer)
        if self._depth or trainer.world_size != session.trial.world_size:
            if stand_in:
                stand_in.save_top_k = 1  # we keep no checkpoint of this fit
            return self.predict(pl, session, wrapped, trainer, args, kwargs)
        from sweep.integrations.lightning import reporter

        session.claim(OWN)
        session.flush()  # an earlier fit may have ended in an error
        for name in self._final:
            session.final.pop(name, None)
            session.final_steps.pop(name, None)
        call = inspect.signature(wrapped).bind(*args, **kwargs)
        saved = self._store.next_fit(session.trial)
        number = getattr(trainer, "sweep_number", None)
        listener = _callback(pl, reporter.Reporter)(session, saved, self._history, number)
        if saved.progress:
            with self._running(trainer):
                _run_finders_apart(pl, trainer, lambda: wrapped(*args, **kwargs))
            call.arguments["ckpt_path"] = str(saved.checkpoint)
            if "weights_only" in call.signature.parameters:
                call.arguments["weights_only"] = False  # this trial wrote the file
        arguments.allow_saving_config_again(trainer, session.trial)
        session.fit = saved.number
        try:
            with (
                self._running(trainer, listener),
                hooks.listening(trainer, listener),
                listener.cleanup,
            ):
                result = wrapped(*call.args, **call.kwargs)
        except Exception as error:
            if devices.chose_unused_parameters(trainer.strategy):
                error.sweep_explicit = True  # type: ignore[attr-defined]
            if listener.restoring:
                raise StartOver(f"resuming raised {error!r}") from error
            raise
        finally:
            session.fit = session.progress = None
            session.stage = False
            session.meter.stop()
        session.flush()
        listener.after_fit(trainer)
        self._fitted = type(trainer.lightning_module), self._history.folds
        if stand_in := arguments.checkpoint_stand_in(trainer):
            stand_in.best_model_path = str(listener.final_checkpoint(trainer) or "")
        if saved.progress and (
            lost := loggers.lost_best_checkpoint(trainer, saved.progress.folder, session.trial.dir)
        ):
            raise StartOver(f"its best checkpoint {lost} is gone")
        return result

    def evaluate(
        self,
        pl: ModuleType,
        session: Session,
        wrapped: Method,
        trainer: Any,
        args: Any,
        kwargs: Any,
    ) -> Any:
        if self._depth or _is_tuning(trainer):
            return self.predict(pl, session, wrapped, trainer, args, kwargs)
        from sweep.integrations.lightning.evaluation import Results

        results = _callback(pl, Results)()
        with self._running(trainer, results):
            returned = wrapped(*args, **kwargs)
        session.directions.update(results.directions)
        session.final.update(results.values)
        self._final.update(results.values)
        step = self._history.step_of(results.weights, session.steps_done)
        if trainer.ckpt_path and devices.is_sharded(trainer.strategy):
            step = 0  # a rank cannot read such weights
        for name in results.values:
            session.final_steps.pop(name, None)
            if step is not None:
                session.final_steps[name] = step
        if session.metric and session.metric in results.values and self._fitted:
            self._scored = self._scored or self._fitted
            if self._scored[0] is self._fitted[0] and self._scored[1] != self._fitted[1]:
                del session.final[session.metric]  # the last fold's is not the task's
                session.final_steps.pop(session.metric, None)
                session.unscored = (
                    f"The task gives {session.metric} for each of several models: return the one "
                    "number to score it by, such as their mean."
                )
        return returned

    def predict(
        self,
        pl: ModuleType,
        session: Session,
        wrapped: Method,
        trainer: Any,
        args: Any,
        kwargs: Any,
    ) -> Any:
        """Run a call that tells the sweep nothing."""
        with self._running(trainer):
            return wrapped(*args, **kwargs)

    @contextmanager
    def _running(self, trainer: Any, *ours: Any) -> Iterator[None]:
        self._depth += 1
        if ours:
            trainer.callbacks = [*ours, *trainer.callbacks]
        try:
            yield
        finally:
            self._depth -= 1
            if ours:
                trainer.callbacks = [c for c in trainer.callbacks if c is not ours[0]]


@cache
def _callback(pl: ModuleType, kind: type) -> type:
    return type(f"Sweep{kind.__name__}", (kind, pl.Callback), {"__module__": __name__})


def _is_tuning(trainer: Any) -> bool:
    return any(private.belongs_to_tuner(callback) for callback in trainer.callbacks)


def _run_finders_apart(pl: ModuleType, trainer: Any, fit: Callable[[], Any]) -> None:
    """Run each finder callback in a fit of its own, since it discards the loaded checkpoint."""
    kinds = (pl.callbacks.BatchSizeFinder, pl.callbacks.LearningRateFinder)
    finders = [c for c in trainer.callbacks if type(c) in kinds]
    others = [c for c in trainer.callbacks if type(c) not in kinds]
    for finder in finders:
        private.stop_fit_after(finder)
        trainer.callbacks = [finder, *others]
        fit()
    trainer.callbacks = others
