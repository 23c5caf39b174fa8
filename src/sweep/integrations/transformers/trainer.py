"""Turns each call of `Trainer.train` into reports, and later evaluations into final metrics."""

import math
import random
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from inspect import signature
from types import ModuleType
from typing import Any

import numpy
import torch

from sweep import patching
from sweep.integrations.store import FitFiles, Progress, Store
from sweep.integrations.transformers.saver import Saver
from sweep.trial.messages import DirectionHint
from sweep.trial.process_group import gather
from sweep.trial.session import Offer, Session, active_session

Method = Callable[..., Any]
SOURCE = "transformers"


def apply(module: ModuleType) -> None:
    patching.wrap(module.Trainer, "train", _train)
    for name in ("on_evaluate", "on_predict"):
        patching.wrap(module.CallbackHandler, name, _note_final)


class _Calls:
    """What one task has done with its Trainers."""

    def __init__(self, session: Session) -> None:
        self.store, self.final = Store(session.scratch, SOURCE), set[str]()


def _train(wrapped: Method, trainer: Any, args: Any, kwargs: Any) -> Any:
    session, call = active_session(), signature(wrapped).bind(*args, **kwargs)
    if not session or session.fit is not None or call.arguments.get("trial") is not None:
        return wrapped(*args, **kwargs)
    _note_evidence(session, trainer.args)
    if trainer.args.world_size != session.trial.world_size or not session.claim(SOURCE):
        return wrapped(*args, **kwargs)
    session.flush()
    calls = session.part(_Calls)
    for name in calls.final:
        session.final.pop(name, None)
    files = calls.store.next_fit(session.trial)
    if files.progress:
        call.arguments["resume_from_checkpoint"] = str(files.folder)
    session.fit = files.number
    try:
        with ExitStack() as stack:
            _Fit(session, trainer, files).listen(stack)
            result = wrapped(*call.args, **call.kwargs)
    finally:
        session.fit = None
        session.meter.stop()
    session.flush()
    return result


def _note_final(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
    """Keep the first value of each name after training: a test set often follows under it."""
    if (session := active_session()) and session.fit is None and session.source in (SOURCE, None):
        metrics = signature(wrapped).bind(*args, **kwargs).arguments["metrics"] or {}
        for name, value in _with_aliases(metrics, session.needed).items():
            session.final.setdefault(name, value)
            session.part(_Calls).final.add(name)
    return wrapped(*args, **kwargs)


def _note_evidence(session: Session, args: Any) -> None:
    if not (name := args.metric_for_best_model):
        return
    name = name if name.startswith("eval_") else f"eval_{name}"
    for spelling in (name, name.replace("_", "/", 1)) if args.greater_is_better else ():
        session.directions.add(DirectionHint(spelling, "max", "The Trainer's greater_is_better"))
    if session.awaited and session.awaited.replace("/", "_", 1) != name:
        session.advice = (
            f"The Trainer's metric_for_best_model is {name}. To sweep by it:  "
            f"sweep.metric={name} sweep.direction={'max' if args.greater_is_better else 'min'}"
        )


def _with_aliases(values: Mapping[str, Any], needed: Iterable[str]) -> dict[str, Any]:
    """Add the sweep's metrics that are spelt as the Trainer's trackers do: `eval/loss`."""
    own = {name: name.replace("eval/", "eval_", 1) for name in needed}
    return {**values, **{name: values[own[name]] for name in own if own[name] in values}}


class _Fit:
    """Reports an evaluation once the Trainer has also stepped its scheduler, and saved."""

    def __init__(self, session: Session, trainer: Any, files: FitFiles) -> None:
        self._session, self._trainer, self._files = session, trainer, files
        self._saver = Saver(session, trainer, files)
        self._evaluated: dict[str, Any] = {}
        self._begun = self._epoch_ended = self._has_reported = False
        self._logs = self._fetches = 0
        sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        session.meter.watch(lambda: trainer.model, sharded)

    def listen(self, stack: ExitStack) -> None:
        trainer, handler = self._trainer, self._trainer.callback_handler
        hooks = [
            (trainer, "evaluate", self._evaluate),
            (trainer, "_maybe_log_save_evaluate", self._after_step),
            (handler, "on_epoch_begin", self._begin),
            (handler, "on_train_end", self._begin),
            (handler, "on_epoch_end", self._end_epoch),
            (handler, "on_save", self._saved),
        ]
        optional = {"get_batch_samples": self._fetch, "set_initial_training_values": self._plan}
        hooks += [(trainer, n, hook) for n, hook in optional.items() if hasattr(trainer, n)]
        for owner, name, hook in hooks:
            stack.enter_context(patching.wrapped(owner, name, hook))

    def _plan(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        """Plan no epoch for a fit that had ended. The Trainer would take one more step."""
        epochs, *rest = wrapped(*args, **kwargs)
        ended = self._files.progress and self._files.progress.finished
        return (0 if ended else epochs, *rest)

    def _begin(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        if not self._begun:  # after `eval_on_start`, which is no step
            self._begun, self._evaluated = True, {}
            self._logs = len(self._trainer.state.log_history)
            self._saver.begin()
            resumed = self._files.progress
            self._session.meter.start(resumed.readings if resumed else None)
        return wrapped(*args, **kwargs)

    def _fetch(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        self._fetches += 1
        before = _random_state() if self._fetches == 2 else None  # an epoch's first may shuffle
        batches = wrapped(*args, **kwargs)
        if before and before != _random_state() and self._trainer.state.epoch % 1:
            self._saver.random_data = True
        return batches

    def _evaluate(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        metrics = wrapped(*args, **kwargs)
        self._evaluated |= metrics if isinstance(metrics, Mapping) else {}
        return metrics

    def _end_epoch(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        self._epoch_ended = True
        return wrapped(*args, **kwargs)

    def _saved(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        self._saver.saved_step = self._trainer.state.global_step
        return wrapped(*args, **kwargs)

    def _after_step(self, wrapped: Method, *args: Any, **kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        trainer, state = self._trainer, self._trainer.state
        finished = trainer.control.should_training_stop or state.global_step >= state.max_steps
        unscored = finished and not (self._has_reported or self._files.progress)
        by_epoch = self._epoch_ended and (trainer.args.eval_strategy == "no" or unscored)
        evaluated, self._evaluated, self._epoch_ended = self._evaluated, {}, False
        if (evaluated or by_epoch) and not self._files.superseded:
            self._report(evaluated, bool(finished))

    def _report(self, evaluated: Mapping[str, Any], finished: bool) -> None:
        session, state = self._session, self._trainer.state
        logs, self._logs = state.log_history[self._logs :], len(state.log_history)
        values = {k: v for log in logs for k, v in log.items() if k != "step"}
        values = _with_aliases(values | {"epoch": state.epoch, **evaluated}, session.needed)
        if not evaluated and not session.advice:
            session.advice = "The Trainer made no evaluation. Give it an eval_strategy."
        self._has_reported = True
        mid_epoch = not math.isclose(state.epoch, round(state.epoch))
        progress = Progress(self._files.number, mid_epoch, finished, source=SOURCE)
        offer = Offer(lambda: self._saver.take(progress), self._saver.size())
        share = min(state.global_step / state.max_steps, 1.0)
        session.meter.share_peak(partial(gather, world_size=session.trial.world_size))
        session.report(values, offer, finished, share, source=SOURCE)


def _random_state() -> tuple[Any, ...]:
    _, keys, position, *_ = numpy.random.get_state()
    return random.getstate(), bytes(keys), position, bytes(torch.get_rng_state().numpy())  # type: ignore[arg-type]
