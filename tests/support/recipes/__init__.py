"""Small training scripts in the styles of real projects. None knows of the sweep."""

from support.recipes import data, methods, optimisation, state, workflows
from support.recipes.base import RECIPES

__all__ = ["RECIPES", "data", "methods", "optimisation", "state", "workflows"]
