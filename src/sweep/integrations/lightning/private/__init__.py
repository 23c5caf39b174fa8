"""Reads and sets the private state of Lightning's and torch's objects. Patches are in `hooks`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

from sweep import patching

MODULE_TABLES = ("_modules", "_parameters", "_buffers")
# Attributes that describe the process, or the call that is running.
_TRANSIENT = {
    *("_current_fx_name", "_metric_attributes", "_device", "_last_time_checked", "_iterator"),
    *("_initialize_hook", "_load_hook", "_is_full_backward_hook", "_compiled_call_impl"),
    *("_metadata", "_parent", "_flags_cache"),  # of a config's nodes
}
_SETTINGS = (
    *("should_stop", "accumulate_grad_batches", "gradient_clip_val", "check_val_every_n_epoch"),
    *("val_check_interval", "limit_train_batches", "limit_val_batches"),
)


def set_logger_version(logger: Any, version: Any) -> None:
    """Choose the run that a logger will open, unless it has one."""
    if getattr(logger, "_version", "") is None:
        logger._version = version
    elif getattr(logger, "_run_id", "") is None:
        with suppress(Exception):  # MLflow no longer has the run
            if logger._mlflow_client.get_run(version).info.lifecycle_stage == "active":
                logger._run_id = version
    elif getattr(logger, "_id", "") is None and logger._experiment is None:
        logger._id = logger._wandb_init["id"] = version


def has_opened_table(logger: Any) -> bool:
    return logger._experiment is not None


def forbid_launching(strategy: Any) -> None:
    patching.replace(strategy, "_launcher", None)


def ddp_options(strategy: Any) -> dict[str, Any]:
    """The keyword arguments that a strategy will give to DistributedDataParallel."""
    return getattr(strategy, "_ddp_kwargs", {})


def timeout(strategy: Any) -> timedelta | None:
    return getattr(strategy, "_timeout", None)


def set_group_timeout(limit: timedelta) -> None:
    """Limit how long each collective of the default process group may take."""
    from torch.distributed import distributed_c10d

    if distributed_c10d.is_initialized():
        patching.require(distributed_c10d, "_set_pg_timeout")(limit)


def set_ddp_option(strategy: Any, name: str, value: Any) -> None:
    patching.require(strategy, "_ddp_kwargs")[name] = value


def belongs_to_tuner(callback: Any) -> bool:
    return getattr(callback, "_early_exit", False) is True


def stop_fit_after(finder: Any) -> None:
    patching.replace(finder, "_early_exit", True)


def dump_checkpoint(trainer: Any) -> dict[str, Any]:
    """Return what `save_checkpoint` would write, on any rank."""
    return trainer._checkpoint_connector.dump_checkpoint(False)


def saves_plainly(trainer: Any) -> bool:
    """Say whether `save_checkpoint` is no more than `torch.save` of that, on rank 0."""

    def is_stock(owner: Any, base: str) -> bool:
        found = next(kind for kind in type(owner).__mro__ if "save_checkpoint" in vars(kind))
        return found.__name__ == base and "save_checkpoint" not in vars(owner)

    strategy = trainer.strategy
    owners = {"Trainer": trainer, "Strategy": strategy, "TorchCheckpointIO": strategy.checkpoint_io}
    return all(is_stock(owner, base) for base, owner in owners.items())


def loaded_checkpoint(trainer: Any) -> dict[str, Any]:
    return trainer._checkpoint_connector._loaded_checkpoint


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


def epochs(trainer: Any) -> tuple[int, int, bool]:
    """Count the epochs begun and ended, and say whether the newest has reached its last batch."""
    loop = trainer.fit_loop
    counts = loop.epoch_progress.current
    return counts.started, counts.processed, loop.epoch_loop.batch_progress.is_last_batch


def accumulates(trainer: Any) -> bool:
    return trainer.fit_loop._should_accumulate()


def validates_by_clock(trainer: Any) -> bool:
    return getattr(trainer, "_val_check_time_interval", None) is not None


def optimizer_wrappers(trainer: Any) -> list[Any]:
    return trainer.strategy._lightning_optimizers


def settings(trainer: Any) -> dict[str, Any]:
    """Read the Trainer's settings that callbacks are known to change."""
    return {name: getattr(trainer, name) for name in (*_SETTINGS, "max_epochs", "max_steps")}


