"""Sums up the content of a checkpoint, so that damage shows where its size does not."""

import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

Checksum = tuple[int, int]  # the number of files, and the CRC-32 of them all
_PIECE = 2**22


def checksum(folder: Path) -> Checksum:
    files, crc = list(_files(folder)), 0
    for path in files:
        with path.open("rb", buffering=0) as file:
            while piece := file.read(_PIECE):
                crc = zlib.crc32(piece, crc)
    return len(files), crc


def has_changed(folder: Path, written: Checksum | None) -> bool:
    """Say whether the files differ from those that were written. With added ones, none can tell."""
    if written is None or sum(1 for _ in _files(folder)) > written[0]:
        return False
    return checksum(folder) != tuple(written)


def checksum_during(store: Callable[[], None], folder: Path) -> Checksum | None:
    """Store a folder while a thread sums it up. One that changes meanwhile has no checksum."""
    before = _stamps(folder)
    with ThreadPoolExecutor(1, "sweep-checksum") as thread:
        summed = thread.submit(checksum, folder)
        store()
    return summed.result() if not summed.exception() and before == _stamps(folder) else None


def _stamps(folder: Path) -> list[tuple[int, int]] | None:
    with suppress(OSError):
        return [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, _files(folder))]
    return None


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield from _files(path) if path.is_dir() else [path]
