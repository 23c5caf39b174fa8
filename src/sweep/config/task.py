"""Calls the task and its hooks with the config that they would get on the shell."""

import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sweep.config import command, entry, paths, tree
from sweep.config.job import Job
from sweep.config.point import job_part, shell_config, trial_config
from sweep.config.secrets.streams import mask_log_files
from sweep.config.settings.keys import ROOTS
from sweep.config.settings.read import refuse
from sweep.config.tree import literal
from sweep.errors import SweepError, UsageError, did_you_mean
from sweep.processes import program

if TYPE_CHECKING:
    from omegaconf import DictConfig


def import_task(job: Job, new_space: bool = True) -> None:
    """Check that the task can be found, and a new space applied. Extends sys.path."""
    from sweep.config.space_checks import check_space

    if job.settings.sweep.command:
        with _inside(job):
            refuse(command.faults(job))
        for note in command.doubts(job):
            print(note, file=sys.stderr)
    elif job.script:
        with _import_errors(f"The sweep's script, {job.script.target}, does not start"):
            with_task(job, lambda _: None)
    else:
        _check_function(job)
    if new_space:
        with _inside(job):
            check_space(job)


def _check_function(job: Job) -> None:
    if not job.settings.task:
        raise UsageError(
            "No task is set. Choose an experiment, such as +experiment=quickstart, "
            "name your function (task=my_package.train.fit), or end with a command: "
            "-- python train.py"
        )
    function = _import(job, "task", job.settings.task)
    _check_arguments(function, "task", job.settings.task, "cfg")
    if job.native and not job.groups:  # with swept groups, an unused key may dangle
        refuse(_dangling(job))


def _dangling(job: Job) -> Iterator[str]:
    whole = job.whole_config
    for key, value in tree.leaves(job.config):
        swept = any(tree.is_under(key, name) for name in job.spec)
        for target in () if swept else re.findall(r"(?<!\\)\$\{(\w[\w.]*)\}", str(value)):
            related = (tree.is_under(target, k) or tree.is_under(k, target) for k in job.spec)
            if tree.lookup(whole, target) is tree.ABSENT and not any(related):
                hint = did_you_mean(target, tree.keys(whole))
                yield f"{key} is {value}, but {target} is not in the config.{hint}"


def load_hook(job: Job, name: Literal["check", "prepare"]) -> entry.Task:
    path = getattr(job.settings.sweep, name)
    hook = _import(job, f"sweep.{name}", path)
    _check_arguments(hook, f"sweep.{name}", path, "cfg", "space")
    return hook


def run_hook(job: Job, name: Literal["check", "prepare"], loaded: entry.Task | None = None) -> None:
    if getattr(job.settings.sweep, name):
        from sweep.config.hydra_private import as_current

        hook = loaded or load_hook(job, name)

        def call(_: Any) -> None:
            config = shell_config(job)
            with as_current(config):
                hook(job_part(config), job.space)

        with _inside(job):
            with_task(job, call) if job.script else call(None)


def call_task(
    job: Job,
    params: Mapping[str, Any],
    *,
    number: int,
    output_dir: Path,
    code_dir: str | None = None,
    rank: int = 0,
    on_start: Callable[[Path], None] = lambda _: None,
    instead: entry.Task | None = None,
    own_path: paths.Change = lambda key, text: text,
) -> Any:
    """Run one trial in this process, through Hydra's own `run_job`.

    `on_start` gets Hydra's output folder, just before the task's function is called. A command
    has none, and is run by the function given `instead`.
    """
    output_dir = Path(output_dir).absolute()
    stops: list[BaseException] = []
    background = program.Background()

    def run(function: entry.Task) -> Any:
        from omegaconf import OmegaConf, flag_override

        from sweep.config.hydra_private import job_folder, run_job
        from sweep.config.trial_file import config_written

        def task(cfg: "DictConfig") -> Any:
            if rank == 0:
                files.enter_context(config_written(job, cfg, output_dir))
            mask_log_files()
            on_start(job_folder())
            background.begin()
            try:
                return function(cfg)
            except BaseException as error:
                # Hydra's callbacks get a completed job. The class lies in a layer above this one.
                if type(error).__name__ == "TrialStopped":
                    stops.append(error)
                elif not program.is_good_exit(error):
                    raise
                return None

        config = trial_config(job, params, number)
        ours = ("hydra", *ROOTS, "space") if job.native else ("hydra",)
        theirs = {key: value for key, value in tree.plain(config).items() if key not in ours}
        for key, text, _ in paths.in_config(theirs, os.getcwd()):
            if (own := own_path(key, text)) != text:
                with flag_override(config, "readonly", False):
                    OmegaConf.update(config, key, literal(own))
        if instead and job.settings.sweep.workdir == "own":  # its files are found from the copy
            config.hydra.job.chdir = False
        if job.native or rank:
            config.hydra.output_subdir = None
        # A Hydra project's trials get the folders that any other sweeper would give them.
        as_hydra = not job.native and Path(job.settings.sweep.dir, "trials") in output_dir.parents
        config.hydra.run.dir = literal(str(output_dir))
        return run_job(
            task, config, job.snapshot, in_sweep_dir=as_hydra, configure_logging=not job.native
        )

    with _inside(job, code_dir), ExitStack() as files:
        result = run(instead) if instead else with_task(job, run, code_dir)
        if stops:
            raise stops[0]
        background.wait()
    return result


def with_task(job: Job, action: Callable[[entry.Task], Any], code_dir: str | None = None) -> Any:
    """Load the task in the launch folder, and give it to `action` there."""
    with _inside(job, code_dir):
        if job.script:
            return job.script.hand_over(action)
        if job.settings.sweep.command:
            return action(lambda cfg: None)
        return action(_load(job, "task", job.settings.task))


@contextmanager
def _inside(job: Job, code_dir: str | None = None) -> Iterator[None]:
    folder = code_dir or job.launch_dir
    if not os.path.isdir(folder):
        raise UsageError(f"The sweep was launched in {folder}, which is gone. Put it back.")
    if folder not in sys.path and (not job.script or job.script.is_module):
        sys.path.insert(0, folder)
    stock = sys.dont_write_bytecode
    sys.dont_write_bytecode = stock or not code_dir  # a check leaves the launch folder as it was
    try:
        with chdir(folder):
            yield
    finally:
        sys.dont_write_bytecode = stock


def _load(job: Job, key: str, path: str) -> entry.Task:
    if job.pickled and key == "task":
        return entry.unpickled(job.pickled, job.launch_dir)
    return entry.locate(path, key)


def _import(job: Job, key: str, path: str) -> entry.Task:
    with _inside(job), _import_errors(f"{key} is {path}, which cannot be imported"):
        return _load(job, key, path)


@contextmanager
def _import_errors(what: str) -> Iterator[None]:
    try:
        yield
    except SweepError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{what}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    text = f"{type(error).__name__}: {getattr(error, 'msg', None) or error}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    if isinstance(error, SyntaxError):
        text += f"\n  {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    elif frames:
        text += f"\n  {frames[0].filename}, line {frames[0].lineno}: {frames[0].line}"
    if isinstance(error, SystemExit):
        text += '\nPut the code that starts the program under `if __name__ == "__main__":`.'
    return text


def _check_arguments(function: entry.Task, key: str, path: str, *names: str) -> None:
    try:
        signature(function, follow_wrapped=False).bind(*names)
    except TypeError as error:
        raise UsageError(
            f"{key} is {path}, which cannot be called as {path.rpartition('.')[2]}"
            f"({', '.join(names)}): {error}."
        ) from None
    except ValueError:  # a built-in, with no signature to check
        return
