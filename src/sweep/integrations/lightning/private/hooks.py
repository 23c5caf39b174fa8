"""Every patch of Lightning and of the trackers that its loggers use."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from inspect import isfunction, signature
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.integrations.lightning import prepare
from sweep.trial.session import TrialStopped, active_session

Method = Callable[..., Any]

TRACKER_RUNS = {"mlflow.tracking.fluent": "ActiveRun", "wandb.sdk.wandb_run": "Run"}
_listening: list[tuple[Any, Any]] = []  # the Trainer whose fit is reported, and its listener


def wrap_trainer(pl: ModuleType, wrappers: Mapping[str, Method]) -> None:
    for name, wrapper in wrappers.items():
        patching.wrap(pl.Trainer, name, wrapper)


def set_rank(pl: ModuleType, rank: int) -> None:
    """Set the rank that Lightning read at its import, which may have been in a fork server."""
    patching.replace(pl.utilities.rank_zero_only, "rank", rank)


@contextmanager
def listening(trainer: Any, listener: Any) -> Iterator[None]:
    _listening.append((trainer, listener))
    try:
        yield
    finally:
        _listening.pop()


def _listeners(trainer: Any) -> list[Any]:
    """Finders empty the list of callbacks while they train, so their runs are ignored."""
    return [each for t, each in _listening if t is trainer and any(c is each for c in t.callbacks)]


def hook_loops(pl: ModuleType) -> None:
    """Call the listener at points for which Lightning has no hook.

    Public hooks run before the loops' counters and the plateau schedulers have moved on, so a
    checkpoint saved in one repeats or skips work.
    """

    def tell(method: str, *, before: bool = False) -> Method:
        def wrapper(wrapped: Method, owner: Any, args: Any, kwargs: Any) -> None:
            trainer = args[0] if owner is None else owner.trainer
            if not before:
                wrapped(*args, **kwargs)
            for listener in _listeners(trainer):
                getattr(listener, method)(trainer)
            if before:
                wrapped(*args, **kwargs)

        return wrapper

    def run(wrapped: Method, loop: Any, args: Any, kwargs: Any) -> None:
        if all(listener.before_training(loop.trainer) for listener in _listeners(loop.trainer)):
            return wrapped(*args, **kwargs)
        loop.on_run_start()  # the fit had ended, but for its last hooks, which may swap weights
        loop.on_run_end()

    def iterate(wrapped: Method, loader: Any, args: Any, kwargs: Any) -> Any:
        for trainer, _ in _listening:
            training = loader is trainer.fit_loop._combined_loader
            if training or loader is trainer.fit_loop.epoch_loop.val_loop._combined_loader:
                for listener in _listeners(trainer):
                    listener.before_loading(loader, training=training)
        return wrapped(*args, **kwargs)

    def fetch(wrapped: Method, loader: Any, args: Any, kwargs: Any) -> Any:
        for trainer, listener in _listening:
            if loader is trainer.fit_loop._combined_loader and _listeners(trainer):
                return listener.fetch(wrapped)
        return wrapped(*args, **kwargs)

    def save(wrapped: Method, strategy: Any, args: Any, kwargs: Any) -> None:
        given = signature(wrapped).bind(*args, **kwargs).arguments
        with ExitStack() as stack:
            for trainer, listener in _listening:
                if trainer.strategy is strategy:
                    path = os.path.abspath(given["filepath"])
                    stack.enter_context(listener.saving(trainer, given["checkpoint"], path))
            wrapped(*args, **kwargs)

    fit_loop = patching.require(pl.loops, "_FitLoop")
    epoch_loop = patching.require(pl.loops, "_TrainingEpochLoop")
    connector = patching.require(pl.trainer.connectors.checkpoint_connector, "_CheckpointConnector")
    patching.wrap(pl.trainer.call, "_call_configure_model", tell("after_setup"))
    patching.wrap(connector, "restore_training_state", tell("before_optimizers_load", before=True))
    patching.wrap(connector, "resume_start", tell("after_loading"))
    patching.wrap(pl.strategies.Strategy, "save_checkpoint", save)
    patching.wrap(fit_loop, "run", run)
    patching.wrap(fit_loop, "on_run_start", tell("after_start"))
    patching.wrap(fit_loop, "on_advance_end", tell("after_epoch"))
    patching.wrap(epoch_loop, "reset", tell("before_batches"))
    patching.wrap(epoch_loop, "on_advance_end", tell("after_batch"))
    patching.wrap(pl.utilities.CombinedLoader, "__iter__", iterate)
    patching.wrap(pl.utilities.CombinedLoader, "__next__", fetch)


def lock_prepare_data(pl: ModuleType, owners: Iterable[Any]) -> None:
    """Decorate the method in the user's classes, so that the task's own calls are covered too."""
    base = pl.core.hooks.DataHooks

    for hooks in filter(lambda each: isinstance(each, base), owners):
        kind = next(k for k in type(hooks).__mro__ if "prepare_data" in vars(k))
        method = vars(kind)["prepare_data"]
        if kind is not base and isfunction(method) and not hasattr(method, "sweep_decorated"):
            patching.replace(kind, "prepare_data", prepare.locked(method))
            vars(kind)["prepare_data"].sweep_decorated = True


def lock_prepare_data_of_new_objects(pl: ModuleType) -> None:
    def init(wrapped: Method, owner: Any, args: Any, kwargs: Any) -> None:
        if active_session():
            lock_prepare_data(pl, [owner])
        wrapped(*args, **kwargs)

    patching.wrap(pl.core.hooks.DataHooks, "__init__", init)


def finishing_as_success(logger: Any) -> AbstractContextManager[None]:
    """Keep Lightning from marking the run of a pruned or paused trial as failed."""
    finalize = logger.finalize
    return patching.replaced(logger, "finalize", lambda _: finalize("success"))


def reserve_logger_versions(pl: ModuleType) -> None:
    """Give no two trials the same version."""

    def next_version(wrapped: Method, logger: Any, args: Any, kwargs: Any) -> int:
        version, session = wrapped(*args, **kwargs), active_session()
        while session and session.trial.rank == 0 and "://" not in str(logger.root_dir):
            root = os.path.expanduser(os.path.expandvars(logger.root_dir))
            with suppress(FileExistsError):
                os.makedirs(os.path.join(root, f"version_{version}"))
                break
            version += 1
        return version

    for kind in (pl.loggers.CSVLogger, pl.loggers.TensorBoardLogger):
        patching.wrap(kind, "_get_next_version", next_version)


def end_pruned_runs_well(module: ModuleType) -> None:
    """Keep `with mlflow.start_run()` and `with wandb.init()` from taking pruning for a failure."""

    def leave(wrapped: Method, run: Any, args: Any, kwargs: Any) -> Any:
        if not (args and args[0] and issubclass(args[0], TrialStopped)):
            return wrapped(*args, **kwargs)
        wrapped(None, None, None)
        return False

    patching.wrap(patching.require(module, TRACKER_RUNS[module.__name__]), "__exit__", leave)


def leave_signals_alone(pl: ModuleType) -> None:
    """Keep Lightning from handling SIGTERM: it would delay a stop, then exit with status 0."""

    def register(wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
        if active_session() is None:
            wrapped(*args, **kwargs)

    module = import_module(f"{pl.__name__}.trainer.connectors.signal_connector")
    patching.wrap(
        patching.require(module, "_SignalConnector"), "register_signal_handlers", register
    )
