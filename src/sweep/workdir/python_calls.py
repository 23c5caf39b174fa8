"""Shows the guard what this Python reads and writes, on any system."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from sweep import patching
from sweep.errors import SweepError
from sweep.workdir.guard import Act, Guard, act_of_open

# Where `torch.save` and `save_file` hand a path to C code. They themselves may have been imported
# by name already, or be pickled.
_SAVERS = {"torch.serialization": "_open_zipfile_writer", "safetensors.torch": "serialize_file"}
_EVENTS = {"open", "os.rename", "os.remove", "os.symlink", "os.truncate", "shutil.rmtree"}
_guard: Guard | None = None
_on_read: Callable[[str], None] = lambda path: None  # noqa: E731
_thread = threading.local()


def watch(guard: Guard | None, on_read: Callable[[str], None] = lambda path: None) -> None:
    """`on_read` gets the path of each file that is opened for reading."""
    global _guard, _on_read
    _guard, _on_read = guard, on_read
    _install()


def before_making(folder: Path, check: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `check` before this Python makes that folder, or one above it."""
    mkdir, names = os.mkdir, (folder, folder.resolve())

    def checked(path: Any, *args: Any, **kwargs: Any) -> None:
        if any(name.is_relative_to(os.fsdecode(path)) for name in names):
            check()
        mkdir(path, *args, **kwargs)

    return patching.replaced(os, "mkdir", checked)


@cache
def _install() -> None:
    sys.addaudithook(_audit)
    patching.wrap(os, "mkdir", _mkdir)
    for module in _SAVERS:
        wrapt.register_post_import_hook(_patch_saver, module)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS:  # every `id()` comes through here
        return
    match event, *args:
        case "open", path, _, int(flags):
            if flags & (os.O_WRONLY | os.O_RDWR):
                _before(act_of_open(flags), path)
            if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
                _before(None, path)
        case "os.rename", source, target, -1, -1:
            _before("put", target)
            _before("remove", source)
        case "os.remove", path, -1:
            _before("remove", path)
        case "os.symlink", _, path, -1:
            _before("link", path)
        case "os.truncate", path, _:
            _before("change", path)
        case "shutil.rmtree", path, *_:
            _before("change", path)  # it refuses a link, and its own calls give no whole paths
            _before("remove", path)


def _before(act: Act | None, path: Any) -> bool:
    if not isinstance(path, str | bytes | os.PathLike) or vars(_thread).get("busy"):
        return False
    _thread.busy = True
    try:
        path = os.fsdecode(path)
        path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        if act:
            return bool(_guard and _guard.before(act, path))
        _on_read(os.path.normpath(path))
        return False
    except (FileNotFoundError, ValueError):  # which the call itself will say better
        return False
    finally:
        _thread.busy = False


def _mkdir(wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
    if not (args and kwargs.get("dir_fd") is None and _before("mkdir", args[0])):
        wrapped(*args, **kwargs)


def _patch_saver(module: ModuleType) -> None:
    def saver(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        for argument in args:
            _before("replace", argument)
        return wrapped(*args, **kwargs)

    with suppress(SweepError):  # nothing bounds safetensors, and on Linux `syscalls` sees it too
        patching.wrap(module, _SAVERS[module.__name__], saver)
