"""All that we use of Ray Tune's internals."""

from typing import Any


def actor_of(trial: Any) -> Any:
    """The trainable's actor. Calls on it run in order with Tune's own."""
    return trial.temporary_state.ray_actor


def release_idle_actors(controller: Any) -> None:
    """Tune keeps one finished actor, GPU and all, in case another trial comes."""
    controller._tune_controller._cleanup_cached_actors(force_all=True)
