"""Turns what a task reports or returns into plain numbers."""

import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sweep.errors import UsageError
from sweep.record.events import Metrics

MAX_METRICS = 1000
MAX_NAME_LENGTH = 250


def plain_metrics(values: Mapping[str, Any], metric: str | None) -> Metrics:
    """Check a report's size, and convert its values to floats."""
    if not isinstance(values, Mapping):
        raise TypeError(f"sweep.report takes a mapping of names to numbers, not {values!r:.80}")
    if len(values) > MAX_METRICS or any(len(str(name)) > MAX_NAME_LENGTH for name in values):
        raise UsageError(
            f"A report may hold {MAX_METRICS} metrics with names of {MAX_NAME_LENGTH} characters. "
            f"This one has {len(values)}, the longest name having "
            f"{max(len(str(name)) for name in values)}.\n"
            "Write the rest to a file in sweep.current_trial().dir."
        )
    return plain_numbers(values, metric)


def plain_numbers(values: Mapping[str, Any], metric: str | None, joint: str = "/") -> Metrics:
    """Convert values to floats. Nested names are joined by `/` as in Tune, or by `joint`.

    Those that are no single number, or beyond a report's limits, are left out, unless the sweep is
    scored by one.
    """
    metrics: Metrics = {}
    for name, value in _flat(values, joint):
        if name != metric and (len(metrics) >= MAX_METRICS or len(name) > MAX_NAME_LENGTH):
            continue
        number = _fold(value) if name == "fold" and isinstance(value, str) else _number(value)
        if number is not None:
            metrics[name] = number if math.isfinite(number) else None
        elif name == metric and value is not None:
            raise TypeError(f"{metric} must be a single number, not {value!r:.80}")
    return metrics


def plain_result(
    value: Any, metric: str | None, objectives: Sequence[str] = ()
) -> float | Metrics | None:
    """Convert what a task returned. With several `objectives`, a tuple holds a value for each."""
    if isinstance(value, list) and len(value) == 1:  # as `Trainer.test` gives its mapping
        value = value[0]
    items = value.tolist() if len(objectives) > 1 and hasattr(value, "tolist") else value
    if len(objectives) > 1 and isinstance(items, list | tuple):
        if len(items) != len(objectives):
            raise UsageError(
                f"The task returned {len(items)} values, but the sweep has {len(objectives)} "
                "objectives. Return one value for each direction."
            )
        value = dict(zip(objectives, items, strict=True))
    return plain_metrics(value, metric) if isinstance(value, Mapping) else _number(value)


def _flat(values: Mapping[Any, Any], joint: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield f"{prefix}{name}", value
        if isinstance(value, dict):
            yield from _flat(value, joint, f"{prefix}{name}{joint}")


def _fold(name: str) -> float:
    """Number a named fold alike in every attempt: 2 for "fold_2", and else by its checksum."""
    match = re.fullmatch(r"(?i)(?:fold)?[ _-]?([0-9]{1,9})", name)
    return float(match[1] if match else zlib.crc32(ascii(name).encode()))


def _number(value: Any) -> float | None:
    if isinstance(value, list | tuple) and len(value) == 1:  # as a tensor of one element
        return _number(value[0])
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        return None
    except OverflowError:
        return math.inf
