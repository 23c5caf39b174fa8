"""A sweep's folder in S3, or in a store that speaks its protocol."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from sweep.errors import SweepError, UsageError, resume_command
from sweep.record.folder import DiskFull, Folder, Names
from sweep.record.outage import Patience, T, Unavailable, briefly

_PIECE = 2**25
_PART = 10 * 2**20  # pyarrow uploads a larger object in parts
_DENIED = re.compile("ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|HTTP status 403")
_THROTTLED = re.compile("SLOW_DOWN|THROTTLING|reduce your request rate|HTTP status (429|503)")
_PASSING = re.compile(
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|internal error"
    r"|HTTP status (408|429|5(?!01|05)\d\d)"
)
_stores: dict[tuple[str | None, str], Patience] = {}


class Bucket(Folder):
    """A sweep's folder in S3.

    An object appears whole. A folder does not, so trust one only once it is journalled.
    Requests are repeated through an outage, and any thread may make them.
    """

    is_local = False

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location).rstrip("/")
        self._root = self.location.removeprefix("s3://")
        if not re.fullmatch(r"[\w.-]+(/[^/?]+)*", self._root):
            raise UsageError(
                "An S3 folder is written s3://BUCKET/PATH, with no keys, options or empty parts."
                " Set AWS_ENDPOINT_URL, AWS_REGION and the credentials in the environment."
            )

    def expect_answers(self) -> None:
        self._patience.reached = True

    def exists(self, rel: str) -> bool:
        return self._info(rel).type.name != "NotFound"

    def list(self, rel: str = "") -> Names:
        return sorted({info.base_name for info in self._listing(rel, recursive=False)})

    def sizes(self, rel: str) -> dict[str, int]:
        info = self._info(rel)
        found = [info] if info.is_file else self._listing(rel, recursive=True)
        return {each.path[len(self._root) + 1 :]: each.size for each in found if each.is_file}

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
        self._write(rel, io.BytesIO(data))

    def put(self, source: str | os.PathLike[str], rel: str, link: bool = False) -> None:
        if os.path.isdir(source) or self._info(rel).type.name == "Directory":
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
        kind = self._info(rel).type.name
        with suppress(FileNotFoundError):
            if kind == "File":
                self._ask("remove", rel, lambda: self._store().delete_file(self._key(rel)))
            elif kind == "Directory":
                self._ask("remove", rel, lambda: self._store().delete_dir(self._key(rel)))

    @contextmanager
    def explained(self, verb: str, rel: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            text = str(error)
            failure = f"Cannot {verb} {self.uri(rel)}: {text[max(text.find('AWS Error'), 0) :]}"
            if "NO_SUCH_BUCKET" in text:
                raise UsageError(
                    f"There is no bucket {self._bucket} at {_endpoint() or 'AWS'}. Correct"
                    f" sweep.dir, or create it:  aws s3 mb s3://{self._bucket}"
                ) from error
            if "NO_SUCH_KEY" in text:
                raise FileNotFoundError(self.uri(rel)) from error
            if _DENIED.search(text):
                raise UsageError(
                    f"{failure}\nCheck the credentials (AWS_ACCESS_KEY_ID and"
                    " AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) and the bucket's policy."
                ) from error
            if re.search("Quota|StorageFull|HTTP status 507", text):
                raise DiskFull(
                    f"The bucket is full. {failure}",
                    "What was recorded is whole. Free some space,"
                    f" then:  {resume_command(self.location)}",
                ) from error
            failure += (
                f"\nCheck that {_endpoint() or 'AWS'} can be reached, and the values of"
                " AWS_ENDPOINT_URL and AWS_REGION."
            )
            if (throttled := bool(_THROTTLED.search(text))) or _PASSING.search(text):
                raise Unavailable(failure, throttled) from error
            raise SweepError(failure) from error

    @property
    def _bucket(self) -> str:
        return self._root.partition("/")[0]

    @property
    def _patience(self) -> Patience:
        return _stores.setdefault((_endpoint(), self._bucket), Patience())

    def _store(self, attempts: int = 1) -> Any:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return _connect(self._bucket, _endpoint(), region, attempts, os.getpid())

    def _key(self, rel: str) -> str:
        return f"{self._root}/{rel}" if rel else self._root

    def _ask(self, verb: str, rel: str, request: Callable[[], T]) -> T:
        return self._patience.retry(self.location, self.explained(verb, rel)(request))

    def _info(self, rel: str) -> Any:
        return self._ask("read", rel, lambda: self._store().get_file_info(self._key(rel)))

    def _listing(self, rel: str, recursive: bool) -> Any:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._key(rel), allow_not_found=True, recursive=recursive)
        return self._ask("read", rel, lambda: self._store().get_file_info(selector))

    def _pieces(self, rel: str) -> Iterator[bytes]:
        def read(start: int) -> tuple[bytes, int]:
            # Each try opens anew: to an open file, an object that has gone looks like an outage.
            with self._store().open_input_file(self._key(rel)) as file:
                return file.read_at(min(file.size() - start, _PIECE), start), file.size()

        start, size = 0, 1
        while start < size:
            piece, size = self._ask("read", rel, partial(read, start))
            start += _PIECE
            yield piece

    def _upload(self, source: Path, rel: str) -> None:
        if not source.is_dir():
            with open(source, "rb") as file:
                self._write(rel, file)
        elif children := sorted(source.iterdir()):
            for child in children:
                self._upload(child, posixpath.join(rel, child.name))
        else:
            self._ask("write", rel, lambda: self._store().create_dir(self._key(rel)))

    def _write(self, rel: str, file: BinaryIO) -> None:
        def send() -> None:
            file.seek(0)
            piece = file.read(_PIECE)
            # Only pyarrow can repeat one part. Without that, a huge file might never get through.
            store = self._store(attempts=4 if len(piece) > _PART else 1)
            try:
                # By default pyarrow would compress whatever is named *.gz.
                with store.open_output_stream(self._key(rel), compression=None) as stream:
                    while piece:
                        stream.write(piece)
                        stream.flush()  # or the whole file would queue up in memory
                        piece = file.read(_PIECE)
            except BaseException as error:
                # pyarrow cannot abort. Unless the store failed, it has committed what it had.
                if not (isinstance(error, OSError) and "AWS Error" in str(error)):
                    with suppress(SweepError), briefly():
                        self.remove(rel)
                raise

        self._ask("write", rel, send)


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@lru_cache
def _connect(bucket: str, endpoint: str | None, region: str | None, attempts: int, pid: int) -> Any:
    """Make one client a process: a forked child must not share its parent's connections."""
    from pyarrow import fs

    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        allow_delayed_open=True,  # a small object is one request, not a multipart upload's three
        background_writes=True,  # otherwise an upload with a failed part is completed, cut short
        connect_timeout=10,
        request_timeout=10,  # of silence; a signal has to wait for it
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=attempts),
    )