def change_settings(trainer: Any, values: Mapping[str, Any]) -> None:
    owners = {"max_epochs": trainer.fit_loop, "max_steps": trainer.fit_loop.epoch_loop}
    for name, value in values.items():
        patching.replace(owners.get(name, trainer), name, value)


def last_reloads(trainer: Any) -> tuple[float, float]:
    """Give the epochs at which the training and the validation loaders were made."""
    loop = trainer.fit_loop
    return loop._last_train_dl_reload_epoch, loop.epoch_loop.val_loop._last_val_dl_reload_epoch


def set_last_reloads(trainer: Any, epochs: tuple[float, float]) -> None:
    loop = trainer.fit_loop
    loop._last_train_dl_reload_epoch, loop.epoch_loop.val_loop._last_val_dl_reload_epoch = epochs


def training_loaders(trainer: Any) -> list[Any]:
    return list(trainer.fit_loop._combined_loader.flattened)


def load_validation_data(trainer: Any) -> Any:
    loop = trainer.fit_loop.epoch_loop.val_loop
    with _validating(trainer):
        loop.setup_data()
    return loop._combined_loader


def run_validation(trainer: Any) -> None:
    with _validating(trainer):
        trainer.fit_loop.epoch_loop.val_loop.run()


@contextmanager
def _validating(trainer: Any) -> Iterator[None]:
    stage, trainer.validating = trainer.state.stage, True
    try:
        yield
    finally:
        trainer.state.stage = stage
        trainer._logger_connector._first_loop_iter = None


def restart_loaders(trainer: Any, *, new_workers: bool) -> None:
    if new_workers:
        trainer.fit_loop._combined_loader.reset()
    iter(trainer.fit_loop._data_fetcher)


def drop_batch(trainer: Any) -> None:
    fetcher = trainer.fit_loop._data_fetcher
    next(getattr(fetcher, "iterator_wrapper", fetcher))


def forget_fetches(trainer: Any) -> None:
    """Set the count to zero, since a resumed loop adds the batches that it has done."""
    patching.replace(trainer.fit_loop._data_fetcher, "fetched", 0)


def own_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the attributes that the libraries keep for themselves."""
    return {k: v for k, v in attributes.items() if not _is_transient(k)}


@cache
def _is_transient(name: str) -> bool:
    return name in _TRANSIENT or (name.startswith("_") and "_hooks" in name)


def count_hooks(model: Any) -> int:
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
    owners = (*model.modules(), *model.parameters())
    return sum(len(getattr(owner, kind, None) or ()) for owner in owners for kind in kinds)


def saved_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parameters and the persistent buffers, without calling any hook."""
    yield from model.named_parameters()
    for prefix, module in model.named_modules():
        for name, buffer in module.named_buffers(prefix, recurse=False):
            if name.rpartition(".")[2] not in module._non_persistent_buffers_set:
                yield name, buffer


def tensor_version(array: Any) -> int:
    """Count the writes to a tensor, except those made through `.data`."""
    with suppress(AttributeError, RuntimeError, ValueError):  # numpy's, or in inference mode
        return array._version
    return 0


@dataclass(frozen=True)
class Logged:
    """How a value given to `self.log` is put together."""

    reduction: str = "mean"  # mean, sum, min or max
    weight: float = 1
    synced: bool = False
    per_epoch: bool = True
    metric: Any = None  # the torchmetrics object that was logged


def current_results(trainer: Any) -> Any:
    return trainer._results


def training_results(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop._results


def continue_sums(trainer: Any, sums: Mapping[str, Any]) -> None:
    """Go on with the sums of an epoch's metrics, which its first batch would reset."""
    training_results(trainer).update(sums)
    patching.replace(trainer._logger_connector, "_first_loop_iter", False)


def validation_results(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.val_loop._results


def logged(results: Any) -> dict[str, Logged]:
    """Describe each name in `callback_metrics`. Weights last until `on_validation_end` returns."""
    return dict(_logged(results))


def _logged(results: Any) -> Iterator[tuple[str, Logged]]:
    for result in results.values():
        meta = result.meta
        synced = not result.is_tensor or meta.sync.should or meta.sync.rank_zero_only
        weight = float(getattr(result, "cumulated_batch_size", 1)) or 1
        how = Logged(
            meta.reduce_fx.__name__,
            weight,
            synced,
            meta.on_epoch,
            None if result.is_tensor else result.value,
        )
        for name in results._forked_name(result, on_step=False):
            yield name, how
