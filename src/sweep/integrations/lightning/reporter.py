"""Turns one call of `Trainer.fit` into reports."""

import math
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sweep.integrations.lightning import (
    evaluation,
    loggers,
    metrics,
    private,
    randomness,
    schedule,
)
from sweep.integrations.lightning.devices import is_sharded
from sweep.integrations.lightning.history import FitHistory, History, digests
from sweep.integrations.lightning.private import hooks
from sweep.integrations.lightning.resume import FitState
from sweep.integrations.lightning.saver import Saver
from sweep.integrations.store import FitFiles, Progress
from sweep.study.curve import without_luck
from sweep.trial.process_group import gather
from sweep.trial.session import Offer, Session, TrialStopped, Write

MOST_BATCHES = 4000  # whose values are held for one report


class Reporter:
    """A Lightning callback, once mixed with either package's base class.

    A validation is reported when its batch is wholly done, or its epoch if that ends with it. By
    then the task's own hooks, callbacks and schedulers have all run.
    """

    def __init__(
        self, session: Session, files: FitFiles, history: History, trainer_number: int | None
    ) -> None:
        self._session, self._trial, self._files = session, session.trial, files
        self._history, self._trainer_number = history, trainer_number
        self._weights: FitHistory | None = None
        self._steps = session.steps_done
        self._resumed = resumed = files.progress
        self._origin = resumed.origin if resumed else (0, 0)
        self._last_epoch_size = resumed.last_epoch_size if resumed else None
        self._scored = bool(resumed and session.awaited in resumed.metrics)
        self._resumes_mid_epoch = False
        self._just_validated = self._due = False
        self._sanity_steps = 0
        self._validation: dict[str, float] = {}
        self._per_batch = None if session.smooths else False  # None until the metric is logged
        self._batches: deque[Any] = deque(maxlen=MOST_BATCHES)  # tensors, so that no GPU waits
        self._sanity_check = ExitStack()
        self.cleanup = ExitStack()  # to close when `fit` has returned
        self.restoring = False  # whether an error may come from the resume, and not from the task
        self.saver = Saver(session, files)

    def after_loading(self, trainer: Any) -> None:
        if self._resumed and trainer.state.fn == "fit":
            self.saver.restore_rest(private.loaded_checkpoint(trainer))

    def after_setup(self, trainer: Any) -> None:
        if trainer.state.fn == "fit":  # and not a `test` that one of its hooks calls
            self._state = FitState(self._session, self._files, trainer)
            if self._resumed:
                self.restoring = True
                self.saver.share_resumed(trainer)
                self._begin_history(trainer)
            self._session.directions.update(metrics.directions(trainer, {}))
            self._session.meter.watch(
                lambda: trainer.lightning_module, is_sharded(trainer.strategy)
            )

    def _begin_history(self, trainer: Any) -> None:
        if self._resumed and self._resumed.weights:
            self._weights = self._history.resume(self._resumed.weights)
        else:
            self._weights = self._history.begin(digests(trainer.lightning_module))
        self._session.stage = self._weights.stage

    def on_sanity_check_start(self, trainer: Any, module: Any) -> None:
        self._sanity_check.enter_context(self._state.sanity_check())

    def on_sanity_check_end(self, trainer: Any, module: Any) -> None:
        self._sanity_check.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if isinstance(exception, TrialStopped):
            for logger in trainer.loggers:
                self.cleanup.enter_context(hooks.finishing_as_success(logger))

    def after_fit(self, trainer: Any) -> None:
        if self._weights:
            self._history.end(digests(trainer.lightning_module), trainer.global_step)

    def saving(
        self, trainer: Any, checkpoint: Mapping[str, Any], path: str
    ) -> AbstractContextManager[None]:
        """Note a checkpoint that the task saves inside, since it may load these weights later."""
        if self._weights:
            weights = digests(trainer.lightning_module, checkpoint.get("state_dict"))
            self._weights.add(weights, trainer.global_step)
        return self.saver.watching(trainer, checkpoint, path)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._resumed and self._resumed.swapped_schedulers:
            checkpoint["lr_schedulers"] = []

    def before_optimizers_load(self, trainer: Any) -> None:
        if trainer.state.fn != "fit":
            return
        self._state.watch_optimizers()
        if self._resumed:
            self._state.regroup(self._resumed.parameter_groups)
            if self._files.state.exists():  # it would run on objects that are not restored yet
                self._sanity_steps, trainer.num_sanity_val_steps = trainer.num_sanity_val_steps, 0

    def before_training(self, trainer: Any) -> bool:
        """Begin a resume. False if the fit had already ended."""
        self._state.before_training()
        progress = self._resumed
        if progress is None:
            self._origin = trainer.current_epoch, trainer.global_step
            return True
        self.saver.saved_at = trainer.global_step
        trainer.num_sanity_val_steps = self._sanity_steps or trainer.num_sanity_val_steps
        self._state.load_data(had_sanity_check=bool(self._sanity_steps))
        ended = progress.finished or private.stops_early(trainer)  # its time may be up
        if progress.mid_epoch and not ended:
            self._resumes_mid_epoch = True
            schedule.follow_epoch_size(trainer, progress.epoch_size, progress.validation_interval)
        else:
            private.forget_restart(trainer, mid_epoch=False)
        return not ended

    def after_start(self, trainer: Any) -> None:
        self._state.after_start()
        if not self._resumed:
            self._begin_history(trainer)
        elif not self._resumes_mid_epoch:
            self._state.restore()
        self.saver.prepare(trainer)
        self._session.meter.start(self._resumed.readings if self._resumed else None)

    def before_batches(self, trainer: Any) -> None:
        if self._resumes_mid_epoch:
            self._resumes_mid_epoch = False
            private.forget_restart(trainer, mid_epoch=True)
            with self._session.meter.paused():
                self._state.restore()

    def before_loading(self, loader: Any, *, training: bool) -> None:
        if hasattr(self, "_state"):
            (self._state.batches.start if training else self._state.watch_validation)(loader)

    def fetch(self, fetch: Callable[[], Any]) -> Any:
        return self._state.batches.fetch(fetch) if hasattr(self, "_state") else fetch()

    def _tell_progress(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Keep the session ready for a report that one of the task's hooks makes."""
        self._session.progress = schedule.share_done(trainer, self._origin, self._last_epoch_size)

    on_train_epoch_start = on_train_batch_start = on_train_batch_end = _tell_progress

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._tell_progress(trainer)
        logged = private.logged(private.current_results(trainer))
        self._session.directions.update(metrics.directions(trainer, logged))

    on_validation_epoch_end = on_train_epoch_end

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self.on_validation_epoch_end(trainer, module)
            self._just_validated = self._due = True
            logged = private.logged(private.current_results(trainer))
            own = {k: v for k, v in metrics.scalars(trainer).items() if k in logged}
            self._validation = metrics.reduce(own, logged, self._trial.world_size)

    def after_batch(self, trainer: Any) -> None:
        self.saver.prepare(trainer)
        self._note_batch(trainer)
        if not self._just_validated:
            return
        self._just_validated = False
        if self._trial.world_size > 1:
            metrics.publish(trainer, self._validation)
        if not private.epoch_is_over(trainer) and not self._metric_comes_at_epoch_end(trainer):
            self._report(trainer, mid_epoch=True)

    def _note_batch(self, trainer: Any) -> None:
        metric = self._session.awaited
        if metric and self._per_batch is not False and metric in trainer.callback_metrics:
            self._per_batch = self._per_batch or metrics.is_per_batch(trainer, metric)
            if self._per_batch:
                self._batches.append(torch.as_tensor(trainer.callback_metrics[metric]).clone())

    def after_epoch(self, trainer: Any) -> None:
        self._last_epoch_size = private.batches_done(trainer)[0]
        if self._due or not schedule.validates(trainer):
            self._report(trainer, mid_epoch=False)
        elif schedule.is_finished(trainer) and not self._scored and self._session.awaited:
            self._report_without_validation(trainer)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self.saver.note_dump(checkpoint)

    def final_checkpoint(self, trainer: Any) -> Path | None:
        """Return a file with the state after the fit, which this rank can read during the task."""
        if self.saver.unpicklable:
            return None
        trial = self._trial
        on_one_node = trial.local_world_size == trial.world_size
        if on_one_node and self.saver.saved_at == trainer.global_step:
            return Path(trainer.strategy.broadcast(self._files.checkpoint))
        torch.save(private.dump_checkpoint(trainer), self._files.final)
        return self._files.final

    def _is_silent(self) -> bool:
        task_reports_itself = self._session.steps_done != self._steps
        return self._files.superseded or task_reports_itself

    def _metric_comes_at_epoch_end(self, trainer: Any) -> bool:
        metric = self._session.awaited
        if metric is None or metric in self._validation or math.isinf(trainer.num_training_batches):
            return False
        how = private.logged(private.training_results(trainer)).get(metric)
        return all(gather(how is None or how.per_epoch, self._trial.world_size))

    def _report_without_validation(self, trainer: Any) -> None:
        """Score a fit that ends before any validation has given the metric."""
        if self._is_silent():
            return
        has_metric = self._session.awaited in metrics.scalars(trainer)
        if not any(gather(has_metric, self._trial.world_size)):
            try:
                evaluation.validate_aside(trainer, self._trial.device)
            except Exception as error:  # alone, the task would not have met it
                traceback.print_exc()
                self._session.unscored = (
                    f"The fit ended at step {trainer.global_step} between validations, and one "
                    f"more raised {error!r}: set val_check_interval so that one falls on its end."
                )
                return
        self._report(trainer, mid_epoch=False)

    def _report(self, trainer: Any, *, mid_epoch: bool) -> None:
        self._due = self.restoring = False
        if self._is_silent():
            return
        session, ranks = self._session, self._trial.world_size
        logged = private.logged(private.training_results(trainer))
        session.directions.update(metrics.directions(trainer, logged))
        rest = {k: v for k, v in metrics.scalars(trainer).items() if k not in self._validation}
        if self._batches and session.awaited in rest:
            rest[session.awaited] = without_luck([float(each) for each in self._batches])
        self._batches.clear()
        values = metrics.reduce(rest, logged, ranks) | self._validation
        self._scored = self._scored or session.awaited in (*values, *session.meter.names)
        if not self._scored:
            session.unscored = metrics.why_missing(trainer, session.awaited) or session.unscored
        finished = not mid_epoch and schedule.is_finished(trainer)
        last = finished or (
            schedule.validates(trainer)
            and not schedule.validates_again(trainer, mid_epoch=mid_epoch)
        )
        share = schedule.share_done(trainer, self._origin, self._last_epoch_size)
        session.progress = None
        obstacle = next(filter(None, gather(self._state.obstacle(), ranks)), None)
        if not (obstacle or finished) and self._state.between_reloads():
            obstacle = "its loaders were made in an earlier epoch"
        session.unfaithful = obstacle or session.unfaithful
        history, weights = self._weights, digests(trainer.lightning_module)
        assert history
        history.add_report(weights, trainer.global_step, session.steps_done + 1)

        def take() -> Write | None:
            with randomness.kept(self._trial.device):
                progress = Progress(
                    fit=self._files.number,
                    mid_epoch=mid_epoch,
                    finished=finished,
                    epoch_size=trainer.num_training_batches,
                    validation_interval=trainer.val_check_batch,
                    metrics=values,
                    random_states=gather(randomness.capture(self._trial.device), ranks),
                    origin=self._origin,
                    last_epoch_size=self._last_epoch_size,
                    obstacle=obstacle,
                    parameter_groups=self._state.parameter_groups(),
                    swapped_schedulers=self._state.swapped_schedulers(),
                    trainer=self._trainer_number,
                    loggers=[] if self._trial.rank else loggers.describe(trainer),
                    folder=str(self._trial.dir),
                    readings=session.meter.state(),
                    weights={name: copy(value) for name, value in vars(history).items()},
                )
                return self.saver.take(trainer, self._state, progress)

        size = max(gather(self._state.size(), ranks))
        session.meter.share_peak(partial(gather, world_size=ranks))
        session.report(values, Offer(take, size), last, share)
        self._steps = session.steps_done
