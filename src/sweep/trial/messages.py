"""What the driver, a trial's supervisor and its ranks say to each other."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sweep.config.job import Job
from sweep.config.settings import Direction
from sweep.record.events import GpuUse, Metrics, Worker
from sweep.study.reports import Reported
from sweep.study.rules import place_report
from sweep.study.run import Run

PROBE = -1
OWN = "task"  # the source of its calls of `report`, and of Lightning's reports


class DirectionHint(NamedTuple):
    """What the task's code says of a metric, as a `ModelCheckpoint` does."""

    metric: str
    direction: Direction
    source: str  # who says so, for a message


class Earlier(NamedTuple):
    """A report of an earlier attempt."""

    step: int
    time: float
    value: float | None
    progress: float | None


Summary = Literal["min", "max", "last"]


@dataclass(frozen=True)
class Assignment:
    """Driver to supervisor, and on to each rank: one attempt at a trial."""

    job: Job
    location: str
    mode: str
    metric: str | None
    number: int
    params: dict[str, Any]
    seed: int
    attempt: int
    step: int
    checkpoint: str | None
    workers: int
    cpus: float
    gpus: float
    logical_gpus: bool
    find_unused_parameters: bool
    echo: bool
    interface: str | None
    rendezvous_timeout: float
    variables: dict[str, str]  # those of the driver's environment that the config reads
    libraries: tuple[str, ...]  # worth importing before the trial's clock starts
    set_aside: str | None = None  # an output folder that the task wants to find empty
    probe: bool = False  # it only shows whether the trial's point still runs, in another folder
    source: str | None = None  # of its reports, where that is settled
    code: str | None = None  # the name of the snapshot that it runs
    since: float = 0  # when the sweep began
    own_keys: tuple[str, ...] = ()  # whose paths have turned out to be written to
    afresh: bool = False  # it must not find the files of earlier attempts
    earlier: tuple[Earlier, ...] = ()  # the first and the newest, for a program that goes on itself
    checksum: tuple[int, int] | None = None  # of its checkpoint

    @property
    def key(self) -> int:
        """Its name among the attempts that are running."""
        return PROBE if self.probe else self.number


@dataclass(frozen=True)
class RankLocation:
    """One rank's place in its trial."""

    node: str
    gpus: list[str]
    rank: int = 0
    local_rank: int = 0
    local_world_size: int = 1
    node_rank: int = 0
    address: str = "127.0.0.1"  # where the other ranks can reach this one


@dataclass(frozen=True)
class Hello:
    """A rank's first word. It waits for `Go`."""

    worker: Worker
    rendezvous: tuple[str, int] | None  # rank 0's listening socket


@dataclass(frozen=True)
class Guest:
    """The first word of a process that a command has started. It waits to be `Admitted`."""


@dataclass(frozen=True)
class Admitted:
    step: int  # that the trial has done
    source: str | None


@dataclass(frozen=True)
class Started:
    """Supervisor to driver: all ranks said hello. They wait for a `Verdict`."""

    workers: list[Worker]
    mark: int = 0  # of their process tree


@dataclass(frozen=True)
class Go:
    rendezvous: tuple[str, int] | None


@dataclass(frozen=True)
class Joining:
    """A rank enters the rendezvous, or is through it."""

    done: bool


# `loading` and `saving` run code of the task's too, and so count against its time limits.
PhaseName = Literal["start", "loading", "busy", "saving", "storing", "verdict"]


@dataclass(frozen=True)
class Phase:
    """Rank 0 turns to the task, or from it to work of ours."""

    name: PhaseName


class GpuState(NamedTuple):
    """What NVML shows of a GPU, apart from the trial's own use of it."""

    taken: float = 0  # the share of its memory that other processes hold
    faulty: bool = False  # it has been lost, or has met an uncorrectable error in this attempt


@dataclass(frozen=True)
class Usage:
    """Supervisor to driver: the seconds of the task's own work since the last such message."""

    seconds: float
    memory: int = 0  # bytes that it holds on the supervisor's node
    phases: dict[PhaseName, float] = field(default_factory=dict)  # seconds since the start
    gpu: GpuUse | None = None
    gpu_states: dict[tuple[str, str], GpuState] = field(default_factory=dict)  # by host and id


