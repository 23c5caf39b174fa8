"""A sweep's folder, on disk or in a bucket. Paths inside it are relative, with `/`."""

import errno
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from sweep.errors import SweepError, UsageError
from sweep.text import resume_command

Names = list[str]
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_BAD_PLACE = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENAMETOOLONG}


class StorageStopped(SweepError):
    """The storage ended the run."""

    def __init__(self, problem: str, way_on: str = "") -> None:
        super().__init__(problem)
        self.way_on = way_on


class DiskFull(StorageStopped):
    """No room or no quota is left. What was written before is whole."""


def trial_path(number: int) -> str:
    return f"trials/{number:04d}"


def log_path(number: int, rank: int = 0) -> str:
    return f"{trial_path(number)}/{f'rank-{rank}' if rank else 'output'}.log"


def checkpoint_path(number: int, step: int, attempt: int) -> str:
    """Give the path of a step's checkpoint.

    Named by attempt too, so that a repeated step never overwrites a journalled checkpoint.
    """
    return f"{trial_path(number)}/checkpoints/step-{step}.{attempt}"


class Folder:
    """A folder on disk. `open_folder` takes a location that may be a URL."""

    is_local = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if re.match(r"\w+://", os.fspath(path)):  # or it would be a relative path
            raise ValueError(f"{path} is a URL: use open_folder")
        self.location = os.path.abspath(os.path.expanduser(path))
        self._is_made = os.path.isdir(self.location)  # then no write makes it again

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.location!r})"

    def __str__(self) -> str:
        return self.location

    def uri(self, rel: str = "") -> str:
        return f"{self.location}/{rel}" if rel else self.location

    def expect_answers(self) -> None:
        """Note that the driver has reached this storage, so silence is an outage to wait out."""

    def exists(self, rel: str) -> bool:
        return os.path.exists(self.uri(rel))

    def list(self, rel: str = "") -> Names:
        """List the sorted names directly in a folder; none if it is absent."""
        with self.explained("read", rel), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(self.uri(rel)))
        return []

    def files(self, rel: str) -> Names:
        """List the paths of all files below a folder."""
        return sorted(self.sizes(rel).keys() - {rel})

    def sizes(self, rel: str) -> dict[str, int]:
        """Give the bytes of each file at or below a path. Links to folders are not followed."""
        with self.explained("read", rel):
            return dict(_sizes(self.uri(rel), rel))

    def size(self, rel: str) -> tuple[int, int]:
        """Count the files at or below a path, and their bytes."""
        sizes = self.sizes(rel)
        return len(sizes), sum(sizes.values())

    def read_bytes(self, rel: str) -> bytes:
        """Read a file. Raises FileNotFoundError if it is absent."""
        with self.explained("read", rel):
            return Path(self.uri(rel)).read_bytes()

    def modified(self, rel: str) -> float | None:
        """Say when a file was last written, by the storage's clock."""
        # Opened first, because NFS answers a bare stat from its cache.
        with (
            self.explained("read", rel),
            suppress(FileNotFoundError),
            open(self.uri(rel), "rb") as file,
        ):
            return os.fstat(file.fileno()).st_mtime
        return None

    def touch(self, rel: str) -> None:
        with self.explained("write", rel):
            Path(self.uri(rel)).touch()

    def write_bytes(self, rel: str, data: bytes) -> None:
        """Write a file, atomically and durably."""
        with self._staged(rel) as partial:
            partial.write_bytes(data)

    def write_private(self, rel: str, data: bytes) -> None:
        """Write a file that only its owner can read. In a bucket, its policy decides."""
        if not self.is_local:
            return self.write_bytes(rel, data)
        with self._staged(rel) as partial:
            partial.touch(0o600)
            partial.write_bytes(data)

    def put(self, source: str | os.PathLike[str], rel: str, link: bool = False) -> None:
        """Copy a file or a folder in, in place of what is there. It appears whole or not at all.

        With `link`, files on the same disk are linked, so their source must never change.
        """
        with self._staged(rel) as partial:
            _copy(Path(source), partial, link)

    def fetch(self, rel: str, scratch: Path) -> Path:
        """Give a local path with this content. Raises FileNotFoundError if there is none."""
        os.stat(self.uri(rel))
        return Path(self.uri(rel))

    def remove(self, rel: str) -> None:
        """Remove a file or a folder. If some of it must stay, the rest goes before this raises."""
        with self.explained("remove", rel):
            _remove(Path(self.uri(rel)))

    @contextmanager
    def explained(self, verb: str, rel: str) -> Iterator[None]:
        """Turn the system's errors into ones that name the place and the fix."""
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            failure = f"Cannot {verb} {self.uri(rel)}: {error.strerror or error}."
            if error.errno in _NO_ROOM:
                raise DiskFull(
                    f"The disk is full. {failure}",
                    "What was recorded is whole. Free some space or move the folder, then:"
                    f"  {resume_command(self.location)}",
                ) from error
            if error.errno in _BAD_PLACE:
                raise UsageError(
                    f"{failure} Check the path and its permissions, or choose another sweep.dir."
                ) from error
            raise SweepError(failure) from error

    @contextmanager
    def _staged(self, rel: str) -> Iterator[Path]:
        target = Path(self.uri(rel))
        partial, old = (target.with_name(f".{target.name}.{token_hex(4)}.partial") for _ in "12")
        with self.explained("write", rel):
            _make_folder(target.parent, Path(self.location) if self._is_made else None)
            self._is_made = True
            try:
                yield partial
                for path in [*partial.rglob("*"), partial]:
                    sync(path)
                if target.is_dir() or (partial.is_dir() and target.exists()):
                    target.rename(old)
                partial.replace(target)
                sync(target.parent)
            finally:
                for leftover in (partial, old):
                    with suppress(OSError):  # NFS keeps a file that is open somewhere
                        _remove(leftover)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _make_folder(path: Path, root: Path | None) -> None:
    if not path.exists():
        if path == root:
            raise SweepError(
                f"{root} was moved or removed while its sweep ran. Resume it where it is now."
            )
        _make_folder(path.parent, root)
        try:
            path.mkdir(exist_ok=True)
        except FileNotFoundError as error:  # under /proc, or below a dangling link
            raise NotADirectoryError(errno.ENOTDIR, f"{path} cannot be created") from error
        with suppress(PermissionError):
            sync(path.parent)
    elif not path.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a folder")


def _copy(source: Path, target: Path, link: bool) -> None:
    # Not copytree, which folds its errors into one that hides a full disk.
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy(child, target / child.name, link)
    else:
        (link_or_copy if link else shutil.copyfile)(source, target)


def _sizes(path: str, rel: str) -> Iterator[tuple[str, int]]:
    with suppress(FileNotFoundError, NotADirectoryError):
        if not os.path.isdir(path):
            yield rel, os.stat(path).st_size
        for name in os.listdir(path):
            if not (os.path.islink(child := f"{path}/{name}") and os.path.isdir(child)):
                yield from _sizes(child, posixpath.join(rel, name))


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)  # all that can go
            shutil.rmtree(path)  # says why the rest cannot
        else:
            path.unlink()
