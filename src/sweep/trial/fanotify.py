"""Asks Linux which files this process writes in some folders, whatever library it uses.

inotify does not say who wrote. fanotify does, with no privileges since Linux 5.13.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress

_INIT = 0x1 | 0x2 | 0xC00  # FAN_CLOEXEC, FAN_NONBLOCK, FAN_REPORT_DFID_NAME
_ADD = 0x1 | 0x8  # FAN_MARK_ADD, FAN_MARK_ONLYDIR
_WRITES = 0x2 | 0x80  # FAN_MODIFY, FAN_MOVED_TO
_CREATE, _ON_CHILD, _ON_FOLDER = 0x100, 0x08000000, 0x40000000
_HERE, _FOLLOW = -100, 0x400  # AT_FDCWD, AT_SYMLINK_FOLLOW
_EVENT = struct.Struct("=IBBHQii")
_INFO = 12  # bytes of a record's header and file system id, before its handle
_LONGEST_HANDLE = 128


class Fanotify:
    """Watches folders, without their subfolders. Where the system refuses, it sees nothing."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._folders: dict[bytes, str] = {}  # by handle
        self._descriptor = -1
        with suppress(AttributeError):
            self._descriptor = self._libc.fanotify_init(_INIT, os.O_RDONLY)

    @property
    def works(self) -> bool:
        return self._descriptor >= 0

    def __len__(self) -> int:
        return len(self._folders)

    def watch(self, folder: str) -> None:
        if not self.works:
            return
        path, mount = os.fsencode(folder), ctypes.c_int()
        handle = ctypes.create_string_buffer(struct.pack("I", _LONGEST_HANDLE), 8 + _LONGEST_HANDLE)
        mask = ctypes.c_uint64(_WRITES | _CREATE | _ON_CHILD | _ON_FOLDER)
        if not (
            self._libc.name_to_handle_at(_HERE, path, handle, ctypes.byref(mount), _FOLLOW)
            or self._libc.fanotify_mark(self._descriptor, _ADD, mask, _HERE, path)
        ):
            self._folders[_handle(handle.raw)] = folder

    def read(self) -> Iterator[tuple[str, bool]]:
        """Give (path, is a folder) for files that we wrote, and for folders that anyone made."""
        while self.works:
            try:
                data = os.read(self._descriptor, 2**16)
            except OSError:  # no more for now
                return
            while data:
                length, _, _, header, mask, _, pid = _EVENT.unpack_from(data)
                record, data = data[header + _INFO : length], data[length:]
                is_folder = bool(mask & _ON_FOLDER)
                if record and (is_folder or (mask & _WRITES and pid == os.getpid())):
                    handle = _handle(record)
                    name = os.fsdecode(record[len(handle) :].partition(b"\0")[0])
                    if folder := self._folders.get(handle):
                        yield os.path.join(folder, name), is_folder


def _handle(data: bytes) -> bytes:
    """Cut a `struct file_handle` from the start of these bytes."""
    return data[: 8 + struct.unpack_from("I", data)[0]]
