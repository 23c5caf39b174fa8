"""Opens a sweep's folder from its path or URL."""

import os

from sweep.errors import UsageError
from sweep.record.bucket import Bucket
from sweep.record.folder import Folder


def open_folder(location: str | os.PathLike[str]) -> Folder:
    """Give the folder on disk, or the bucket, that a location names. Creates nothing."""
    scheme, is_url, path = os.fspath(location).partition("://")
    if not is_url:
        return Folder(location)
    if scheme == "file":
        return Folder(path)
    if scheme == "s3":
        return Bucket(location)
    raise UsageError(
        f"A sweep's folder is a path or an s3:// URL, but {location} is neither."
        " Mount that storage and give its path."
    )
