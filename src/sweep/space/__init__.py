"""The search space language."""

from sweep.space.dimensions import Choice, Dimension, Interval
from sweep.space.parse import flatten_spec, parse_space
from sweep.space.space import Space

__all__ = ["Choice", "Dimension", "Interval", "Space", "flatten_spec", "parse_space"]
