"""Guesses from the source which heavy libraries a trial imports, so that they can load at once.

A wrong guess costs only time: fork servers also learn from each trial what it has imported.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.launchers import python_target
from sweep.trial.environment import SETS_VARIABLES, libraries_for
from sweep.workdir.source_files import sources


class Guess(NamedTuple):
    heavy_task: bool = False  # the task's own import loads some
    libraries: tuple[str, ...] = ()  # that may load before any code of the user's


def guess_libraries(job: Job) -> Guess:
    options = job.settings.sweep
    if options.command and (options.pattern or not python_target(options.command)):
        return Guess()  # it runs as a child, which imports for itself
    own = [] if job.pickled else list(sources(job, [job.settings.task], _at_import))
    targets = [str(value) for key, value in tree.leaves(job.config) if key.endswith("_target_")]
    every = [*own, *sources(job, targets, _at_import)]
    heavy_task = not options.command and bool(libraries_for(_imported(c for _, c in own)))
    lines = (ast.unparse(node) for _, code in every for node in code.body if _runs_at_import(node))
    if any(map(SETS_VARIABLES.search, lines)):
        return Guess(heavy_task)
    return Guess(heavy_task, libraries_for([*targets, *_imported(code for _, code in every)]))


def _runs_at_import(node: ast.stmt) -> bool:
    return not isinstance(node, ast.FunctionDef | ast.ClassDef)


def _at_import(code: ast.AST) -> Iterator[ast.AST]:
    """List the statements that an import of this module is sure to reach."""
    for node in getattr(code, "body", ()):
        yield node
        if isinstance(node, ast.Try | ast.With):
            yield from _at_import(node)


def _imported(modules: Iterable[ast.Module]) -> Iterator[str]:
    for node in (node for code in modules for node in _at_import(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
