"""Turns one call of `Trainer.fit` into reports."""

import math
import pickle
import warnings
from pathlib import Path
from typing import Any

from sweep.trial.integrations.lightning import metrics, private, randomness, schedule
from sweep.trial.integrations.lightning.store import FitFiles, Progress
from sweep.trial.session import Session


class Reporter:
    """A Lightning callback, once mixed with either package's base class.

    A validation is reported when its batch is wholly done, or its epoch if that ends with it. By
    then the task's own hooks, callbacks and schedulers have all run.
    """

    def __init__(self, session: Session, files: FitFiles) -> None:
        self._session, self._trial, self._files = session, session.trial, files
        self._steps = session.steps_done
        self._resumes_mid_epoch = self._unpicklable = False
        self._just_validated = self._due = False
        self._logged: dict[str, private.Logged] = {}
        self._validation: dict[str, float] = {}
        self._saved_at: int | None = None  # the global step of the newest checkpoint

    def before_training(self, trainer: Any) -> bool:
        """Complete a resume. False if the fit had already ended."""
        progress = self._files.progress
        if progress is None:
            return True
        self._saved_at = trainer.global_step
        metrics.publish(trainer, progress.metrics)
        if progress.finished:
            return False
        private.load_training_data(trainer)
        if progress.mid_epoch:
            self._resumes_mid_epoch = True
            schedule.follow_epoch_size(trainer, progress.epoch_size, progress.validation_interval)
        else:
            private.forget_restart(trainer, mid_epoch=False)
        if self._trial.rank < len(progress.random_states):
            randomness.restore(progress.random_states[self._trial.rank], self._trial.device)
        return True

    def before_batches(self, trainer: Any) -> None:
        if self._resumes_mid_epoch:
            self._resumes_mid_epoch = False
            private.forget_restart(trainer, mid_epoch=True)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._just_validated = self._due = True
            self._logged = private.logged(trainer, validation=True)
            own = {k: v for k, v in metrics.scalars(trainer).items() if k in self._logged}
            self._validation = metrics.reduce(own, self._logged, self._trial.world_size)

    def after_batch(self, trainer: Any) -> None:
        if not self._just_validated:
            return
        self._just_validated = False
        if self._trial.world_size > 1:
            metrics.publish(trainer, self._validation)
        if not private.epoch_is_over(trainer) and not self._metric_comes_at_epoch_end(trainer):
            self._report(trainer, mid_epoch=True)

    def after_epoch(self, trainer: Any) -> None:
        if self._due or not schedule.validates(trainer):
            self._report(trainer, mid_epoch=False)

    def final_checkpoint(self, trainer: Any) -> Path | None:
        """Return a file with the state after the fit, which this rank can read during the task."""
        if self._unpicklable:
            return None
        trial = self._trial
        on_one_node = trial.local_world_size == trial.world_size
        if on_one_node and self._saved_at == trainer.global_step:
            return Path(trainer.strategy.broadcast(self._files.checkpoint))
        import torch

        torch.save(private.dump_checkpoint(trainer), self._files.final)
        return self._files.final

    def _metric_comes_at_epoch_end(self, trainer: Any) -> bool:
        metric = self._session.metric
        if metric is None or metric in self._validation or math.isinf(trainer.num_training_batches):
            return False
        how = private.logged(trainer, validation=False).get(metric)
        return all(metrics.gather(how is None or how.per_epoch, self._trial.world_size))

    def _report(self, trainer: Any, *, mid_epoch: bool) -> None:
        self._due = False
        task_reports_itself = self._session.steps_done != self._steps
        if self._files.superseded or task_reports_itself:
            return
        ranks = self._trial.world_size
        rest = {k: v for k, v in metrics.scalars(trainer).items() if k not in self._validation}
        values = metrics.reduce(rest, private.logged(trainer, validation=False), ranks)
        values.update(self._validation)
        finished = not mid_epoch and schedule.is_finished(trainer)
        last = finished or (
            schedule.validates(trainer)
            and not schedule.validates_again(trainer, mid_epoch=mid_epoch)
        )
        progress = Progress(
            fit=self._files.number,
            mid_epoch=mid_epoch,
            finished=finished,
            epoch_size=trainer.num_training_batches,
            validation_interval=trainer.val_check_batch,
            metrics=values,
            random_states=metrics.gather(randomness.capture(self._trial.device), ranks),
        )
        self._steps += 1
        if self._save(trainer) and self._trial.rank == 0:
            with self._files.bundle(progress) as folder:
                self._session.report(values, folder, last)
        else:
            self._session.report(values, None, last)

    def _save(self, trainer: Any) -> bool:
        if self._unpicklable:
            return False
        self._files.clear()
        path = trainer.strategy.broadcast(self._files.checkpoint)
        try:
            trainer.save_checkpoint(path, weights_only=False)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            if "pickle" not in str(error).lower() and "local object" not in str(error):
                raise
            warnings.warn(f"This trial has no checkpoints to resume from: {error}", stacklevel=1)
            trainer.strategy.barrier()  # the other ranks wait in save_checkpoint
            self._unpicklable = True
        self._unpicklable = trainer.strategy.broadcast(self._unpicklable)
        self._saved_at = trainer.global_step
        return not self._unpicklable
