"""Writes a rank's log from outside its process: masked, and within a limit.

Only a pipe sees what C code and child processes print, and its reader outlives a crash.
"""

import os
import select
import socket
import threading
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweep.config.secrets.mask import Mask
from sweep.config.secrets.streams import Pieces

LIMIT = 32 * 2**20
KEPT = 8 * 2**20  # of its start, and at least of its end
GAP = b"\n[sweep: the middle of this log is left out, as it grew too long]\n"
_CHUNK = 2**16
_MOST_IN_A_PIPE = 16  # chunks
_PATIENCE = 10.0


class LogPipe:
    """Made before a rank is forked. The rank calls `attach`, and its parent `copying`."""

    def __init__(self) -> None:
        self._output, self._input = os.pipe()
        self._ranks_end, self._parents_end = socket.socketpair()

    def attach(self) -> None:
        """Send this process's output here.

        The other end stays open too, so that the parent's death is no error of the task's.
        """
        self._parents_end.close()
        os.dup2(self._input, 1)
        os.dup2(self._input, 2)

    def settle(self) -> None:
        """Wait until the log has all that was written so far."""
        with suppress(OSError):
            self._ranks_end.settimeout(_PATIENCE)
            self._ranks_end.send(b"?")
            self._ranks_end.recv(1)

    @contextmanager
    def copying(self, log: Path, mask: Mask) -> Iterator[None]:
        thread = threading.Thread(target=self._copy, args=(_File(log), Pieces(mask)), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ranks_end.shutdown(socket.SHUT_WR)
            thread.join()
            self._ranks_end.close()
            self._parents_end.close()
            os.close(self._output)
            os.close(self._input)

    def _copy(self, file: "_File", pieces: Pieces) -> None:
        decoder = getincrementaldecoder("utf-8")("surrogateescape")
        os.set_blocking(self._output, False)
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        poll.register(self._parents_end, select.POLLIN)
        going = True
        while going:
            asked = any(descriptor != self._output for descriptor, _ in poll.poll())
            with suppress(BlockingIOError):
                for _ in range(_MOST_IN_A_PIPE):
                    file.write(pieces.feed(decoder.decode(os.read(self._output, _CHUNK))))
            if asked:
                file.write(pieces.feed("", last=True))
                if going := bool(self._parents_end.recv(1)):
                    self._parents_end.send(b"!")
        file.close()


class _File:
    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, -1
        self._heading, self._start = b"", 0  # this attempt's first line, and where that is

    def write(self, text: str) -> None:
        data = text.encode(errors="surrogateescape")
        with suppress(OSError):  # a full disk shows elsewhere, and must not block the trial
            if data and self._descriptor < 0:  # the rank has made the folder by now
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                self._heading = data[:200].partition(b"\n")[0] + b"\n"
                self._start = os.fstat(self._descriptor).st_size
            if data:
                if os.lseek(self._descriptor, 0, os.SEEK_END) + len(data) > LIMIT:
                    self._drop_middle()
                os.write(self._descriptor, data)

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._descriptor)

    def _drop_middle(self) -> None:
        cut = os.fstat(self._descriptor).st_size - KEPT
        end = os.pread(self._descriptor, KEPT, cut)
        gap = GAP + self._heading * (KEPT <= self._start < cut)  # for `logs --attempt`
        if self._start >= KEPT:
            self._start = KEPT + max(self._start - cut + len(gap), 0)
        os.ftruncate(self._descriptor, KEPT)
        os.lseek(self._descriptor, 0, os.SEEK_END)
        os.write(self._descriptor, gap + end)
