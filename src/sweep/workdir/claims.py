"""Remembers which trial made each file outside the working copies."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from sweep.record.folder import Folder

COMMON = "*"  # in place of a trial: they add to the file in turn, as to a log or a database


def claims_of(folder: Folder) -> "Claims":
    """Those of a sweep in a bucket are known to one node only."""
    if folder.is_local:
        return Claims(Path(folder.uri("logs/claims")))
    key = hashlib.sha256(folder.location.encode()).hexdigest()[:16]
    return Claims(Path(tempfile.gettempdir(), f"sweep-claims-{key}"))


class Claims:
    """A tree that mirrors the file system. Each file in it names a trial."""

    def __init__(self, folder: Path) -> None:
        self._root, self._shared = str(folder / "files"), folder / "shared"

    def owner(self, path: str) -> str | None:
        with suppress(OSError):
            return Path(self._root + path).read_text() or None  # empty on a full disk
        return None

    def any_below(self, path: str) -> bool:
        return os.path.exists(self._root + path)

    def set(self, path: str, owner: str) -> None:
        with suppress(OSError):  # such as a file where there was a folder
            os.makedirs(os.path.dirname(self._root + path), exist_ok=True)
            Path(self._root + path).write_text(owner)

    def drop(self, path: str) -> None:
        with suppress(OSError):
            os.unlink(self._root + path)
            os.rmdir(os.path.dirname(self._root + path))

    def shared(self) -> list[str]:
        """List the shared paths that trials have made, and so that no snapshot may have."""
        with suppress(FileNotFoundError):
            return os.fsdecode(self._shared.read_bytes()).split("\0")[:-1]
        return []

    def add_shared(self, path: str) -> None:
        self._shared.parent.mkdir(parents=True, exist_ok=True)
        with self._shared.open("ab") as file:
            file.write(os.fsencode(path) + b"\0")
