"""Imports the task and runs its hooks where they cannot leave the driver with a CUDA context.

A context takes memory from the trials on that GPU, and in exclusive mode the whole GPU. So on a
machine with GPUs this code runs in a helper process, which ends before the first trial. A task with
heavy imports goes there on any machine, and Ray starts meanwhile.
"""

import codecs
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Literal, Self

from sweep.config import entry, task
from sweep.config.job import Job
from sweep.errors import SweepError, UsageError
from sweep.execute.preloader import Preloader
from sweep.processes import cuda
from sweep.processes.helper import start_helper
from sweep.processes.program import become_trial
from sweep.trial.environment import imported_libraries

_EXIT_GRACE = 10  # seconds for `finally` blocks and exit handlers
_HOLDS_CONTEXT = (
    "This process holds a CUDA context until it ends. That takes memory from the trials on its "
    "GPU, and shuts them out if the GPU is in exclusive mode.\n"
    "Use the GPU only inside the task: not at import, nor before the sweep starts."
)


class TaskHost:
    """Runs the user's code that comes before the trials."""

    def __init__(self, heavy_task: bool = False, preloader: Preloader | None = None) -> None:
        """The helper first starts the `preloader`, and so has its libraries too."""
        self._apart = heavy_task or cuda.is_present()
        self._helper = _Helper(preloader) if preloader else None
        self.set_variables = False  # whether the user's code has changed the environment

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._helper:
            self._helper.close()
        if kind is None and cuda.holds_context():
            print(_HOLDS_CONTEXT, file=sys.stderr)

    def import_task(
        self, job: Job, meanwhile: Callable[[], object] = lambda: None, new_space: bool = True
    ) -> tuple[str, ...]:
        """Check the task. Gives the heavy libraries that it imports.

        `meanwhile` is called if the helper does that.
        """
        loaded = job.script.started if job.script else _is_loaded(job.settings.task or "")
        if job.pickled or loaded or not self._apart:
            self._apart = cuda.is_present()  # the hooks would only import it all again
            return self._here(_import_task, job, new_space)
        return self._call("The task's import", _import_task, job, new_space, meanwhile=meanwhile)

    def run_hook(self, job: Job, name: Literal["check", "prepare"]) -> None:
        path = getattr(job.settings.sweep, name)
        if not path or not self._apart:
            return self._here(task.run_hook, job, name)
        pickled = None
        if _is_loaded(path):  # it may be a notebook's, or need this process's resolvers
            hook = task.load_hook(job, name)
            try:
                pickled = entry.pickled(hook, job.launch_dir)
            except UsageError:
                return self._here(task.run_hook, job, name)
        self._call(f"sweep.{name}", _run_hook, job, name, pickled)

    def _here(self, function: Callable[..., Any], *arguments: Any) -> Any:
        before = dict(os.environ)
        result = function(*arguments)
        self.set_variables |= before != dict(os.environ)
        return result

    def _call(
        self,
        what: str,
        function: Callable[..., Any],
        *arguments: Any,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Any:
        self._helper = self._helper or _Helper()
        self._helper.begin(what, function, arguments)
        meanwhile()
        return self._here(self._helper.result, what)


def _is_loaded(path: str) -> bool:
    """Say whether this process has the function at a dotted path without a further import."""
    first, *names = path.replace(":", ".").split(".")
    found = sys.modules.get(first)
    for name in names:
        found = getattr(found, "__dict__", {}).get(name)
    return found is not None


def _import_task(job: Job, new_space: bool) -> tuple[str, ...]:
    task.import_task(job, new_space)
    return imported_libraries()


def _run_hook(job: Job, name: Literal["check", "prepare"], pickled: str | None) -> None:
    if not job.script:  # the task's import may register resolvers; a script is run in any case
        task.with_task(job, lambda _: None)
    task.run_hook(job, name, entry.unpickled(pickled) if pickled else None)


class _Helper:
    """A process that runs functions. What they do to the environment and sys.path holds here."""

    def __init__(self, preloader: Preloader | None = None) -> None:
        # A notebook shows what is written to sys.stdout, and not what goes to the descriptor.
        relayed = [n for n in ("stdout", "stderr") if getattr(sys, n) is not vars(sys)[f"__{n}__"]]
        self._process, self._connection = start_helper(
            partial(_serve, preloader),
            stdin=None,
            start_new_session=False,  # the terminal's Ctrl-C, Ctrl-Z and prompts are for it too
            **dict.fromkeys(relayed, subprocess.PIPE),
        )
        decoder = codecs.getincrementaldecoder("utf-8")
        self._pipes = {getattr(self._process, n): (n, decoder("replace")) for n in relayed}
        self._busy = self._used = False

    def begin(self, what: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        sys.stdout.flush()
        self._busy = self._used = True
        with suppress(ConnectionError):  # `result` says why
            self._connection.send((what, function, arguments))

    def result(self, what: str) -> Any:
        try:
            while self._relay(0) or not self._connection.poll():
                wait([self._connection, *self._pipes], 1)
                if self._process.poll() is not None and not self._connection.poll():
                    raise EOFError  # a fork of it keeps the connection open
            result, error, variables, path = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise SweepError(
                f"{what} ended its process ({cause}). Run that code alone to see why."
            ) from None
        self._busy = False
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        sys.path[:0] = [folder for folder in path if folder not in sys.path]
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._busy:
            self._process.send_signal(signal.SIGINT)
        self._connection.close()
        if not self._used:  # it may be importing for the preloader, and ends after that
            return threading.Thread(target=self._process.communicate, daemon=True).start()
        deadline = time.monotonic() + _EXIT_GRACE
        with self._process:
            try:
                while time.monotonic() < deadline:
                    if not self._relay(0.01) and self._process.poll() is not None:
                        break
            finally:
                self._process.kill()

    def _relay(self, timeout: float) -> bool:
        """Pass on what the helper has printed, and say whether there was any."""
        ready: list[Any] = wait(list(self._pipes), timeout)
        for pipe in ready:
            name, decoder = self._pipes[pipe]
            if data := os.read(pipe.fileno(), 2**16):
                print(decoder.decode(data), end="", file=getattr(sys, name), flush=True)
            else:
                del self._pipes[pipe]
        return bool(ready)


def _serve(preloader: Preloader | None, driver: Connection) -> None:
    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # both the terminal and the driver send it
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    become_trial()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        if preloader:
            preloader.start(driver)
        while True:
            what, function, arguments = driver.recv()
            before = dict(os.environ)
            result, error = _outcome(what, function, arguments)
            sys.stdout.flush()
            names = {name for name, _ in before.items() ^ dict(os.environ).items()}
            driver.send((result, error, {name: os.environ.get(name) for name in names}, sys.path))


def _outcome(
    what: str, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, BaseException | None]:
    """Give the result or an error. The user's own class of error would make the driver import."""
    try:
        return function(*arguments), None
    except SweepError as error:
        return None, (UsageError if isinstance(error, UsageError) else SweepError)(str(error))
    except SystemExit as error:
        return None, SystemExit(error.code)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, task.__name__):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        return None, SweepError(f"{what} failed:\n{text.rstrip()}")


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)
