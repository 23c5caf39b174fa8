"""Every use of Lightning's private API, and every patch. tests/training runs each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.trial.session import active_session


def wrap_trainer(pl: ModuleType, init: Callable[..., None], fit: Callable[..., Any]) -> None:
    patching.wrap(pl.Trainer, "__init__", init)
    patching.wrap(pl.Trainer, "fit", fit)


def set_rank(pl: ModuleType, rank: int) -> None:
    """Set the rank that Lightning read at its import, which may have been in a fork server."""
    patching.replace(pl.utilities.rank_zero_only, "rank", rank)


def hook_loops(pl: ModuleType, listener: type) -> None:
    """Call a Trainer's callback of class `listener` at points for which Lightning has no hook.

    Public hooks run before the loops' counters and the plateau schedulers have moved on, so a
    checkpoint saved in one repeats or skips work. Finders empty the list of callbacks while they
    train, so the listener does not hear of their runs.
    """

    def after(method: str) -> Callable[..., None]:
        def wrapper(wrapped: Callable[..., None], loop: Any, args: Any, kwargs: Any) -> None:
            wrapped(*args, **kwargs)
            for callback in loop.trainer.callbacks:
                if isinstance(callback, listener):
                    getattr(callback, method)(loop.trainer)

        return wrapper

    def run(wrapped: Callable[..., None], loop: Any, args: Any, kwargs: Any) -> None:
        heard: list[Any] = [c for c in loop.trainer.callbacks if isinstance(c, listener)]
        if all(callback.before_training(loop.trainer) for callback in heard):
            wrapped(*args, **kwargs)

    fit_loop = patching.require(pl.loops, "_FitLoop")
    epoch_loop = patching.require(pl.loops, "_TrainingEpochLoop")
    patching.wrap(fit_loop, "run", run)
    patching.wrap(fit_loop, "on_advance_end", after("after_epoch"))
    patching.wrap(epoch_loop, "reset", after("before_batches"))
    patching.wrap(epoch_loop, "on_advance_end", after("after_batch"))


def leave_signals_alone(pl: ModuleType) -> None:
    """Keep Lightning from handling SIGTERM: it would delay a stop, then exit with status 0."""

    def register(wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
        if active_session() is None:
            wrapped(*args, **kwargs)

    module = import_module(f"{pl.__name__}.trainer.connectors.signal_connector")
    patching.wrap(
        patching.require(module, "_SignalConnector"), "register_signal_handlers", register
    )


def forbid_launching(strategy: Any) -> None:
    patching.replace(strategy, "_launcher", None)


def ddp_options(strategy: Any) -> dict[str, Any]:
    """The keyword arguments that a strategy will give to DistributedDataParallel."""
    return getattr(strategy, "_ddp_kwargs", {})


def set_ddp_option(strategy: Any, name: str, value: Any) -> None:
    patching.require(strategy, "_ddp_kwargs")[name] = value


def belongs_to_tuner(callback: Any) -> bool:
    return getattr(callback, "_early_exit", False) is True


def stop_fit_after(finder: Any) -> None:
    patching.replace(finder, "_early_exit", True)


def dump_checkpoint(trainer: Any) -> dict[str, Any]:
    """Return what `save_checkpoint` would write, on any rank."""
    return trainer._checkpoint_connector.dump_checkpoint(False)


def load_training_data(trainer: Any) -> None:
    trainer.fit_loop.setup_data()


def batches_done(trainer: Any) -> tuple[int, int]:
    """Count the batches done in the current epoch, and in all epochs."""
    progress = trainer.fit_loop.epoch_loop.batch_progress
    return progress.current.ready, progress.total.ready


def set_batches_done(trainer: Any, count: int) -> None:
    current = trainer.fit_loop.epoch_loop.batch_progress.current
    for counter in ("ready", "started", "processed", "completed"):
        patching.replace(current, counter, count)


def epoch_is_over(trainer: Any) -> bool:
    return trainer.fit_loop.epoch_loop.done


def stops_early(trainer: Any) -> bool:
    return trainer.should_stop and trainer.fit_loop._can_stop_early


def forget_restart(trainer: Any, *, mid_epoch: bool) -> None:
    """Turn off Lightning's repairs on restart, which harm a checkpoint made between two batches.

    With `max_steps` set it would run an empty epoch; in mid-epoch it would leave out a step of a
    plateau scheduler.
    """
    loop = trainer.fit_loop
    patching.replace(loop, "_restarting", False)
    patching.replace(loop.epoch_loop, "restarting", False)
    if not mid_epoch:
        patching.replace(loop, "_resuming_from_checkpoint", False)  # the new epoch shuffles afresh


@dataclass(frozen=True)
class Logged:
    """How a value given to `self.log` is put together."""

    reduction: str = "mean"  # mean, sum, min or max
    weight: float = 1
    synced: bool = False
    per_epoch: bool = True


def logged(trainer: Any, *, validation: bool) -> dict[str, Logged]:
    """Describe each name in `callback_metrics`. Weights last until `on_validation_end` returns."""
    loop = trainer.fit_loop.epoch_loop
    return dict(_logged((loop.val_loop if validation else loop)._results))


def _logged(results: Any) -> Iterator[tuple[str, Logged]]:
    for result in results.values():
        meta = result.meta
        synced = not result.is_tensor or meta.sync.should or meta.sync.rank_zero_only
        weight = float(getattr(result, "cumulated_batch_size", 1)) or 1
        how = Logged(meta.reduce_fx.__name__, weight, synced, meta.on_epoch)
        for name in results._forked_name(result, on_step=False):
            yield name, how
