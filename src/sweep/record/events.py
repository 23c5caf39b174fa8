"""The journal's records. Times are Unix seconds, and paths are relative to the sweep's folder."""

from typing import Any, Literal, TypedDict

from msgspec import Struct

from sweep.config.settings import Auto, Direction
from sweep.config.settings.schema import OnNan, Ties
from sweep.space import Constraint
from sweep.study.objective import Summary
from sweep.study.reports import Ending as Ending
from sweep.study.reports import Event as _Event
from sweep.study.reports import Metrics as Metrics
from sweep.study.reports import Reason as Reason
from sweep.study.reports import Reported as Reported
from sweep.study.reports import Returned as Returned

FORMAT = 3


class Worker(Struct, frozen=True):
    rank: int
    node: str
    gpus: list[str]
    host: str = ""
    pid: int = 0


class NodeSeen(Struct, frozen=True):
    id: str
    name: str
    cpus: float
    gpus: float


class GpuUse(Struct, frozen=True):
    """What NVML showed while the task's own code ran."""

    utilisation: float | None  # the mean share of the time in which a kernel ran; none under MIG
    peak: int  # bytes on one GPU, or 0 if they are unknown
    total: int  # that one GPU has


class Spent(Struct, frozen=True, omit_defaults=True):
    """How an attempt has used its slot, in seconds."""

    busy: float
    starts: float  # with its end
    checkpoints: float
    verdicts: float
    gpu: GpuUse | None = None


class Caveat(TypedDict):
    """A reason to doubt the winner."""

    kind: str
    text: str


class DriverStarted(_Event, tag="driver_started"):
    """Opens each run of a driver: the first, and every resume."""

    job: dict[str, Any]  # sweep.config.job.Job.to_dict()
    metric: str
    direction: Direction | Auto
    trials: int  # `ALL` where there is no count
    max_time: float | None
    keep_best: int
    mode: str
    isolation: str
    searcher: str
    pruner: dict[str, Any]  # the fields of PrunerSettings
    host: str
    pid: int
    command: list[str]
    versions: dict[str, str]
    git_commit: str | None
    score: str = "best"
    code: dict[str, str] = {}  # a hash of each source file of the user's
    snapshot: str | None = None  # the name of its copy of the launch folder
    own_files: bool = False  # its trials have working copies
    inputs: dict[str, str] = {}  # a hash of each file and variable that the job names
    keep_unfinished: int = 0
    others: tuple[tuple[str, Direction | Auto], ...] = ()  # the objectives after the first
    constraints: tuple[Constraint, ...] = ()
    repeats: int = 1  # the runs of a point
    smooth: int | Auto = 1
    ties: Ties = "first"
    on_nan: OnNan = "stop"
    from_return: bool = False  # no metric is named
    summary: Summary = "best"  # which value of a fit counts, unless the task's code says
    target: float | None = None
    patience: int | None = None
    points: int | None = None  # the most that there can be, where the space is finite


class Settled(_Event, tag="settled"):
    """What `auto` means for this sweep from here on, in each field that is given."""

    directions: dict[str, Direction] = {}  # by metric
    score: str | None = None
    summary: Summary | None = None
    dense: bool | None = None
    own_reports: bool = False  # integrations other than Lightning's make no reports
    sharers: int | None = None  # trials on a GPU under isolation=shared; 0: it is not measured


class Asked(_Event, tag="asked"):
    """The driver stops, and nothing is ranked until a resume gives this setting."""

    setting: str
    text: str


class Changed(_Event, tag="changed"):
    """A resume has changed these settings, keys and dimensions: each as it was, and as it is."""

    changes: dict[str, tuple[str | None, str | None]]


class Filled(_Event, tag="filled"):
    """The values that the config of an earlier trial had for keys that are now swept."""

    trial: int
    params: dict[str, Any]


class RepeatsRaised(_Event, tag="repeats_raised"):
    """Of the points that have ended, these alone get the further repeats, and get them all."""

    points: list[int]
    repeat: int | None = None  # which the runs so far stand for, if they had none; -1: for none


class Requested(_Event, tag="requested"):
    """This request of `stop` or `add` has been carried out, by the events in the same append."""

    name: str


class ClusterSeen(_Event, tag="cluster_seen"):
    """The nodes that trials may use and how many trials run at once, whenever that changes."""

    nodes: list[NodeSeen]
    concurrency: int
    worker_cpus: float = 1


class WarmStarted(_Event, tag="warm_started"):
    """A trial of an earlier sweep, known to the searcher only."""

    params: dict[str, Any]
    status: Ending
    curve: list[tuple[int, float]]


class PriorAdded(_Event, tag="prior_added"):
    """A point of a related sweep, whose loss compares only with the others of that sweep."""

    sweep: int
    params: dict[str, Any]
    loss: float | None  # None: it failed


