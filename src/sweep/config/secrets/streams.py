"""Masks text that comes in pieces, and all that this process prints."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from sweep.config.job import Job
from sweep.config.secrets.mask import Mask, guard, hide
from sweep.errors import SweepError

_LONGEST_LINE, _LONGEST_SECRET = 2**16, 2**13


class Pieces:
    """Holds back an unfinished line, as the rest of a secret may follow."""

    def __init__(self, mask: Mask) -> None:
        self._mask, self._rest = mask, ""

    def feed(self, text: str, last: bool = False) -> str:
        text = self._rest + text
        end = len(text) if last else max(text.rfind("\n"), text.rfind("\r")) + 1
        if len(text) - end > _LONGEST_LINE:
            text = self._mask.text(text)
            self._rest = text[-_LONGEST_SECRET:]
            return text[:-_LONGEST_SECRET]
        self._rest = text[end:]
        return self._mask.text(text[:end])


class _Masked:
    def __init__(self, stream: TextIO, mask: Mask) -> None:
        self._stream, self._pieces = stream, Pieces(mask)

    def write(self, text: str) -> int:
        self._stream.write(self._pieces.feed(text))
        return len(text)

    def flush(self) -> None:
        self._stream.write(self._pieces.feed("", last=True))
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _MaskedFormatter(logging.Formatter):
    def __init__(self, inner: logging.Formatter | None) -> None:
        self._inner = inner or logging.Formatter()

    def format(self, record: logging.LogRecord) -> str:
        return hide(self._inner.format(record))


def mask_log_files() -> None:
    """Mask the files that `logging` writes to by now, such as Hydra's log of a job."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.FileHandler):
            handler.setFormatter(_MaskedFormatter(handler.formatter))


@contextmanager
def masked_output(job: Job) -> Iterator[None]:
    """Mask what is printed inside, and the message of our errors."""
    mask = guard(job)
    streams: list[Any] = [
        _Masked(each, mask) if mask else each for each in (sys.stdout, sys.stderr)
    ]
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    except SweepError as error:
        error.args = tuple(mask.text(str(each)) for each in error.args)
        raise
    finally:
        for stream in streams:
            with suppress(OSError, ValueError):
                stream.flush()
