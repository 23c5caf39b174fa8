"""Fingerprints the user's code that a sweep runs, to tell when it has changed."""

import ast
import hashlib
import io
import re
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import cloudpickle

from sweep.config.command import python_target
from sweep.config.job import Job
from sweep.config.task import with_task

MOST_FILES = 500
_DOTTED = re.compile(r"[A-Za-z_]\w*(?:[.:][A-Za-z_]\w*)+")
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_OURS = Path(__file__).resolve().parents[1]


def fingerprints(job: Job) -> dict[str, str]:
    """Hash the files that the task and the config name, and all that those import.

    Installed packages are left out, and so are comments and layout.
    """
    home = Path(job.launch_dir)
    names = _DOTTED.findall(repr([job.settings.task, job.spec, job.snapshot.files, job.config]))
    pickled = {}
    if job.pickled:
        # Only what the task uses: the rest of its script may just have raised the budget.
        contents = _Contents(io.BytesIO())
        with suppress(Exception):  # a trial will say why
            with_task(job, contents.dump)
            pickled[job.settings.task] = _digest(repr(sorted(contents.code)))
        names += contents.modules
    return pickled | {
        str(file.relative_to(home) if file.is_relative_to(home) else file): _digest(
            ast.unparse(code)
        )
        for file, code in sorted(sources(job, names), key=lambda found: found[0])
        if not file.resolve().is_relative_to(_OURS)
    }


def sources(
    job: Job, names: list[str], walk: Callable[[ast.AST], Iterable[ast.AST]] = ast.walk
) -> Iterator[tuple[Path, ast.Module]]:
    """Parse the script, the modules with these dotted names, and what `walk` finds them import.

    Of installed packages, only our own experiments are read.
    """
    home = Path(job.launch_dir)
    roots = [home, *(Path(p) for p in sys.path if p and not p.startswith(tuple(_INSTALLED)))]
    pending = [file for name in dict.fromkeys(names) for file in _modules(name, roots)]
    if job.script:
        target = job.script.target
        pending += _modules(target, roots) if job.script.is_module else [home / target]
    for word in job.settings.sweep.command or ():
        pending += [home / word] if word.endswith(".py") else []
    if (python := python_target(job.settings.sweep.command or [""])) and python[1]:
        pending += _modules(python[0], roots)
    seen: set[Path] = set()
    while pending and len(seen) < MOST_FILES:
        file = pending.pop()
        ours = file.resolve().is_relative_to(_OURS) and "experiments" not in file.parts
        if ours or file in seen:
            continue
        seen.add(file)
        try:
            with warnings.catch_warnings(action="ignore"):
                code = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue
        pending += _imports(walk(code), file, roots)
        yield file, code


def changed(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [name for name, digest in after.items() if before.get(name, digest) != digest]


class _Contents(cloudpickle.Pickler):  # type: ignore[misc]
    """Collects the code inside a pickle, less its line numbers, and the modules that it names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.code: set[str] = set()
        self.modules: list[str] = []

    def persistent_id(self, thing: object) -> None:
        if isinstance(thing, CodeType):
            constants = [c for c in thing.co_consts if not isinstance(c, CodeType | frozenset)]
            self.code.add(repr((thing.co_code, thing.co_names, constants)))
            self.modules += thing.co_names  # imports inside a function are among them
        elif isinstance(thing, ModuleType):
            self.modules.append(thing.__name__)
        elif isinstance(thing, FunctionType | type):
            self.modules.append(str(thing.__module__))
        if isinstance(thing, FunctionType) and thing.__module__ == "__main__":
            used = (thing.__globals__.get(name) for name in thing.__code__.co_names)
            self.code.add(repr([value for value in used if isinstance(value, int | float)]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def _imports(nodes: Iterable[ast.AST], file: Path, roots: list[Path]) -> Iterator[Path]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            places = list(file.parents)[level - 1 : level] if level else [*roots, file.parent]
            for alias in node.names:
                yield from _modules(f"{package}.{alias.name}" if package else alias.name, places)


def _modules(name: str, roots: list[Path]) -> Iterator[Path]:
    """List the files that an import of this dotted name runs."""
    for path in [_OURS.parent] if name.startswith("sweep.") else dict.fromkeys(roots):
        for part in re.split(r"[.:]", name):
            path = path / part
            with suppress(OSError):
                yield from filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py")))
                if path.is_dir():
                    continue
            break
