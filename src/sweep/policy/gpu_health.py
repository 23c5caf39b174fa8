"""Tells a bad GPU from bad points, by which trials fail where.

A GPU is set aside on evidence of its own, or when trials keep failing there with an error that
other GPUs do not show. Those trials then run elsewhere, which puts the suspicion to the test.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from sweep.policy.health import CHECK
from sweep.policy.retrying import SHORT, error_pattern

Gpu = tuple[str, str]  # its node's id, and its own
FIRST_REST = 600.0  # seconds until it is tried again; twice as long each further time
# Failures in a row, on a GPU that has not worked yet and on one that has. The latter leaves time
# for a check of the environment, which clears the GPU if a point that worked before still does.
_STRIKES_IF_UNTRIED, _STRIKES = 2, 4
_STRIKES_ALONE = 3  # where no other GPU has been tried


@dataclass
class _Record:
    worked: bool = False
    trusted: bool = False  # it has worked in this run
    strikes: dict[int, str] = field(default_factory=dict)  # errors since it worked, by trial
    longest: float = 0  # seconds that a trial has run there before it failed
    rests: int = 0
    on_probation: bool = False


@dataclass
class Aside:
    cause: str
    until: float
    trials: set[int]  # that have failed there, and run again
    evident: bool  # CUDA or NVML has blamed it
    proven: bool = False  # one of them has worked elsewhere


class GpuHealth:
    def __init__(self) -> None:
        self.aside: dict[Gpu, Aside] = {}
        self._records: dict[Gpu, _Record] = defaultdict(_Record)
        self._innocent: set[str] = set()  # errors that GPUs which work have met too
        self._failed_on: dict[int, Collection[Gpu]] = {}  # by trial, the last time
        self._moved: set[int] = set()  # trials that have had their try elsewhere

    def note_working(self, gpus: Collection[Gpu]) -> None:
        for record in (self._records[gpu] for gpu in gpus if gpu not in self.aside):
            strikes, cleared = record.strikes, not record.on_probation
            record.worked, record.strikes, record.on_probation = True, {}, False
            record.longest, record.trusted = 0, True
            if cleared:
                self._innocent |= {error_pattern(e) for n, e in strikes.items() if self._is_own(n)}

    def note_failure(self, trial: int, gpus: Collection[Gpu], cause: str, seconds: float) -> None:
        """Note an attempt that failed before its first report."""
        self._failed_on[trial] = gpus
        for record in (self._records[gpu] for gpu in gpus):
            record.strikes[trial], record.longest = cause, max(record.longest, seconds)
        if self.moved_from(trial, cause) and all(self._records[gpu].worked for gpu in gpus):
            self._innocent.add(error_pattern(cause))

    def begin_run(self) -> None:
        """Suspect each GPU as soon as an untried one, since any may have gone bad meanwhile."""
        for record in self._records.values():
            record.trusted = False

    def moved_from(self, trial: int, cause: str | None = None) -> list[Gpu]:
        """List the GPUs that are aside since this trial failed there, if given with this error."""
        return [
            gpu
            for gpu, aside in self.aside.items()
            if trial in aside.trials
            and (cause is None or error_pattern(cause) == error_pattern(aside.cause))
        ]

    def suspects(self, last_resort: bool) -> dict[tuple[int, str], list[Gpu]]:
        """List the GPUs that have failed too often, by the last trial that did and its error.

        As a `last_resort`, half as many quick failures are enough, or that no other GPU has
        been tried.
        """
        found = defaultdict(list)
        for gpu, record in self._records.items():
            if strikes := self._telling(record):
                last = next(reversed(strikes.items()))
                if gpu not in self.aside and self._is_suspect(
                    record, strikes, last[1], last_resort
                ):
                    found[last].append(gpu)
        return found

    def set_aside(self, gpu: Gpu, trial: int, cause: str, evident: bool, now: float) -> set[int]:
        """Set a GPU aside for this trial's failure. Gives all that have failed there of late."""
        record = self._records[gpu]
        trials = {trial, *self._telling(record)}
        self._moved |= trials
        self.aside[gpu] = Aside(cause, now + FIRST_REST * 2**record.rests, trials, evident)
        record.strikes, record.rests, record.on_probation = {}, record.rests + 1, True
        return trials

    def cleared(self) -> list[Gpu]:
        """List the GPUs that are aside for an error which has turned out to be the points'."""
        return [g for g in self.doubtful() if error_pattern(self.aside[g].cause) in self._innocent]

    def doubtful(self) -> list[Gpu]:
        """List the GPUs that are aside on suspicion alone."""
        return [gpu for gpu, aside in self.aside.items() if not (aside.evident or aside.proven)]

    def drop_suspicion(self, gpus: Collection[Gpu]) -> None:
        """Put an error down to the points if these GPUs were set aside in vain, and not just once.

        Otherwise an error that strikes everywhere would send the trials round the GPUs for ever.
        """
        again = (gpu for gpu in gpus if self._records[gpu].rests > 1)
        self._innocent |= {error_pattern(self.aside[gpu].cause) for gpu in again}

    def bring_back(self, gpu: Gpu, blameless: bool) -> None:
        del self.aside[gpu]
        self._records[gpu].on_probation = not blameless

    def _is_own(self, trial: int) -> bool:
        """Say whether all the GPUs on which a trial has failed have worked since."""
        gpus = self._failed_on[trial]
        return not any(gpu in self.aside or trial in self._records[gpu].strikes for gpu in gpus)

    def _telling(self, record: _Record) -> dict[int, str]:
        return {n: e for n, e in record.strikes.items() if error_pattern(e) not in self._innocent}

    def _is_suspect(
        self, record: _Record, strikes: dict[int, str], cause: str, last_resort: bool
    ) -> bool:
        pattern = error_pattern(cause)
        if record.on_probation:
            return True
        strikes = {n: error for n, error in strikes.items() if error_pattern(error) == pattern}
        # The other GPUs of its slot have failed with it, and say nothing either way.
        others = {g: r for g, r in self._records.items() if r.strikes != record.strikes}
        sound = (r for g, r in others.items() if r.worked and g not in self.aside)
        if any(pattern not in map(error_pattern, other.strikes.values()) for other in sound):
            enough = _STRIKES if record.trusted and CHECK not in strikes else _STRIKES_IF_UNTRIED
            if last_resort and record.longest <= SHORT and strikes.keys() - self._moved:
                enough //= 2
            return len(strikes) >= enough
        return last_resort and not others and len(strikes) >= _STRIKES_ALONE
