"""A sweep's folder in S3, or in a store that speaks its protocol."""

import os
import re
from functools import lru_cache
from typing import Any

from sweep.errors import SweepError, UsageError
from sweep.record.bucket import Bucket
from sweep.record.folder import DiskFull
from sweep.record.outage import Unavailable
from sweep.text import resume_command

_PART = 10 * 2**20  # pyarrow uploads a larger object in parts
_MOST_PARTS = 10_000
_DENIED = re.compile("ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|HTTP status 403")
_THROTTLED = re.compile("SLOW_DOWN|THROTTLING|reduce your request rate|HTTP status (429|503)")
_PASSING = re.compile(
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|internal error"
    r"|HTTP status (408|429|5(?!01|05)\d\d)"
)


class S3Bucket(Bucket):
    largest_object = _MOST_PARTS * _PART
    url_form = (
        "An S3 folder is written s3://BUCKET/PATH, with no keys, options or empty parts."
        " Set AWS_ENDPOINT_URL, AWS_REGION and the credentials in the environment."
    )

    def _endpoint(self) -> str | None:
        return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")

    def _store(self, upload: int = 0) -> Any:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        # Only pyarrow can repeat one part. Without that, a huge file might never get through.
        attempts = 4 if upload > _PART else 1
        return _connect(self._bucket, self._endpoint(), region, attempts, os.getpid())

    def _store_error(self, error: Exception, verb: str, rel: str) -> Exception | None:
        text, place = str(error), self._endpoint() or "AWS"
        if not isinstance(error, OSError) or (error.errno and "AWS Error" not in text):
            return None
        failure = f"Cannot {verb} {self.uri(rel)}: {text[max(text.find('AWS Error'), 0) :]}"
        if "NO_SUCH_BUCKET" in text:
            return UsageError(
                f"There is no bucket {self._bucket} at {place}. Correct sweep.dir, or create it:"
                f"  aws s3 mb s3://{self._bucket}"
            )
        if "NO_SUCH_KEY" in text or isinstance(error, FileNotFoundError):
            return FileNotFoundError(self.uri(rel))
        if _DENIED.search(text):
            return UsageError(
                f"{failure}\nCheck the credentials (AWS_ACCESS_KEY_ID and"
                " AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) and the bucket's policy."
            )
        if re.search("Quota|StorageFull|HTTP status 507", text):
            return DiskFull(
                f"The bucket is full. {failure}",
                "What was recorded is whole. Free some space,"
                f" then:  {resume_command(self.location)}",
            )
        failure += (
            f"\nCheck that {place} can be reached, and the values of"
            " AWS_ENDPOINT_URL and AWS_REGION."
        )
        if (throttled := bool(_THROTTLED.search(text))) or _PASSING.search(text):
            return Unavailable(failure, throttled)
        return SweepError(failure)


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
