"""Loads the task in any process: by dotted path, by running a script, or from a pickle."""

import base64
import importlib
import os
import pkgutil
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from sweep.errors import UsageError, did_you_mean
from sweep.processes import program
from sweep.processes.private import instead_of_hard_exit

Task = Callable[..., Any]
MAX_PICKLE = 1_000_000_000  # every trial loads it
_started: dict[str, tuple[Task, ModuleType]] = {}


class _Done(BaseException):
    """Leaves a script where its @hydra.main function would have returned."""


@dataclass(frozen=True)
class Script:
    """A @hydra.main program, run as on the shell up to the call of its main function.

    An import would miss what it sets up under `if __name__ == "__main__"`.
    """

    target: str  # a file, relative to the launch folder if inside it, or a module
    is_module: bool = False
    argv: list[str] = field(default_factory=list)

    @property
    def started(self) -> bool:
        return self.target in _started

    def hand_over(self, action: Callable[[Task], Any]) -> Any:
        """Call `action` with the script's task function. A script starts once in a process."""
        if not self.started:
            return self._start(action)
        function, main = _started[self.target]
        main, sys.modules["__main__"] = sys.modules["__main__"], main
        try:
            return action(function)
        finally:
            sys.modules["__main__"] = main

    def reached(self, function: Task) -> None:
        _started[self.target] = function, sys.modules["__main__"]

    def _start(self, action: Callable[[Task], Any]) -> Any:
        from sweep.config.hydra_private import instead_of_hydra_main

        if not self.is_module and not Path(self.target).exists():
            raise UsageError(
                f"The sweep's script, {self.target}, is not in {Path.cwd()}. Put it back there."
            )
        outcome: Future[Any] = Future()

        def leave(_: int = 0) -> NoReturn:
            raise _Done

        def instead(function: Task) -> None:
            if outcome.done():  # the script caught `_Done`, and tries again
                return
            self.reached(function)
            program.set_main(sys.modules["__main__"])
            try:
                outcome.set_result(action(function))
            except BaseException as error:  # which the script's own handlers must not hide
                outcome.set_exception(error)
            patches.enter_context(instead_of_hydra_main(instead))
            patches.enter_context(instead_of_hard_exit(leave))
            leave()

        argv, sys.argv = sys.argv, [self.target, *self.argv]
        try:
            with instead_of_hydra_main(instead), ExitStack() as patches:
                if self.is_module:
                    runpy.run_module(self.target, run_name="__main__", alter_sys=True)
                else:
                    sys.path.insert(0, str(Path(self.target).resolve().parent))
                    runpy.run_path(os.path.abspath(self.target), run_name="__main__")
        except (Exception, SystemExit, _Done) as error:
            if not outcome.done():
                raise
            if isinstance(error, Exception):  # from a `finally` that expects a whole run
                traceback.print_exc()
        finally:
            sys.argv = argv
        if not outcome.done():
            raise UsageError(f"{self.target} ended without calling its @hydra.main function.")
        if (failure := outcome.exception()) is not None:
            raise failure
        return outcome.result()


def running_script(launch_dir: str) -> Script | None:
    """Return the running program, if its own top-level code called @hydra.main."""
    from sweep.config.hydra_private import caller_of_hydra_main

    main = sys.modules["__main__"]
    path = Path(getattr(main, "__file__", None) or "")
    if caller_of_hydra_main() != "__main__" or not path.is_file():
        return None
    spec = getattr(main, "__spec__", None)
    module = spec.name.removesuffix(".__main__") if spec and spec.name != "__main__" else None
    # The script may have taken its own flags out of sys.argv.
    typed = module or sys.argv[0]
    argv = sys.argv[1:]
    if typed in sys.orig_argv[1:]:
        argv = sys.orig_argv[sys.orig_argv.index(typed, 1) + 1 :]
    if module:
        return Script(module, True, argv)
    path = Path(os.path.abspath(path))
    inside = path.is_relative_to(launch_dir)
    return Script(str(path.relative_to(launch_dir) if inside else path), False, argv)


