"""Lists the files that a trial writes, so that the driver can tell when two trials share one."""

import os
import re
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from sweep import patching
from sweep.errors import SweepError
from sweep.record.storage import JOURNAL
from sweep.trial.fanotify import Fanotify
from sweep.trial.messages import File

MOST_FILES = 10_000
MOST_FOLDERS = 200  # watched at the start, and as many again that appear later
_MOST_ENTRIES = 200  # looked at in one folder: a data set has no end
# Where `torch.save` and `save_file` hand a path to C code. They themselves may have been imported
# by name already, or be pickled.
_SAVERS = {"torch.serialization": "_open_zipfile_writer", "safetensors.torch": "serialize_file"}
_MEANT_TO_BE_SHARED = re.compile(
    r"(?i)cache[^/]*$|caches?(?![a-z])|(^|[/._-])lock(file)?$|(^|/)\.?locks/"
    r"|(^|/)\.?(triton|torchinductor\w*|torch_extensions)/"
    r"|(^|/)(mlruns/\w+/meta\.yaml|wandb/[^/]+)$|/site-packages/|^/(dev(?!/shm)|proc|sys)/"
)
# The kernel does not say whether C code appends. These do, or lock the file.
_LOG_OR_DATABASE = re.compile(
    r"(?i)(^|[._-])logs?(\.(txt|csv|\d+))?$|\.(jsonl|db|sqlite3?)(-\w+)?$"
)


class Writes:
    """Sees Python's writes and torch's anywhere, and those of other C code in watched folders."""

    def __init__(self, home: str, shared: Path | None) -> None:
        """`home` is the launch folder, and `shared` one that is the same on every node."""
        self._pid, self._host, self._home = os.getpid(), socket.gethostname(), home
        self._shared_device = shared.stat().st_dev if shared else None
        self._kernel = Fanotify()
        self._new: set[str] = set()
        self._sent: set[str] = set()
        self._appended: set[str] = set()

    def start(self, named: Iterable[Any]) -> None:
        """Watch the launch folder, and the folders of the absolute paths among `named`."""
        paths = (text for text in named if isinstance(text, str) and os.path.isabs(text))
        folders = {p if os.path.isdir(p) else os.path.dirname(p) for p in islice(paths, 50)}
        if self._kernel.works:
            self._watch_trees(deque([self._home, *sorted(folders)]))
            patching.wrap(os, "mkdir", self._after_mkdir)
        sys.addaudithook(self._auditor())
        for module in _SAVERS:
            wrapt.register_post_import_hook(self._patch_saver, module)

    def take(self) -> list[File]:
        """Give the files written since the last call."""
        self._ask_kernel()
        files = []
        for path in list(self._new):
            real, device = os.path.realpath(path), None
            with suppress(OSError):
                device = os.stat(os.path.dirname(real)).st_dev
                if not os.path.getsize(real):  # a marker, or one that is being written again
                    continue
            self._new.remove(path)
            self._sent.add(path)
            # `tempfile` opens its folder, as far as an audit hook can tell.
            if not os.path.isdir(real) and not _MEANT_TO_BE_SHARED.search(
                path.removeprefix(self._home + os.sep)
            ):
                files.append(("" if device == self._shared_device else self._host, real))
        return files

    def _note(self, path: Any) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(path))
            if path not in self._sent and len(self._new) + len(self._sent) < MOST_FILES:
                self._new.add(path)

    def _auditor(self) -> Callable[[str, tuple[Any, ...]], None]:
        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event == "open" or event == "os.rename":  # every `id()` comes through here
                with suppress(Exception):  # or the task's own call would fail
                    self._audit(event, args)

        return audit

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "os.rename":
            self._note(args[1])
        elif args[2] & os.O_TRUNC:
            self._note(args[0])
        elif args[2] & os.O_APPEND and len(self._appended) < MOST_FILES:
            self._appended.add(os.path.realpath(os.fsdecode(args[0])))

    def _patch_saver(self, module: ModuleType) -> None:
        def saver(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
            for argument in args:
                self._note(argument)
            return wrapped(*args, **kwargs)

        with suppress(SweepError):  # a warning is not worth a trial
            patching.wrap(module, _SAVERS[module.__name__], saver)

    def _after_mkdir(self, wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
        """Watch a folder before the task can write in it. It may be another trial's, too."""
        try:
            wrapped(*args, **kwargs)
        finally:
            with suppress(Exception):
                self._watch(os.path.realpath(os.fsdecode(args[0])))

    def _watch(self, folder: str) -> None:
        if os.getpid() == self._pid and len(self._kernel) < 2 * MOST_FOLDERS:
            self._kernel.watch(folder)

    def _watch_trees(self, folders: deque[str]) -> None:
        for _ in range(MOST_FOLDERS):
            if not folders:
                return
            with suppress(OSError, ValueError), os.scandir(folder := folders.popleft()) as listing:
                self._watch(os.path.realpath(folder))
                entries = list(islice(listing, _MOST_ENTRIES))
                if not any(entry.name in (JOURNAL, "pyvenv.cfg") for entry in entries):
                    folders += (e.path for e in entries if e.is_dir() and e.name[0] not in "._")

    def _ask_kernel(self) -> None:
        for path, is_folder in self._kernel.read():
            if is_folder:
                self._watch(path)
            elif path not in self._appended and not _LOG_OR_DATABASE.search(Path(path).name):
                self._note(path)
