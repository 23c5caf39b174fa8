"""Every use of Ray Tune's private API."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.air._internal import usage
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.tune.execution.class_cache import _ActorClassCache
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback

from sweep import patching


@patching.overrides
class NoProgress(TrialProgressCallback):
    """Prints no progress. Tune's own callback prints withdrawn trials even at verbose=0."""

    def _print(self, msg: str) -> None:
        pass

    def log_result(self, *_: Any, **__: Any) -> None:
        pass


@contextmanager
def surviving_any_death() -> Iterator[None]:
    """Have Tune take an unknown error, such as a kill for memory, for an actor's death."""
    stock = patching.require(RayActorManager, "_actor_task_failed")
    fetch = patching.require(Trial, "_get_default_result_or_future")

    def failed(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=f"{type(exception).__name__}: {exception}")
        stock(manager, tracked_actor_task, exception)

    def first_answer(trial: Any) -> Any:
        try:
            return fetch(trial)
        except RayError:  # the actor died before it gave one
            trial._default_result_or_future = None

    with (
        patching.replaced(RayActorManager, "_actor_task_failed", failed),
        patching.replaced(Trial, "_get_default_result_or_future", first_answer),
    ):
        yield


def plain_actors() -> AbstractContextManager[None]:
    """Give Tune's actors no runtime environment, so that Ray's idle workers can become them."""
    actor_class = cache(ray.remote)
    return patching.replaced(_ActorClassCache, "get", lambda _, kind: actor_class(kind))


def uncounted_callbacks() -> AbstractContextManager[None]:
    """Skip a usage statistic for which Tune imports every tracker that is installed."""
    return patching.replaced(usage, "tag_callbacks", lambda *_: False)


def actor_of(trial: Any) -> Any:
    """Return the trainable's actor. Calls on it run in order with Tune's own."""
    return trial.temporary_state.ray_actor


def error_text(trial: Any) -> str:
    return Path(trial.error_file).read_text() if trial.error_file else ""


def live_trials(controller: Any) -> dict[str, Any]:
    return {trial.trial_id: trial for trial in controller.get_live_trials()}


def set_objective(searcher: Any, metric: str | None, mode: str | None) -> None:
    """Set a Searcher's read-only `metric` and `mode`."""
    patching.replace(searcher, "_metric", metric)
    patching.replace(searcher, "_mode", mode)


def withdraw(controller: Any, trial: Any) -> None:
    """Stop a trial that may be pending. Tune would go on saving an actor, GPU and all, for it."""
    inner = controller._tune_controller
    if trial in inner._staged_trials:
        inner._unstage_trial_with_resources(trial)
    controller.stop_trial(trial)


def release_idle_actors(controller: Any) -> None:
    """End the finished actor that Tune keeps, GPU and all, in case another trial comes."""
    controller._tune_controller._cleanup_cached_actors(force_all=True)


def has_resources(controller: Any, trial: Any) -> bool:
    inner = controller._tune_controller
    actor = inner._trial_to_actor.get(trial)
    return actor is not None and inner._actor_manager.is_actor_started(actor)
