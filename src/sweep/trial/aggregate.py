"""Reads a metric as W&B's summary does: `val_acc.max` is the highest `val_acc`."""

from collections.abc import Mapping
from typing import Any

from sweep.trial.metrics import plain_numbers

KINDS = ("min", "max", "last", "best", "mean", "first")


class Aggregate:
    """Knows which logged value stands for the sweep's metric, and which of its values counts."""

    def __init__(self, metric: str) -> None:
        base, _, kind = metric.rpartition(".")
        self.metric = metric
        self.kind = kind if base and kind in KINDS else None
        self.logged = base if self.kind else metric
        self._fit: int | None = None
        self._count, self._value = 0, 0.0

    @property
    def is_alias(self) -> bool:
        return self.logged != self.metric

    def notice(self, values: Mapping[str, Any]) -> bool:
        """Drop the alias if the task logs the metric's full name itself, and say if it did."""
        if dropped := self.is_alias and self.metric in values:
            self.logged, self.kind = self.metric, None
        return dropped

    def add(self, values: Mapping[str, Any], fit: int | None) -> dict[str, Any]:
        """Give the value to report under the metric's name. Each fit has its own mean."""
        if self.logged not in values:
            return {}
        value = values[self.logged]
        if self.kind in ("mean", "first"):
            if fit != self._fit:
                self._fit, self._count, self._value = fit, 0, 0.0
            number = plain_numbers({"": value}, None).get("")
            if number is not None and (self.kind == "mean" or not self._count):
                self._count += 1
                self._value += (number - self._value) / self._count
            value = value if number is None else self._value
        return {self.metric: value}
