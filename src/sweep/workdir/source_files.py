"""Finds the user's code that a sweep runs, and fingerprints it."""

import ast
import hashlib
import io
import os
import re
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import cloudpickle

from sweep.config import paths
from sweep.config.job import Job
from sweep.config.launchers import python_target
from sweep.config.task import with_task

MOST_FILES = 500
_LARGEST_PROGRAM = 16 * 2**20
_DOTTED = re.compile(r"[A-Za-z_]\w*(?:[.:][A-Za-z_]\w*)+")
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_OURS = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class UsersCode:
    """The files that the task and the config name, and all that those import."""

    files: list[Path]
    path: list[Path]  # where Python finds them, besides the current folder and the script's
    fingerprints: dict[str, str]  # without comments and layout


def users_code(job: Job) -> UsersCode:
    """Find it. Installed packages are left out, unless they are editable."""
    home = Path(job.launch_dir)
    names = _DOTTED.findall(repr([job.settings.task, job.spec, job.snapshot.files, job.config]))
    hashes = {}
    if job.pickled:
        # Only what the task uses: the rest of its script may just have raised the budget.
        contents = _Contents(io.BytesIO())
        with suppress(Exception):  # a trial will say why
            with_task(job, contents.dump)
            hashes[job.settings.task] = _digest(repr(sorted(contents.code)))
        names += contents.modules
    texts = dict(_scripts(job))
    called = re.findall(r"([\w/]+)\.py\b", " ".join(texts.values()))
    names += [name.strip("/").replace("/", ".") for name in called]
    found = {f: code for f, code in sources(job, names) if not f.resolve().is_relative_to(_OURS)}
    texts |= {file: ast.unparse(code) for file, code in found.items()}
    for file in sorted(texts):
        hashes[str(file.relative_to(home) if file.is_relative_to(home) else file)] = _digest(
            texts[file]
        )
    path = _search_path()
    if home in path:  # as the current folder
        path.remove(home)
    tops = {part for file in texts for part in (*file.parent.parts, file.stem)}
    path += [root for top in sorted(tops) for root in _editable(top)]
    return UsersCode(list(texts), path, hashes)


def sources(
    job: Job, names: list[str], walk: Callable[[ast.AST], Iterable[ast.AST]] = ast.walk
) -> Iterator[tuple[Path, ast.Module]]:
    """Parse the script, the modules with these dotted names, and what `walk` finds them import.

    Of installed packages, only our own experiments are read.
    """
    home = Path(job.launch_dir)
    roots = [home, *_search_path()]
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


def _scripts(job: Job) -> Iterator[tuple[Path, str]]:
    """Read the command's own program and script, in other languages than Python."""
    for key, text, _ in paths.in_job(job):
        file = Path(os.path.abspath(os.path.join(job.launch_dir, text)))
        own = text.endswith(paths.SOURCES) or (text.startswith("./") and not file.is_symlink())
        if key == paths.CODE and own and file.suffix != ".py":
            with suppress(OSError):
                if file.stat().st_size < _LARGEST_PROGRAM:
                    yield file, file.read_text(errors="surrogateescape")


def _search_path() -> list[Path]:
    return [Path(p).resolve() for p in sys.path if p and not p.startswith(tuple(_INSTALLED))]


def _editable(name: str) -> Iterator[Path]:
    """Give the folder that holds a package, if an editable install has a finder for it."""
    for finder in sys.meta_path:
        if "editable" in getattr(finder, "__module__", ""):
            with suppress(Exception):
                spec = finder.find_spec(name, None)
                origin = Path(spec.origin if spec and spec.origin else "/").resolve()
                yield origin.parents[origin.name == "__init__.py"]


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
    roots = [*roots, *_editable(re.split(r"[.:]", name)[0])]
    for path in [_OURS.parent] if f"{name}.".startswith("sweep.") else dict.fromkeys(roots):
        for part in re.split(r"[.:]", name):
            path = path / part
            with suppress(OSError):
                yield from filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py")))
                if path.is_dir():
                    continue
            break
