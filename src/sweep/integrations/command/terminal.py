"""Splits a program's output into the lines and the redraws that a terminal would show."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_BREAK = re.compile(r"(\r*\n|[\r\x08]+|\x1b\[\d*[AFG])")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST_LINE = 2**20


class Line(NamedTuple):
    text: str
    redrawn: bool  # it is one state of a progress bar
    ends: bool  # the cursor then leaves its row


class Terminal:
    def __init__(self) -> None:
        self._rest = ""
        self._returned = False  # the cursor went back in this row
        self._above = 0  # rows that it has gone up

    def feed(self, text: str, last: bool = False) -> Iterator[Line]:
        """Give the lines that this text completes."""
        text = self._rest + text + "\n" * last
        whole = text.rstrip("\r")  # a line feed may follow
        *parts, rest = _BREAK.split(whole)
        self._rest = (rest + text[len(whole) :])[-_LONGEST_LINE:]
        for part, move in zip(parts[::2], parts[1::2], strict=True):
            down, up = move[-1] == "\n", move[-1] in "AF"
            redrawn = self._returned or self._above > 0 or not down
            yield Line(_COLOURS.sub("", part), redrawn, down or up)
            self._returned = not down
            self._above = max(0, self._above + (int(move[2:-1] or 1) if up else -down))
