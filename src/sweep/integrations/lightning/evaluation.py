"""Reads the results of `validate` and `test`, and validates a fit that would have no score."""

from typing import Any

from sweep.integrations.lightning import metrics, private, randomness, resume
from sweep.integrations.lightning.changes import Baseline
from sweep.integrations.lightning.devices import named
from sweep.integrations.lightning.history import Digests, digests
from sweep.trial.messages import DirectionHint


class Results:
    """A Lightning callback, once mixed with either package's base class."""

    def __init__(self) -> None:
        self.values: dict[str, float] = {}
        self.directions: set[DirectionHint] = set()
        self.weights: Digests = []

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        logged = private.logged(private.current_results(trainer))
        self.directions = metrics.directions(trainer, logged)
        self.values = metrics.reduce(metrics.scalars(trainer), logged, trainer.world_size)
        self.weights = digests(module)

    on_test_end = on_validation_end


def validate_aside(trainer: Any, device: str) -> None:
    """Run the fit's validation once more, and undo what it changes in the task's objects."""
    callbacks, published = trainer.callbacks, dict(trainer.callback_metrics)
    baseline = Baseline(lambda: resume.anchors(trainer, []), copy_arrays=True)
    baseline.add(resume.roots(trainer))
    trainer.callbacks = [c for c in callbacks if not named(c, "Checkpoint", "EarlyStopping")]
    try:
        with randomness.kept(device):
            private.run_validation(trainer)
    finally:
        trainer.callbacks = callbacks
        trainer.callback_metrics.clear()
        trainer.callback_metrics.update(published)
        baseline.revert()
