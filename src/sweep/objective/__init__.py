"""Defines what a score is, and who wins: with constraints, several objectives and repeats too."""

from sweep.objective.scores import (
    BAD_ENDINGS,
    Objective,
    by_fit,
    fitted_several_times,
    may_return_score,
)

__all__ = ["BAD_ENDINGS", "Objective", "by_fit", "fitted_several_times", "may_return_score"]
