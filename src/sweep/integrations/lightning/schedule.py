"""Works out where a fit stands, and whether a validation is still to come."""

import math
from typing import Any

from sweep.integrations.lightning import private
from sweep.integrations.lightning.devices import named


def validates(trainer: Any) -> bool:
    return trainer.enable_validation and sum(trainer.num_val_batches or [1]) > 0


def is_finished(trainer: Any) -> bool:
    """Whether the epoch that has just ended was the last."""
    return (
        private.stops_early(trainer)
        or 0 <= trainer.max_epochs <= trainer.current_epoch
        or 0 <= trainer.max_steps <= trainer.global_step
    )


def share_done(trainer: Any, origin: tuple[int, int], last_epoch_size: int | None) -> float | None:
    """Give the share of the fit that is done, by the limit that is nearest. None without one."""
    first_epoch, first_step = origin
    shares = []
    if trainer.max_steps > first_step:
        shares.append((trainer.global_step - first_step) / (trainer.max_steps - first_step))
    epochs = _epochs_done(trainer, last_epoch_size)
    if epochs is not None and trainer.max_epochs > first_epoch:
        shares.append((epochs - first_epoch) / (trainer.max_epochs - first_epoch))
    for timer in trainer.callbacks:
        if hasattr(timer, "time_remaining") and named(timer, "Timer"):
            spent, left = timer.time_elapsed(), timer.time_remaining()
            if left is not None:
                shares.append(spent / (spent + left) if left > 0 else 1)
    return min(1.0, max(0.0, *shares)) if shares else None


def _epochs_done(trainer: Any, last_epoch_size: int | None) -> float | None:
    """Count the epochs done. None within a stream's first epoch, whose length is unknown."""
    begun, ended, at_last_batch = private.epochs(trainer)
    cut_short = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
    if at_last_batch or (begun == ended and not cut_short):
        return begun
    size = trainer.num_training_batches
    size = last_epoch_size if math.isinf(size) else size
    return begun - 1 + min(1, private.batches_done(trainer)[0] / size) if size else None


def validates_again(trainer: Any, *, mid_epoch: bool) -> bool:
    """Whether the limits on epochs and steps may leave room for another validation."""
    size, interval = trainer.num_training_batches, trainer.val_check_batch
    every, epoch = trainer.check_val_every_n_epoch, trainer.current_epoch
    done, total = private.batches_done(trainer)
    done = done if mid_epoch else 0
    if interval is None or math.isinf(interval):  # by the clock, or at the end of a stream
        next_epoch = epoch + -(epoch + 1) % (every or 1)
        return not 0 <= trainer.max_epochs <= next_epoch
    if every is None:
        distance = interval - total % interval
    elif mid_epoch and done + interval <= size:
        distance = interval
    elif math.isinf(size):
        return not 0 <= trainer.max_epochs <= epoch + -(epoch + 1) % every
    else:
        start = epoch + mid_epoch
        next_epoch = start + -(start + 1) % every
        distance = (next_epoch - epoch) * size - done + interval
    if trainer.max_epochs >= 0 and distance > (trainer.max_epochs - epoch) * size - done:
        return False
    steps_left = trainer.max_steps - trainer.global_step
    return trainer.max_steps < 0 or distance <= steps_left * trainer.accumulate_grad_batches


def follow_epoch_size(trainer: Any, old_size: float, old_interval: float | None) -> None:
    """Keep the same share of the epoch done, where another world size has changed its length."""
    size, interval = trainer.num_training_batches, trainer.val_check_batch
    if size == old_size or math.isinf(size) or math.isinf(old_size):
        return
    done, _ = private.batches_done(trainer)
    if interval and old_interval and isinstance(trainer.val_check_interval, float):
        done = done // old_interval * interval
    else:
        done = done * size // old_size
    private.set_batches_done(trainer, int(min(done, size - 1)))
