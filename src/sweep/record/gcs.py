"""A sweep's folder in Google Cloud Storage."""

import os
import re
from datetime import timedelta
from functools import lru_cache
from typing import Any

from sweep.errors import SweepError, UsageError
from sweep.record.bucket import Bucket
from sweep.record.outage import Unavailable

_STATUS = re.compile(r"google::cloud::Status\((\w+): (.*)", re.DOTALL)
_PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL", "ABORTED", "RESOURCE_EXHAUSTED")
_LARGE = 2**25  # bytes, beyond which an upload takes several requests


class GcsBucket(Bucket):
    largest_object = 5 * 2**40
    lists_folders = False
    queues_writes = False  # and pyarrow would hide a flush's error, and with it the upload's
    url_form = (
        "A folder in Google Cloud Storage is written gs://BUCKET/PATH, with no keys, options or"
        " empty parts."
    )

    def _endpoint(self) -> str | None:
        return os.environ.get("STORAGE_EMULATOR_HOST")

    def _store(self, upload: int = 0) -> Any:
        # Only pyarrow can repeat one of those. Its default of 15 minutes would be deaf to signals.
        return _connect(self._endpoint(), 30 if upload > _LARGE else 1, os.getpid())

    def _read(self, rel: str, start: int, most: int) -> tuple[bytes, int]:
        if not start:  # a stream takes one request. A file takes three, and one holds the GIL.
            with self._store().open_input_stream(self._key(rel), compression=None) as stream:
                if len(piece := stream.read(most)) < most:
                    return piece, len(piece)
        return super()._read(rel, start, most)

    def _store_error(self, error: Exception, verb: str, rel: str) -> Exception | None:
        if isinstance(error, SweepError) or not (found := _STATUS.search(str(error))):
            return None
        status, text = found.groups()
        failure = f"Cannot {verb} {self.uri(rel)}: {status}: {text}"
        if status == "NOT_FOUND" and verb == "write":
            return UsageError(
                f"There is no bucket {self._bucket}. Correct sweep.dir, or create it:"
                f"  gcloud storage buckets create gs://{self._bucket}"
            )
        if status == "NOT_FOUND":
            return FileNotFoundError(self.uri(rel))
        credentials = (
            "the credentials (GOOGLE_APPLICATION_CREDENTIALS, or"
            " `gcloud auth application-default login`)"
        )
        if status in ("PERMISSION_DENIED", "UNAUTHENTICATED"):
            return UsageError(f"{failure}\nCheck {credentials} and the bucket's policy.")
        # With no credentials the client asks for a machine's own, and hears nothing.
        place = self._endpoint() or "Google Cloud"
        failure += f"\nCheck that {place} can be reached, and {credentials}."
        if status in _PASSING:
            return Unavailable(failure, throttled=status == "RESOURCE_EXHAUSTED")
        return SweepError(failure)


@lru_cache
def _connect(emulator: str | None, retry_seconds: int, pid: int) -> Any:
    """Make one client a process: a forked child must not share its parent's connections."""
    try:
        from pyarrow.fs import GcsFileSystem
    except ImportError:
        raise UsageError(
            "This build of pyarrow has no gs://. Install PyPI's:  "
            "pip install --force-reinstall pyarrow"
        ) from None

    options: dict[str, Any] = {"retry_time_limit": timedelta(seconds=retry_seconds)}
    if emulator:  # which needs no credentials, so none are looked for
        scheme, _, address = emulator.rpartition("://")
        options |= {"anonymous": True, "scheme": scheme or "http", "endpoint_override": address}
    return GcsFileSystem(**options)
