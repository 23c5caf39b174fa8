"""A clock that stands still while its reader is away."""

import time
from collections.abc import Callable


class Stopwatch:
    """Gives monotonic seconds, without the long gaps between two readings.

    Such a gap means that the reader was frozen, asleep or blocked.
    """

    def __init__(self, longest_gap: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._longest_gap, self._clock = longest_gap, clock
        self._read, self._total = clock(), 0.0

    def __call__(self) -> float:
        before, self._read = self._read, self._clock()
        if self._read - before <= self._longest_gap:
            self._total += self._read - before
        return self._total
