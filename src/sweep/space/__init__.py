"""The search space language."""

from sweep.space.constraints import Constraint
from sweep.space.dimensions import Choice, Dimension, Interval
from sweep.space.parse import flatten_spec, parse_space
from sweep.space.space import Space

__all__ = ["Choice", "Constraint", "Dimension", "Interval", "Space", "flatten_spec", "parse_space"]