def pickled(function: Task, launch_dir: str) -> str:
    """Pickle a function as text, with this process's OmegaConf resolvers and import path."""
    import cloudpickle

    from sweep.config.hydra_private import user_resolvers

    # Once loaded, this function's globals are all that the task has taken from `__main__`.
    probe = FunctionType((lambda: None).__code__, vars(sys.modules["__main__"]))
    try:
        task = cloudpickle.dumps((function, probe))
    except Exception as error:
        raise UsageError(
            f"The task cannot be sent to a trial's process: {error}. Open files, locks and "
            "connections inside the task, or put it in a module and pass its dotted path."
        ) from None
    if len(task) > MAX_PICKLE:
        raise UsageError(
            f"The task, with the variables that it uses, takes {len(task) / 1e6:.0f} MB. The limit "
            f"is {MAX_PICKLE / 1e6:.0f} MB. Save the data to a file, and load it inside the task."
        )
    theirs = {}
    for name, resolver in user_resolvers().items():
        with suppress(Exception):  # a config that needs it gets an error that names it
            theirs[name] = cloudpickle.dumps(resolver)
    installed = (sys.prefix, sys.base_prefix)
    folders = [os.path.abspath(p) for p in sys.path if not p.startswith(installed)]
    path = [
        os.path.relpath(p, launch_dir) if Path(p).is_relative_to(launch_dir) else p for p in folders
    ]
    return base64.b64encode(cloudpickle.dumps((path, task, theirs))).decode()


def unpickled(text: str, launch_dir: str | None = None) -> Task:
    """Load a task. Its script's paths into `launch_dir` now lead into the current folder."""
    import pickle

    from sweep.config.hydra_private import add_resolver

    path, task, theirs = pickle.loads(base64.b64decode(text))
    sys.path += [p for p in map(os.path.abspath, path) if p not in sys.path]
    loaded = pickle.loads(task)
    function: Task = loaded[0] if isinstance(loaded, tuple) else loaded
    if isinstance(loaded, tuple):  # earlier versions stored the function alone
        for name, value in loaded[1].__globals__.items() if launch_dir else ():
            if isinstance(value, str | Path) and f"{value}/".startswith(f"{launch_dir}/"):
                moved = os.getcwd() + str(value).removeprefix(launch_dir or "")
                loaded[1].__globals__[name] = type(value)(moved)
        program.set_main(_main_module(loaded[1].__globals__))
    for name, resolver in theirs.items():
        add_resolver(name, pickle.loads(resolver))
    return function


def _main_module(names: dict[str, Any]) -> ModuleType:
    """Rebuild `__main__`. Spawned children import its file, if that will not start the sweep."""
    main = ModuleType("__main__")
    vars(main).update({name: value for name, value in names.items() if name != "__file__"})
    with suppress(OSError, KeyError, TypeError):
        path = Path(names["__file__"]).absolute()
        if re.search(rb"(?m)^if\b.*__main__", path.read_bytes()):
            main.__file__ = str(path)
            if main.__package__:
                main.__spec__ = ModuleSpec(f"{main.__package__}.{path.stem}", None)
    return main


def name_of(function: Task) -> str:
    named = (
        function if hasattr(function, "__qualname__") else getattr(function, "func", type(function))
    )
    return f"{named.__module__}.{named.__qualname__}"


def locate(path: str, key: str) -> Task:
    """Import the function at a dotted path. Errors in its module pass through."""
    parts = path.replace(":", ".").split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts) or parts[-1] == "py":
        raise UsageError(
            f"{key} is {path}, but must be the dotted path of a function. "
            f"For fit() in models/train.py, write {key}=models.train.fit"
        )
    found: Any = None
    for count, part in enumerate(parts, start=1):
        name = ".".join(parts[:count])
        last = count == len(parts)
        if count > 1 and hasattr(found, part) and (last or not hasattr(found, "__path__")):
            found = getattr(found, part)
            continue
        try:
            found = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
            if count == 1 or not hasattr(found, part):
                raise UsageError(_not_found(key, parts, count - 1, found)) from None
            found = getattr(found, part)
    if not callable(found):
        inside = (
            [n for n, v in vars(found).items() if callable(v)] if hasattr(found, "__file__") else []
        )
        own = [n for n in inside if getattr(getattr(found, n), "__module__", "") == path]
        hint = f" Did you mean {' or '.join(f'{path}.{n}' for n in own[:4])}?" if own else ""
        raise UsageError(
            f"{key} is {path}, which is a {type(found).__name__}, not a function.{hint}"
        )
    return found


def _not_found(key: str, parts: list[str], index: int, parent: Any) -> str:
    folders = getattr(parent, "__path__", []) if index else None
    names = [module.name for module in pkgutil.iter_modules(folders)]
    if index:
        names += [name for name in dir(parent) if not name.startswith("_")]
        missing = f"{'.'.join(parts[:index])} has no {parts[index]}"
    else:
        names += [path.name for path in Path.cwd().iterdir() if path.is_dir()]
        missing = f"there is no module {parts[0]}, in {Path.cwd()} or installed"
    hint = did_you_mean(parts[index], names)
    if hint:
        nearest = hint.removeprefix(" Did you mean ").removesuffix("?")
        hint = f" Did you mean {'.'.join([*parts[:index], nearest, *parts[index + 1 :]])}?"
    return f"{key} is {'.'.join(parts)}, but {missing}.{hint}"
