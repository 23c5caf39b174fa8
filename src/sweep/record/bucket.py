"""A sweep's folder in an object store, through one of pyarrow's file systems."""

import io
import math
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from sweep.errors import SweepError, UsageError
from sweep.record.folder import Folder, Names
from sweep.record.outage import Patience, T, Unavailable, briefly

_PIECE = 2**25
_CONTINUED = re.compile(r"\.sweep-part-\d+$")
_stores: dict[tuple[str, str | None, str], Patience] = {}


class Bucket(Folder, ABC):
    """A sweep's folder in an object store.

    An object appears whole. A folder does not, so trust one only once it is journalled.
    Requests are repeated through an outage, and any thread may make them.
    A file that is larger than an object can be goes on in `NAME.sweep-part-1`, and so on.
    """

    is_local = False
    largest_object: int
    url_form: str  # how a location is written
    lists_folders = True  # a listing of one level shows folders that no object stands for
    queues_writes = True  # a stream holds what is written in memory, until it is flushed

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location).rstrip("/")
        self._scheme, _, self._root = self.location.partition("://")
        self._bucket = self._root.partition("/")[0]
        if not re.fullmatch(r"[\w.-]+(/[^/?]+)*", self._root):
            raise UsageError(self.url_form)

    @abstractmethod
    def _endpoint(self) -> str | None:
        """Give the store's address, if the environment names one."""

    @abstractmethod
    def _store(self, upload: int = 0) -> Any:
        """Give this process's file system. `upload` is the size of what it is to write."""

    @abstractmethod
    def _store_error(self, error: Exception, verb: str, rel: str) -> Exception | None:
        """Word a failure of the store's. None: the error is not the store's."""

    def expect_answers(self) -> None:
        self._patience.reached = True

    def exists(self, rel: str) -> bool:
        return self._info(rel).type.name != "NotFound"

    def list(self, rel: str = "") -> Names:
        start = len(self._key(rel)) + 1
        paths = (info.path[start:] for info in self._listing(rel, not self.lists_folders))
        return sorted({_CONTINUED.sub("", path.partition("/")[0]) for path in paths})

    def sizes(self, rel: str) -> dict[str, int]:
        info, sizes = self._info(rel), Counter[str]()
        for each in self._objects(rel, info) if info.is_file else self._listing(rel, True):
            if each.is_file:
                sizes[_CONTINUED.sub("", each.path[len(self._root) + 1 :])] += each.size
        return dict(sizes)

    def read_bytes(self, rel: str) -> bytes:
        # pyarrow asks for the size first, and fails obscurely if the object then goes or changes.
        try:
            return b"".join(self._pieces(rel))
        except SweepError as error:
            if isinstance(error, Unavailable):
                raise
        return b"".join(self._pieces(rel))

    def modified(self, rel: str) -> float | None:
        nanoseconds = self._info(rel).mtime_ns
        return None if nanoseconds is None else nanoseconds / 1e9

    def touch(self, rel: str) -> None:
        self.write_bytes(rel, b"")

    def write_bytes(self, rel: str, data: bytes) -> None:
        self._write(rel, io.BytesIO(data), 0, len(data))

    def put(self, source: str | os.PathLike[str], rel: str, link: bool = False) -> None:
        info = None if os.path.isdir(source) else self._info(rel)
        if not info or info.type.name == "Directory" or info.size == self.largest_object:
            self.remove(rel)
        self._upload(Path(source), rel)

    def fetch(self, rel: str, scratch: Path) -> Path:
        info = self._info(rel)
        if info.type.name == "NotFound":
            raise FileNotFoundError(self.uri(rel))
        with Folder(scratch).explained("download to", rel):
            if not info.is_file:
                (scratch / rel).mkdir(parents=True, exist_ok=True)
            for path in [rel] if info.is_file else self.files(rel):
                (scratch / path).parent.mkdir(parents=True, exist_ok=True)
                with open(scratch / path, "wb") as file:
                    file.writelines(self._pieces(path))
        return scratch / rel

    def remove(self, rel: str) -> None:
        info = self._info(rel)
        with suppress(FileNotFoundError):
            for each in self._objects(rel, info):
                self._ask("remove", rel, partial(self._delete, each.path))
            if info.type.name == "Directory":
                self._ask("remove", rel, lambda: self._store().delete_dir(self._key(rel)))

    @contextmanager
    def explained(self, verb: str, rel: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if worded := self._store_error(error, verb, rel):
                raise worded from error
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise SweepError(f"Cannot {verb} {self.uri(rel)}: {error}") from error
            raise

    @property
    def _patience(self) -> Patience:
        return _stores.setdefault((self._scheme, self._endpoint(), self._bucket), Patience())

    def _key(self, rel: str) -> str:
        return f"{self._root}/{rel}" if rel else self._root

    def _ask(self, verb: str, rel: str, request: Callable[[], T]) -> T:
        return self._patience.retry(self.location, self.explained(verb, rel)(request))

    def _info(self, rel: str) -> Any:
        return self._ask("read", rel, lambda: self._store().get_file_info(self._key(rel)))

    def _delete(self, key: str) -> None:
        self._store().delete_file(key)

    def _listing(self, rel: str, recursive: bool) -> Any:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._key(rel), allow_not_found=True, recursive=recursive)
        return self._ask("read", rel, lambda: self._store().get_file_info(selector))

    def _objects(self, rel: str, info: Any) -> Iterator[Any]:
        """Describe a file's objects, given its first."""
        for index in count(1):
            if info.is_file:
                yield info
            if info.size != self.largest_object:
                return
            info = self._info(_part(rel, index))

    def _read(self, rel: str, start: int, most: int) -> tuple[bytes, int]:
        """Read a piece of an object, and give the object's size too."""
        # Each try opens anew: to an open file, an object that has gone looks like an outage.
        with self._store().open_input_file(self._key(rel)) as file:
            return file.read_at(min(file.size() - start, most), start), file.size()

    def _pieces(self, rel: str) -> Iterator[bytes]:
        for index in count():
            start, size = 0, 1
            while start < size:
                read = partial(self._read, _part(rel, index), start, _PIECE)
                piece, size = self._ask("read", rel, read)
                start += _PIECE
                yield piece
            if size != self.largest_object or not self.exists(_part(rel, index + 1)):
                return

    def _upload(self, source: Path, rel: str) -> None:
        if not source.is_dir():
            with open(source, "rb") as file:
                size, most = file.seek(0, os.SEEK_END), self.largest_object
                # The first goes last, so that the file appears whole.
                for index in reversed(range(math.ceil(size / most) or 1)):
                    start = index * most
                    self._write(_part(rel, index), file, start, min(size - start, most))
        elif children := sorted(source.iterdir()):
            for child in children:
                self._upload(child, posixpath.join(rel, child.name))
        else:
            self._ask("write", rel, lambda: self._store().create_dir(self._key(rel)))

    def _write(self, rel: str, file: BinaryIO, start: int, size: int) -> None:
        def send() -> None:
            file.seek(start)
            store = self._store(upload=size)
            try:
                # By default pyarrow would compress whatever is named *.gz.
                with store.open_output_stream(self._key(rel), compression=None) as stream:
                    while piece := file.read(min(_PIECE, start + size - file.tell())):
                        stream.write(piece)
                        if self.queues_writes:
                            stream.flush()
            except BaseException as error:
                # pyarrow cannot abort. Unless the store failed, it has committed what it had.
                if not (isinstance(error, Exception) and self._store_error(error, "write", rel)):
                    with suppress(SweepError), briefly():
                        self.remove(rel)
                raise

        self._ask("write", rel, send)


def _part(rel: str, index: int) -> str:
    return f"{rel}.sweep-part-{index}" if index else rel
