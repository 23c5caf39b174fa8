"""Opens a sweep's folder from its path or URL."""

import os

from sweep.errors import UsageError
from sweep.record.folder import Folder
from sweep.record.gcs import GcsBucket
from sweep.record.s3 import S3Bucket


def open_folder(location: str | os.PathLike[str]) -> Folder:
    """Give the folder on disk, or the bucket, that a location names. Creates nothing."""
    scheme, is_url, path = os.fspath(location).partition("://")
    if not is_url:
        return Folder(location)
    if scheme == "file":
        return Folder(path)
    if scheme == "s3":
        return S3Bucket(location)
    if scheme == "gs":
        return GcsBucket(location)
    raise UsageError(
        f"A sweep's folder is a path, an s3:// URL or a gs:// URL, but {location} is none of these."
        " Use one of them, or mount that storage in a way that can rename folders."
    )
