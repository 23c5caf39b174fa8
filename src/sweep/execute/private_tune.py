"""All that we use of Ray Tune's internals."""

from typing import Any

from ray.tune.progress_reporter import TrialProgressCallback


class NoProgress(TrialProgressCallback):
    """Takes the place of Tune's own, which prints withdrawn trials even at verbose=0."""

    def _print(self, msg: str) -> None:
        pass

    def log_result(self, *_: Any, **__: Any) -> None:
        pass


def actor_of(trial: Any) -> Any:
    """The trainable's actor. Calls on it run in order with Tune's own."""
    return trial.temporary_state.ray_actor


def withdraw(controller: Any, trial: Any) -> None:
    """Stop a trial that may be pending. Tune would go on saving an actor, GPU and all, for it."""
    inner = controller._tune_controller
    if trial in inner._staged_trials:
        inner._unstage_trial_with_resources(trial)
    controller.stop_trial(trial)


def release_idle_actors(controller: Any) -> None:
    """Tune keeps one finished actor, GPU and all, in case another trial comes."""
    controller._tune_controller._cleanup_cached_actors(force_all=True)


def has_resources(controller: Any, trial: Any) -> bool:
    inner = controller._tune_controller
    actor = inner._trial_to_actor.get(trial)
    return actor is not None and inner._actor_manager.is_actor_started(actor)
