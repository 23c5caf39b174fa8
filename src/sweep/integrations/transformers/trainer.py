"""Turns each call of `Trainer.train` into reports, and later evaluations into final metrics."""

import math
import random
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from inspect import signature
from types import ModuleType
from typing import Any

import numpy
import torch
from transformers import TrainerCallback

from sweep import patching
from sweep.config.settings import Direction
from sweep.integrations.store import FitFiles, Progress, Store
from sweep.integrations.transformers.saver import Saver
from sweep.integrations.weights import Weights
from sweep.study.curve import without_luck
from sweep.trial.failure import StartOver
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
        self.store, self.final = Store(session.staging, SOURCE), set[str]()
        # Of the last call of `train`:
        self._trainer: Callable[[], Any] = lambda: None
        self._model: Callable[[], Any] = lambda: None
        self._trained = Weights()  # the tensors that it changed, as it left them
        self._loaded_step: int | None = None  # the report whose weights it loaded at its end

    def note_end(self, trainer: Any, initial: Weights, steps_done: int) -> None:
        self._trainer, self._model = weakref.ref(trainer), weakref.ref(trainer.model)
        self._trained, self._loaded_step = Weights.of(trainer.model) - initial, None
        state = trainer.state
        if trainer.args.load_best_model_at_end and state.best_model_checkpoint:
            best = int(state.best_model_checkpoint.rpartition("-")[2])
            # Each evaluation was a report. Unlike our own count, this history survives a resume.
            evaluated = {e["step"] for e in state.log_history if any(map(_is_evaluation, e))}
            if best != state.global_step:
                later = sum(step > best for step in evaluated)
                self._loaded_step = steps_done - later if best in evaluated else 0

    def continues(self, model: Any, weights: Weights) -> bool:
        """Say whether a model has any of the weights that the last fit trained."""
        return weights.share(self._trained) if self._trained else model is self._model()

    def step_of(self, handler: Any) -> int | None:
        """Give the step of the weights that are evaluated: None for the last, 0 if unknown."""
        trainer = self._trainer()
        model = trainer.model if trainer and trainer.callback_handler is handler else handler.model
        same = Weights.of(model).hold(self._trained) if self._trained else model is self._model()
        return self._loaded_step if same else 0


def _is_evaluation(name: str) -> bool:
    return name.startswith("eval_")


def _train(wrapped: Method, trainer: Any, args: Any, kwargs: Any) -> Any:
    session, call = active_session(), signature(wrapped).bind(*args, **kwargs)
    if not session or session.fit is not None or call.arguments.get("trial") is not None:
        return wrapped(*args, **kwargs)
    _note_direction(session, trainer.args)
    if trainer.args.world_size != session.trial.world_size or not session.claim(SOURCE):
        return wrapped(*args, **kwargs)
    session.flush()
    calls = session.part(_Calls)
    for name in calls.final:
        session.final.pop(name, None)
        session.final_steps.pop(name, None)
    initial = Weights.of(trainer.model)
    session.stage = not trainer.model_init and calls.continues(trainer.model, initial)
    files = calls.store.next_fit(session.trial)
    if files.progress:
        call.arguments["resume_from_checkpoint"] = str(files.folder)
    session.fit = files.number
    fit = _Fit(session, trainer, files)
    try:
        with ExitStack() as stack:
            fit.listen(stack)
            result = wrapped(*call.args, **call.kwargs)
    except Exception as error:
        if files.progress and not fit.begun:
            raise StartOver(f"resuming raised {error!r}") from error
        raise
    finally:
        session.fit, session.stage = None, False
        session.meter.stop()
    calls.note_end(trainer, initial, session.steps_done)
    session.flush()
    return result


def _note_final(wrapped: Method, handler: Any, args: Any, kwargs: Any) -> Any:
    """Keep the first value of each name after training: a test set often follows under it."""
    if (session := active_session()) and session.fit is None and session.source in (SOURCE, None):
        metrics = signature(wrapped).bind(*args, **kwargs).arguments["metrics"] or {}
        calls = session.part(_Calls)
        step = calls.step_of(handler) if session.source else None
        for name, value in _with_aliases(metrics, session.watched).items():
            if name not in session.final and step is not None:
                session.final_steps[name] = step
            session.final.setdefault(name, value)
            calls.final.add(name)
    return wrapped(*args, **kwargs)


def _note_direction(session: Session, args: Any) -> None:
    """Note which way the Trainer ranks. By default, higher is better unless a name ends in loss."""
    if not (name := args.metric_for_best_model):
        return
    name = name if name.startswith("eval_") else f"eval_{name}"
    direction: Direction = "max" if args.greater_is_better else "min"
    for spelling in (name, name.replace("_", "/", 1)):
        session.directions.add(
            DirectionHint(spelling, direction, "The Trainer's greater_is_better")
        )
    if session.awaited and session.awaited.replace("/", "_", 1) != name:
        session.advice = (
            f"The Trainer's metric_for_best_model is {name}. To sweep by it:  "
            f"sweep.metric={name} sweep.direction={direction}"
        )


def _with_aliases(values: Mapping[str, Any], needed: Iterable[str]) -> dict[str, Any]:
    """Add the sweep's metrics that are spelt as the Trainer's trackers do: `eval/loss`."""
    own = {name: name.replace("eval/", "eval_", 1) for name in needed}
    return {**values, **{name: values[own[name]] for name in own if own[name] in values}}


class _Fit(TrainerCallback):
    """Reports an evaluation once the Trainer has also stepped its scheduler, and saved."""

    def __init__(self, session: Session, trainer: Any, files: FitFiles) -> None:
        self._session, self._trainer, self._files = session, trainer, files
        self._saver = Saver(session, trainer, files)
        self._evaluated: dict[str, Any] = {}
        self.begun = self._epoch_ended = self._has_reported = False
        self._logs = self._fetches = 0
        sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        session.meter.watch(lambda: trainer.model, sharded)

    def listen(self, stack: ExitStack) -> None:
        trainer = self._trainer
        # First, so that the task's callbacks have their state back before they are called.
        trainer.callback_handler.callbacks.insert(0, self)
        stack.callback(trainer.remove_callback, self)
        hooks = {"evaluate": self._evaluate, "_maybe_log_save_evaluate": self._after_step}
        optional = {"get_batch_samples": self._fetch, "set_initial_training_values": self._plan}
        hooks |= {name: hook for name, hook in optional.items() if hasattr(trainer, name)}
        for name, hook in hooks.items():
            stack.enter_context(patching.wrapped(trainer, name, hook))

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._begin()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._begin()  # a resumed fit that had ended has no epoch

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self._epoch_ended = True

    def on_save(self, *_: Any, **__: Any) -> None:
        self._saver.saved_step = self._trainer.state.global_step

    def _plan(self, wrapped: Method, *args: Any, **kwargs: Any) -> Any:
        """Plan no epoch for a fit that had ended. The Trainer would take one more step."""
        epochs, *rest = wrapped(*args, **kwargs)
        ended = self._files.progress and self._files.progress.finished
        return (0 if ended else epochs, *rest)

    def _begin(self) -> None:
        if not self.begun:  # after `eval_on_start`, which is no step
            self.begun, self._evaluated = True, {}
            self._logs = len(self._trainer.state.log_history)
            self._saver.begin()
            resumed = self._files.progress
            self._session.meter.start(resumed.readings if resumed else None)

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
        if session.smooths and (losses := [log["loss"] for log in logs if "loss" in log]):
            values["loss"] = without_luck(losses)
        values = _with_aliases(values | {"epoch": state.epoch, **evaluated}, session.watched)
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
