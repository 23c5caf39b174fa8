"""A trial's working copy: it is made for an attempt, and only what the trial wrote outlasts it.

The copy of `/a/b` is `work/a/b` in the trial's folder, so `..` and absolute paths have a place.
"""

import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from sweep.workdir.snapshot import Code, Snapshot, is_below

WORK, FILES = "work", "files"
OUTSIDE = "_outside"  # in FILES: what belongs elsewhere than in the launch folder, by its path
_WRITERS = 2  # more only wait for each other, on a local disk
_INDEX = ".snapshot.json"  # written last, so the copy is whole if it is there
_DATED = ".snapshot.dated"  # keeps its old time, unless the sweep has been copied without times
_NEVER_KEPT = re.compile(r"/\.(snapshot\.|draft-)|.*/\.git/")


class WorkingCopy:
    def __init__(self, trial_dir: Path) -> None:
        self.root, self.files = os.path.join(os.path.realpath(trial_dir), WORK), trial_dir / FILES

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot.from_json(Path(self.root, _INDEX).read_bytes())

    @property
    def exists(self) -> bool:
        return os.path.exists(os.path.join(self.root, _INDEX))

    @property
    def made(self) -> float:
        return os.path.getmtime(os.path.join(self.root, _INDEX))

    @property
    def home(self) -> str:
        return self.own(self.snapshot.launch)

    def own(self, path: str) -> str:
        return self.root + path.rstrip("/")

    def original(self, path: str) -> str:
        return path.removeprefix(self.root) or "/"

    def holds(self, path: str) -> bool:
        """Say whether a path really lies in the copy, and no link leads out."""
        return is_below(os.path.realpath(path), self.root)

    def make(self, code: Code, launch: str, also_shared: list[str]) -> None:
        """Lay out the snapshot, whose launch folder is `launch` on this node."""
        self.snapshot = snapshot = code.snapshot.moved_to(os.path.realpath(launch))
        root, data = self.root, memoryview(code.archive)
        os.makedirs(self.home)
        shared = [path for path in (*snapshot.shared, *also_shared) if os.path.exists(path)]
        for path in shared:
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(root + path), exist_ok=True)
                os.symlink(path, root + path)
        taken, below = set(shared), tuple(path + "/" for path in shared)

        def is_free(path: str) -> bool:
            return path not in taken and not path.startswith(below)

        for path in filter(is_free, snapshot.folders):
            with suppress(FileExistsError):
                os.mkdir(root + path)
        files = [(root + path, entry) for path, entry in snapshot.files.items() if is_free(path)]
        with ThreadPoolExecutor(_WRITERS) as pool:
            share = len(files) // _WRITERS + 1
            parts = (files[start : start + share] for start in range(0, len(files), share))
            list(pool.map(partial(_unpack, data), parts))
        for path in filter(is_free, snapshot.links):
            if snapshot.links[path] or os.path.exists(path):
                os.symlink(snapshot.links[path] or path, root + path)
        Path(root, _DATED).touch()
        os.utime(os.path.join(root, _DATED), (1, 1))
        Path(root, _INDEX).write_bytes(snapshot.to_json())

    def restore(self) -> list[str]:
        """Put the files of earlier attempts back where the trial wrote them, and list them."""
        restored = []
        for entry in list(_leaves(self.files)):
            first, _, rest = (name := os.path.relpath(entry.path, self.files)).partition("/")
            target = self.own(f"/{rest}") if first == OUTSIDE else os.path.join(self.home, name)
            self.make_folder(os.path.dirname(target))
            with suppress(IsADirectoryError):  # the project has a folder there by now
                os.replace(entry.path, target)
                restored.append(target)
        return restored

    def enter(self) -> str:
        """Have this process and its children run in the copy and import from it, to their end."""
        os.chdir(self.home)
        path = [self.own(root) for root in self.snapshot.path]
        sys.path[:0] = path
        given = filter(None, [*path, os.environ.get("PYTHONPATH")])
        os.environ.update({"PYTHONPATH": os.pathsep.join(given)} if path else {}, PWD=self.home)
        return self.home

    def make_folder(self, folder: str) -> None:
        """Make a folder of the copy, and those above it, real ones."""
        if folder != self.root:
            self.make_folder(os.path.dirname(folder))
            if os.path.islink(folder) and not self.holds(folder):
                self.detach(folder)
            os.makedirs(folder, exist_ok=True)

    def detach(self, link: str, emptied: bool = False) -> None:
        """Replace a link by a copy of its file, or by a folder of links."""
        target = os.path.join(os.path.dirname(link), os.readlink(link))
        draft = os.path.join(self.root, f".draft-{os.urandom(6).hex()}")
        if os.path.isdir(target):
            os.mkdir(draft)
            for name in () if emptied else os.listdir(target):
                os.symlink(os.path.join(target, name), os.path.join(draft, name))
            os.unlink(link)
        elif not os.path.exists(target):
            return os.unlink(link)
        elif emptied:
            Path(draft).touch(stat.S_IMODE(os.stat(target).st_mode))
        else:
            shutil.copy2(target, draft)
        os.replace(draft, link)

    def collect(self, keeps_link: Callable[[str], bool] = lambda path: False) -> None:
        """Move what the trial wrote to its `files`, and remove the copy."""
        if self.exists:
            self.__dict__.pop("snapshot", None)
            for entry in list(self._written(keeps_link)):
                target = self._kept_at(entry.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(entry.path, target)
                if entry.is_symlink() and is_below(place := os.readlink(target), self.root):
                    target.unlink()
                    target.symlink_to(os.path.relpath(self._kept_at(place), target.parent))
            os.unlink(os.path.join(self.root, _INDEX))
        shutil.rmtree(self.root, ignore_errors=True)

    def _written(self, keeps_link: Callable[[str], bool]) -> Iterator[os.DirEntry[str]]:
        snapshot, mark = self.snapshot, Path(self.root, _DATED)
        dated = mark.exists() and mark.stat().st_mtime_ns == 10**9
        for entry in _leaves(self.root):
            path = self.original(entry.path)
            if entry.is_symlink():
                if os.readlink(entry) not in (path, snapshot.links.get(path)) or keeps_link(path):
                    yield entry
            elif not entry.is_file() or _NEVER_KEPT.match(path):
                continue
            elif not _is_unchanged(entry, snapshot.files.get(path), path, dated):
                yield entry

    def _kept_at(self, path: str) -> Path:
        if is_below(path, self.home):
            return self.files / os.path.relpath(path, self.home)
        return self.files / OUTSIDE / self.original(path).lstrip("/")


def _unpack(data: memoryview, files: list[tuple[str, list[int]]]) -> None:
    for path, (offset, size, mode, mtime, _) in files:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            rest = data[offset : offset + size]
            while rest:
                rest = rest[os.write(file, rest) :]
            os.utime(file, ns=(mtime, mtime))
        finally:
            os.close(file)


def _is_unchanged(
    file: os.DirEntry[str], stored: list[int] | None, original: str, dated: bool
) -> bool:
    """Compare with the snapshot, or else the original: a file may be detached and only read."""
    found = file.stat()
    if stored:
        _, size, _, mtime, crc = stored
        if not dated:
            return found.st_size == size and zlib.crc32(Path(file).read_bytes()) == crc
    else:
        try:
            known = os.stat(original)
        except OSError:
            return False
        size, mtime = known.st_size, known.st_mtime_ns
    # Not every file system keeps a time to the nanosecond.
    same_time = abs(found.st_mtime_ns - mtime) < 1000 or found.st_mtime == mtime // 10**9
    return found.st_size == size and same_time


def _leaves(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        for entry in listing:
            if not entry.is_dir(follow_symlinks=False):
                yield entry
            elif entry.name != "__pycache__":
                yield from _leaves(entry.path)
