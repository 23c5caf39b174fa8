"""Routes a Trainer's methods to the trial. Without a session the wrappers do nothing."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from sweep.integrations.lightning.calls import Calls
from sweep.integrations.lightning.private import hooks
from sweep.trial.session import active_session

_HANDLERS = {
    "__init__": Calls.init,
    "fit": Calls.fit,
    "validate": Calls.evaluate,
    "test": Calls.evaluate,
    "predict": Calls.predict,
}
_patched: set[str] = set()
_calls = Calls(None)


def start_task(staging: Path | None) -> None:
    global _calls
    _calls = Calls(staging)


def apply(pl: ModuleType) -> None:
    if session := active_session():
        hooks.set_rank(pl, session.trial.rank)
    if pl.__name__ in _patched:
        return
    _patched.add(pl.__name__)

    def routed(handler: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(wrapped: Callable[..., Any], trainer: Any, args: Any, kwargs: Any) -> Any:
            if (session := active_session()) is None:
                return wrapped(*args, **kwargs)
            # A copied or unpickled model has not been through its `__init__`.
            hooks.lock_prepare_data(pl, [*args, *kwargs.values()])
            return handler(_calls, pl, session, wrapped, trainer, args, kwargs)

        return wrapper

    hooks.wrap_trainer(pl, {name: routed(handler) for name, handler in _HANDLERS.items()})
    hooks.hook_loops(pl)
    hooks.leave_signals_alone(pl)
    hooks.lock_prepare_data_of_new_objects(pl)
    hooks.reserve_logger_versions(pl)


def apply_to_tracker(module: ModuleType) -> None:
    if module.__name__ not in _patched:
        _patched.add(module.__name__)
        hooks.end_pruned_runs_well(module)
