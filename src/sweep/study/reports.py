"""What a trial tells of its training. The journal stores these as they are."""

from typing import Literal

from msgspec import Struct

Metrics = dict[str, float | None]  # None stands for NaN or infinity, which JSON lacks
Ending = Literal["completed", "pruned", "diverged", "failed", "timed_out"]
Status = Literal["pending", "running", "paused", "interrupted"] | Ending
Reason = Literal[
    # completed, other than by returning
    "step_limit",  # at pruner.max_steps
    "early_exit",  # by os._exit(0)
    "bad_exit",  # it failed or hung after its last step
    # pruned
    "pruner",
    "constraint",
    "race",  # its point needs no more repeats
    "stopped",  # by the user
    "given_up",  # while paused, for want of room for its checkpoint
    "shelved",  # it was paused when the sweep ended, and a larger budget takes it up
    # diverged, failed or timed out
    "nan",
    "error",
    "long_retry",  # after an error it began again at step 1, and was ended there
    "lost",  # its worker or node, more often than sweep.retries allows
    "no_score",  # it ran to its end, so a retry starts it again
    "timeout",
]


class Event(Struct, tag_field="event", kw_only=True, omit_defaults=True, gc=False):
    time: float


class Reported(Event, tag="reported"):
    """One step. It replaces whatever the trial had reported at this step or later."""

    trial: int
    step: int
    metrics: Metrics
    checkpoint: str | None = None
    last: bool = False  # the task knows that no step follows in this fit
    fit: int = 0  # which of the task's fits
    progress: float | None = None  # the share of that fit which is done
    size: tuple[int, int] | None = None  # the checkpoint's files and bytes
    source: str | None = None  # None: the task's own call, or Lightning
    fold: float | None = None  # the same for fits that train the same weights; None: unknown
    of_weights: bool = False  # it measures weights of which a checkpoint was given or offered
    checksum: tuple[int, int] | None = None  # the checkpoint's files, and their CRC-32


class Returned(Struct, frozen=True, omit_defaults=True):
    """What a task gave for the metric after its training."""

    value: float
    named: bool = False  # it came under the metric's name, and not as a bare number
    alone: bool = False  # no report had a score
    step: int | None = None  # of the report with this value, unless its checkpoint was gone
    source: str | None = None  # the metric that had this value, or this mean over fits

    @property
    def is_exit_code(self) -> bool:
        return self.value in (0, 1) and not (self.named or self.source)
