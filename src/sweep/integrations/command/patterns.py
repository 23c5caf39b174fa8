"""Turns the output that matches `sweep.pattern` into reports: one for each evaluation."""

import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sweep.errors import UsageError
from sweep.integrations.command.terminal import Line, Terminal
from sweep.study.names import COUNTERS, POSITIONS
from sweep.trial.session import Session

_RANK_PREFIX = re.compile(r"\[(?:default|rank)(\d+)\]:")  # as `torchrun --tee` writes it
# How the ImageNet example, timm and torchvision show the part of an evaluation that is done.
_BATCH = re.compile(
    r"(?i)\b(?:test|val|eval)\w*(?: \(\w+\))?: +\[ *(\d+)/ *(\d+)\]\s+(?:time|eta)\b"
)
_PATIENCE = 10.0  # seconds for which another rank's value waits for rank 0's


@dataclass
class _Rank:
    """What one rank has printed."""

    position: dict[str, float] = field(default_factory=dict)
    score: str | None = None  # its latest
    in_new_bar: bool = False  # its row has so far been drawn without a score
    first_epoch: float | None = None
    counts: Counter[object] = field(default_factory=Counter)  # of its evaluations, by position


class _Evaluation(NamedTuple):
    rank: int
    values: dict[str, float]
    progress: float | None
    due: float


class Matcher:
    """Rank 0's values count. Another's do for an evaluation that rank 0 does not print."""

    def __init__(self, session: Session, pattern: str) -> None:
        self._session, self._metric = session, session.metric or ""
        self._pattern = compiled = re.compile(pattern)
        groups = range(1, compiled.groups + 1)
        places = {compiled.groupindex.get(name) for name in {*POSITIONS} - {self._metric}}
        self._score_groups = [each for each in groups if each not in places] or list(groups)
        if self._metric in compiled.groupindex:
            self._score_groups.insert(0, compiled.groupindex[self._metric])
        self._terminals: dict[int, Terminal] = defaultdict(Terminal)
        self._ranks: dict[int, _Rank] = defaultdict(_Rank)
        self._pending: dict[tuple[object, int], _Evaluation] = {}
        self._reported: set[tuple[object, int]] = set()

    def feed(self, rank: int, text: str, last: bool = False) -> None:
        for line in self._terminals[rank].feed(text, last):
            prefix = _RANK_PREFIX.match(line.text)
            self._read(int(prefix[1]) if prefix else rank, line)
        self._report(everything=False)

    def finish(self) -> None:
        for rank in sorted(self._terminals):
            self.feed(rank, "", last=True)
        self._report(everything=True)

    def _read(self, number: int, line: Line) -> None:
        rank, text = self._ranks[number], None
        batch = _BATCH.search(line.text)
        if (match := self._pattern.search(line.text)) and not (batch and batch[1] != batch[2]):
            values = _numbers(match.groupdict())
            rank.position |= {name: values.pop(name) for name in POSITIONS if name in values}
            if rank.first_epoch is None:
                rank.first_epoch = rank.position.get("epoch")
            text = next(filter(None, map(match.group, self._score_groups)), None)
        if text and not (line.redrawn and text == rank.score and not rank.in_new_bar):
            if score := _numbers({self._metric: text}):
                rank.score = text
                self._add(number, rank, values | score)
            elif line.ends:  # a bar may show a stand-in until it has the value
                raise UsageError(
                    f"sweep.pattern takes {text!r} for the score, which is no number, from the "
                    f"line:\n  {line.text[:300]}\n"
                    "Let its first group hold the number alone: ([-+.e0-9]+)"
                )
        if line.ends or line.text.strip():
            rank.in_new_bar = not (line.ends or text)

    def _add(self, number: int, rank: _Rank, values: dict[str, float]) -> None:
        counters = {name: value for name, value in rank.position.items() if name in COUNTERS}
        position = tuple(sorted(counters.items()))
        rank.counts[position] += 1
        if number and self._ranks[0].counts[position]:
            return
        if not number:  # ranks may redraw unequally often
            others = [k for k, each in self._pending.items() if k[0] == position and each.rank]
            for key in others:
                if key[1] > rank.counts[position]:
                    del self._pending[key]
        key = position, rank.counts[position]
        known = self._pending.get(key)
        if key not in self._reported and (not known or number < known.rank):
            due = time.monotonic() + _PATIENCE * bool(number)
            self._pending[key] = _Evaluation(number, counters | values, _progress(rank), due)

    def _report(self, everything: bool) -> None:
        for key, each in list(self._pending.items()):
            if each.due > time.monotonic() and not everything:
                return
            del self._pending[key]
            self._reported.add(key)
            self._session.report(each.values, progress=each.progress, source="pattern")


def _numbers(texts: dict[str, str | None]) -> dict[str, float]:
    numbers = {}
    for name, text in texts.items():
        with suppress(ValueError):
            numbers[name] = float((text or "").rstrip(".,;])}%"))
    return numbers


def _progress(rank: _Rank) -> float | None:
    """Give the share of training that is done. Epochs may count from 0."""
    position = rank.position
    if position.get("epochs") and "epoch" in position:
        return min(1.0, (position["epoch"] + (rank.first_epoch == 0)) / position["epochs"])
    if position.get("steps") and "step" in position:
        return min(1.0, position["step"] / position["steps"])
    return None
