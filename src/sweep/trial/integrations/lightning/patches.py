"""Wraps `Trainer.__init__` and `Trainer.fit`. Without a session the wrappers do nothing."""

import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from sweep.trial.integrations.lightning import arguments, devices, private
from sweep.trial.integrations.lightning.reporter import Reporter
from sweep.trial.integrations.lightning.store import Store
from sweep.trial.session import active_session

_patched: set[str] = set()
_store = Store(None)
_trainers = itertools.count()


def start_task(scratch: Path | None) -> None:
    global _store, _trainers
    _store, _trainers = Store(scratch), itertools.count()


def apply(pl: ModuleType) -> None:
    if session := active_session():
        private.set_rank(pl, session.trial.rank)
    if pl.__name__ in _patched:
        return
    _patched.add(pl.__name__)
    reporter_class = type("SweepReporter", (Reporter, pl.Callback), {})

    def init(wrapped: Callable[..., None], trainer: Any, args: Any, kwargs: Any) -> None:
        session = active_session()
        if session is None:
            return wrapped(*args, **kwargs)
        wrapped(*args, **arguments.for_trial(pl, session, kwargs))
        arguments.finish(pl, trainer, kwargs, next(_trainers))

    def fit(wrapped: Callable[..., Any], trainer: Any, args: Any, kwargs: Any) -> Any:
        session = active_session()
        if session is None or any(private.belongs_to_tuner(c) for c in trainer.callbacks):
            return wrapped(*args, **kwargs)
        call = inspect.signature(wrapped).bind(*args, **kwargs)
        saved = _store.next_fit(session.trial)
        reporter = reporter_class(session, saved)
        if saved.resume_from:
            _run_finders_apart(pl, trainer, lambda: wrapped(*args, **kwargs))
            call.arguments["ckpt_path"] = str(saved.resume_from)
            if "weights_only" in call.signature.parameters:
                call.arguments["weights_only"] = False  # this trial wrote the file
        trainer.callbacks = [reporter, *trainer.callbacks]
        try:
            result = wrapped(*call.args, **call.kwargs)
        except RuntimeError as error:
            if devices.chose_unused_parameters(trainer.strategy):
                error.sweep_explicit = True  # type: ignore[attr-defined]
            raise
        finally:
            trainer.callbacks = [c for c in trainer.callbacks if c is not reporter]
        if stand_in := arguments.checkpoint_stand_in(trainer):
            stand_in.best_model_path = str(reporter.final_checkpoint(trainer) or "")
        return result

    private.wrap_trainer(pl, init, fit)
    private.hook_loops(pl, Reporter)
    private.leave_signals_alone(pl)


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
