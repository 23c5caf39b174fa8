"""Builds searchers by name."""

import inspect
import pkgutil
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from sweep.config.settings import PrunerSettings, SearcherSettings
from sweep.errors import UsageError, did_you_mean
from sweep.search.base import EarlierScores, Params, Searcher
from sweep.search.checked import CheckedSearcher
from sweep.space import Space

BUILT_IN = {
    "hebo": "sweep.search.bayes:HeboSearch",
    "gp": "sweep.search.bayes:GpSearch",
    "tpe": "sweep.search.tpe:TpeSearch",
    "random": "sweep.search.simple:RandomSearch",
    "grid": "sweep.search.simple:GridSearch",
}
# What `import hebo` needs beyond our own dependencies, by module and by package name.
_HEBO_NEEDS = {
    "hebo": "hebo",
    "gpytorch": "gpytorch",
    "pymoo": "pymoo",
    "sklearn": "scikit-learn",
    "disjoint_set": "disjoint-set",
}
# The `hebo` extra would bring that package's own pins, which hold only on Python 3.11.
INSTALL_HEBO = (
    "pip install --no-deps hebo==0.3.6 && pip install gpytorch pymoo scikit-learn disjoint-set"
)


def resolve_name(name: str) -> str:
    """Give the name to store with a sweep. A searcher asked for by name never falls back."""
    if name in ("auto", "hebo"):
        missing = [package for module, package in _HEBO_NEEDS.items() if not find_spec(module)]
        if missing and name == "hebo":
            raise UsageError(
                f"searcher=hebo needs packages that are not installed: {', '.join(missing)}.\n"
                f"Install them:            {INSTALL_HEBO}\n"
                "Or use the built-in GP:  searcher=gp"
            )
        return "gp" if missing else "hebo"
    if name not in BUILT_IN:
        _load(name)
    return name


def make_searcher(
    settings: SearcherSettings,
    space: Space,
    seed: int,
    pruner: PrunerSettings,
    first_points: Sequence[Params] = (),
    earlier: Sequence[EarlierScores] = (),
) -> Searcher:
    name = resolve_name(settings.name)
    factory = _load(BUILT_IN.get(name, name))
    signature = inspect.signature(factory)
    offered = {"space": space, "seed": seed, "pruner": pruner}
    offered |= {"earlier": earlier} if name in BUILT_IN else {}
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    if any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        arguments |= {"space": space, "seed": seed}
    try:
        signature.bind(**arguments, **settings.options)
    except TypeError as error:
        options = ", ".join(key for key in signature.parameters if key not in offered) or "none"
        raise UsageError(
            f"searcher={name} cannot be built with the options given: {error}.\n"
            f"Its options, set as searcher.NAME: {options}"
        ) from None
    searcher = factory(**arguments, **settings.options)
    if not callable(getattr(searcher, "suggest", None)):
        raise UsageError(f"searcher={name} has no method suggest(history). Give it one.")
    return CheckedSearcher(searcher, space, seed, first_points)


def _load(target: str) -> Any:
    if "." not in target and ":" not in target:
        names = ["auto", *BUILT_IN]
        raise UsageError(
            f"There is no searcher named {target}.{did_you_mean(target, names)}\n"
            f"Choose from {', '.join(names)}, or give the dotted path of your own as _target_."
        )
    try:
        factory = pkgutil.resolve_name(target)
    except Exception as error:  # importing runs the user's code
        raise UsageError(
            f"The searcher {target} cannot be imported: {type(error).__name__}: {error}\n"
            "Give the dotted path of a class that is importable from the launch folder."
        ) from None
    if not callable(factory):
        raise UsageError(f"The searcher {target} is not a class. Name the class in it.")
    return factory