class TrialCreated(_Event, tag="trial_created"):
    trial: int
    params: dict[str, Any]
    seed: int
    baseline: bool = False  # it has the config's own values, and is never pruned
    point: int | None = None  # the first trial of the point that it repeats
    repeat: int = 0
    extra: dict[str, Any] = {}  # the config's keys that make it that repeat
    added: bool = False  # the user has asked for it
    leader: bool = False  # it led an earlier sweep, and is never pruned


class Resized(_Event, tag="resized"):
    """From its next attempt on, the trial has these resources in the place of its point's."""

    trial: int
    resources: dict[str, Any]


class PointDropped(_Event, tag="point_dropped"):
    """The point whose first trial this is gets no more repeats."""

    trial: int
    reason: Reason = "race"


class AttemptStarted(_Event, tag="attempt_started"):
    """Every worker has said where it is. The trial goes on from `step` steps done."""

    trial: int
    step: int
    workers: list[Worker]
    lead: float = 0  # seconds for which it has had its slot
    cpus: float = 0  # of each worker


class Checkpointed(_Event, tag="checkpointed"):
    """The checkpoint of a step that has been reported is durable."""

    trial: int
    step: int
    checkpoint: str
    size: tuple[int, int] | None = None
    checksum: tuple[int, int] | None = None


class Retried(_Event, tag="retried"):
    """The trial met an error after this step, and gets another attempt."""

    trial: int
    step: int
    cause: str


class AttemptEnded(_Event, tag="attempt_ended"):
    """The attempt's processes are gone. A trial that is still `running` is now `interrupted`."""

    trial: int
    lost: bool = False  # a node or worker went away; counts against sweep.retries
    cause: str | None = None
    worked: float = 0  # seconds that count against sweep.trial_timeout, over all attempts
    spent: Spent | None = None


class TrialPaused(_Event, tag="trial_paused"):
    """The trial gives up its slot at its newest checkpoint, or a shelved one may go on again."""

    trial: int


class PauseRefused(_Event, tag="pause_refused"):
    """Says why a trial was not paused, the first time that this kind of reason holds."""

    kind: str
    text: str


class TrialEnded(_Event, tag="trial_ended"):
    trial: int
    status: Ending
    cause: str | None = None
    returned: Returned | None = None
    final: Metrics = {}  # what came after training, and is not the score
    unchecked: bool = False  # it failed, and its point may not be to blame
    reason: Reason | None = None  # None: it completed by returning
    final_steps: dict[str, int] = {}  # whose weights a final metric is of, unless the last; 0: none
    # Formats 1 and 2 have these for a reason. Only `record.migration` reads them.
    ran_out: bool = False
    shelved: bool = False
    stopped: bool = False


class Checked(_Event, tag="checked"):
    """These failures stand: nothing says that they would befall any point."""

    trials: list[int]


class TrialReset(_Event, tag="trial_reset"):
    """The trial is to run again, and forgets its ending, lost attempts and working time."""

    trial: int
    keep: bool = False  # its reports, so that it goes on from its checkpoint


class UnusedParametersFound(_Event, tag="unused_parameters_found"):
    """From here on DDP looks for unused parameters."""


class OwnPathNeeded(_Event, tag="own_path_needed"):
    """Trials write where this key or option points, so from here on each gets its own place."""

    key: str


class Warned(_Event, tag="warned"):
    """Something happened that casts doubt on the winner for good."""

    kind: str
    text: str


class Reviewed(_Event, tag="reviewed"):
    """The warnings that follow from the results so far. They replace those of the last review."""

    warnings: list[Caveat]


class Heartbeat(_Event, tag="heartbeat"):
    """Written every few seconds, so that the time used survives a kill."""

    worked: dict[int, float] = {}  # by running trial, as in `AttemptEnded`
    spent: dict[int, Spent] = {}


class Away(_Event, tag="away"):
    """The wall clock ran on by these seconds without the driver, or jumped by them."""

    seconds: float


class DriverStopped(_Event, tag="driver_stopped"):
    state: Literal["finished", "interrupted", "failed"]
    cause: str | None = None


Event = (
    DriverStarted
    | Settled
    | Asked
    | Changed
    | Filled
    | RepeatsRaised
    | Requested
    | ClusterSeen
    | WarmStarted
    | PriorAdded
    | TrialCreated
    | Resized
    | PointDropped
    | AttemptStarted
    | Reported
    | Checkpointed
    | Retried
    | AttemptEnded
    | TrialPaused
    | PauseRefused
    | TrialEnded
    | Checked
    | TrialReset
    | UnusedParametersFound
    | OwnPathNeeded
    | Warned
    | Reviewed
    | Heartbeat
    | Away
    | DriverStopped
)
