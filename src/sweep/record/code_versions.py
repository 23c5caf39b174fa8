"""Tells which trials ran which version of the user's code."""

from sweep.record.state import SweepState, Trial


class CodeVersions:
    """They count from 1, and go up with each resume that found a file changed."""

    def __init__(self, state: SweepState) -> None:
        self._by_run: list[int] = []
        self.changed: dict[int, list[str]] = {1: []}  # the files, by version
        before: dict[str, str] = {}
        for driver in state.drivers:
            if files := [n for n, digest in driver.code.items() if before.get(n, digest) != digest]:
                self.changed[len(self.changed) + 1] = files
            self._by_run.append(len(self.changed))
            before |= driver.code

    def of(self, trial: Trial) -> int | None:
        """Give the version of a trial's newest attempt."""
        return self._by_run[trial.attempts[-1].run] if trial.attempts else None