@dataclass(frozen=True)
class Step:
    """Rank 0's report. It waits for a `Verdict`."""

    step: int
    metrics: Metrics
    checkpoint: str | None
    last: bool
    fit: int | None = None  # None: no integration counts the task's fits
    progress: float | None = None
    directions: frozenset[DirectionHint] = frozenset()
    size: tuple[int, int] | None = None  # the checkpoint's files and bytes
    unfaithful: str | None = None  # why a resume from that checkpoint may differ
    cost: float = 0  # the seconds that the checkpoint took
    offered: bool = False  # a checkpoint can be had. If not, none is still being stored.
    again: bool = False  # it was asked for again
    source: str | None = None
    advice: str = ""  # to give if the metric does not come
    stage: bool = False  # its fit goes on with the weights of the fit before, and so is no fold
    summary: Summary | None = None  # which of the metric's values the task's code says counts
    batch: bool = False  # the metric is of training batches, and no measure of the weights
    checksum: tuple[int, int] | None = None

    def as_report(self, trial: Run, time: float) -> Reported:
        """Give the journal's form of it, placed among the trial's fits."""
        report = Reported(trial.number, self.step, self.metrics, self.checkpoint, time=time)
        report.last, report.progress, report.checksum = self.last, self.progress, self.checksum
        report.size, report.source = self.size, None if self.source == OWN else self.source
        report.of_weights = bool(self.checkpoint or self.offered or self.again) and not self.batch
        place_report(trial, report, self.fit, self.stage)
        return report


@dataclass(frozen=True)
class Stored:
    """A checkpoint that a verdict asked for is durable, or there will be none."""

    step: int
    checkpoint: str | None = None
    size: tuple[int, int] | None = None
    cost: float = 0
    checksum: tuple[int, int] | None = None


@dataclass(frozen=True)
class StartsOver:
    """Before its first report, a resumed rank asks how many of the earlier steps stand.

    All get rank 0's `answer`, since the task may read its checkpoint on some ranks only.
    """

    answer: int | None = None


@dataclass(frozen=True)
class Waiting:
    """Another rank waits for the `Verdict` on a step."""

    step: int
    again: bool = False


@dataclass(frozen=True)
class Verdict:
    go_on: bool
    save: bool = False  # take the checkpoint that was offered
    again: bool = False  # not journalled: report it again, once all checkpoints are stored
    needed: frozenset[int] = frozenset()  # the steps whose checkpoints may go with the score
    cheap: bool = True  # checkpoints have been quick enough to come with each report


@dataclass(frozen=True)
class Halt:
    """Driver to supervisor: end the attempt now."""

    stacks: bool = True  # each rank first writes where it is to its log


@dataclass(frozen=True)
class Printed:
    lines: list[str]


@dataclass(frozen=True)
class Warned:
    kind: str
    text: str


OutcomeKind = Literal[
    "returned",
    "stopped",
    "failed",
    "lost",
    "killed_for_memory",
    "unused_parameters",
    "misconfigured",
    "disk_full",
    "start_over",  # it cannot go on from its checkpoint, so the next attempt must get none
    "damaged",  # its checkpoint does not match its checksum
    "shared_path",  # it wanted to write where the key in `cause` points, and needs its own place
]


@dataclass(frozen=True)
class Outcome:
    """How a rank ended; from the supervisor, how the attempt did."""

    kind: OutcomeKind
    cause: str | None = None
    traceback: str | None = None
    returned: float | Metrics | None = None
    libraries: tuple[str, ...] = field(default=())  # heavy ones that the task imported
    final: Metrics = field(default_factory=dict)
    directions: frozenset[DirectionHint] = frozenset()
    unscored: str | None = None
    used_output: str | None = None  # its output folder, if an earlier attempt left files there
    in_task: bool = False  # the task had been called, so its point may be the cause
    advice: str = ""  # to give if it has no score
    # By final metric: the step whose weights it was measured on, or 0 for weights of no step.
    # One that is absent was measured on the weights that training ended with.
    final_steps: dict[str, int] = field(default_factory=dict)
    out_of_memory: bool = False  # on its GPU
    device_fault: bool = False  # CUDA puts the error down to the GPU itself
    rank: int | None = field(default=None, compare=False)  # whose outcome it is, if that is known


@dataclass(frozen=True)
class Released:
    """Supervisor to driver: the attempt's processes are all gone."""


@dataclass(frozen=True)
class Holding:
    """Supervisor to driver: it runs no trial, and keeps this GPU from being given out."""

    gpu: tuple[str, str]  # its node's id, and its own


News = Holding | Started | Usage | Step | Stored | Printed | Warned | Outcome | Released
Order = Assignment | Verdict | Halt
