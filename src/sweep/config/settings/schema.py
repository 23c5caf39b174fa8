"""Declares every setting once: its type, default, check and description.

The defaults, `--help`, the manual's tables, and the keys of `hydra.sweeper` and `sweep.run` all
follow from these classes. Durations are read as seconds, and sizes as bytes.
"""
# ruff: noqa: RUF009  # `setting` gives a field, not a shared default

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from sweep.config.settings import values as v
from sweep.config.settings.choices import PRUNERS, SCORES

Auto = Literal["auto"]
Mode = Literal["single", "torch_trainer"]
Isolation = Literal["node", "gpu", "shared", "spread"]
Direction = Literal["min", "max"]
Ties = Literal["last_reports", "first"]
Args = Literal["flags", "spaced", "hydra", "none", "wandb"]
OnNan = Literal["stop", "skip", "auto"]
ALL = 10**9  # trials
DEFAULT_TRIALS = 20
RETURNED = "score"  # the metric's name where the task's return value is the score
SHARED = ["data", "dataset", "datasets", "*_data", "*cache", "wandb", "mlruns", "mlflow.db", ".aim"]


@dataclass(frozen=True)
class Setting:
    default: Any  # as it would be written in a file
    read: v.Reader
    description: str
    fixed: bool  # a resume may not change it, since scores would no longer compare
    per_trial: bool  # it bears on how one trial trains, so `best --yaml` keeps it


def setting(
    default: Any, read: v.Reader, description: str, fixed: bool = False, per_trial: bool = False
) -> Any:
    """Declare a dataclass field as a setting."""
    about = Setting(default, read, description, fixed, per_trial)
    return field(default_factory=lambda: read(deepcopy(default)), metadata={"setting": about})


_text = v.either(v.text, "null")
_line = v.either(v.line, "null")
_limit = v.either(v.duration(), "null")
_count = v.either(v.whole(1), "auto")


def _text_or_empty(value: Any) -> str:
    return _text(value) or ""


@dataclass(frozen=True)
class SearcherSettings:
    name: str = "auto"  # a built-in name, or the `_target_` of the user's own
    options: dict[str, Any] = field(default_factory=dict)


def _searcher(value: Any) -> SearcherSettings:
    options = v.mapping(value)
    name = options.pop("name", "auto")
    return SearcherSettings(str(options.pop("_target_", None) or name), options)


@dataclass(frozen=True)
class PrunerSettings:
    name: str = setting(
        "auto",
        v.one_of(*PRUNERS, "auto"),
        "What decides which trials are stopped early. `auto`: `none` if the whole space is to be "
        "tried and no `pruner.*` option is given, `adaptive` if the budget is a time and the "
        "searcher `auto`, `gp` or `hebo`, else `asha`.",
    )
    grace: int | Auto = setting(
        "auto",
        _count,
        "The first step at which a trial may be stopped. `auto`: a ninth of the training, once "
        "finished trials have shown that this is safe.",
    )
    factor: float = setting(3, v.number(1), "One trial in this many passes each rung.")
    max_steps: int | None = setting(
        None,
        v.either(v.whole(1), "null"),
        "A trial ends at this step. `null`: no cap.",
        fixed=True,
        per_trial=True,
    )
    pause: bool | Literal["auto", "when_cheap"] = setting(
        "auto",
        v.either(v.boolean, "auto", "when_cheap"),
        "Whether a trial that is behind is paused, so that it can go on later. `when_cheap`: where "
        "that is safe, and a restart is quick. `auto`: no.",
    )
    by: Literal["progress", "step"] = setting(
        "progress",
        v.one_of("progress", "step"),
        "Whether trials meet at the same share of their training, where that is known, or at the "
        "same step.",
    )

    @property
    def pauses(self) -> bool:
        """Whether any trial may be paused."""
        return self.name in ("adaptive", "asha") and self.pause in (True, "when_cheap")


@dataclass(frozen=True)
class Resources:
    """What one trial asks for."""

    workers: int | Auto = setting(1, _count, "Processes of one trial, or `auto`.", per_trial=True)
    cpus: float | Auto = setting(
        "auto", v.either(v.number(0), "auto"), "CPUs of each worker.", per_trial=True
    )
    gpus: float | Auto = setting(
        "auto",
        v.either(v.number(0, inclusive=True), "auto"),
        "GPUs of each worker. A fraction needs `isolation=shared`, where `auto` is measured. Like "
        "`workers`, `cpus` and `memory`, it may follow swept keys: `${model.gpus}`.",
        per_trial=True,
    )
    memory: int | None = setting(
        None, v.either(v.size, "null"), "A size, reserved for each worker.", per_trial=True
    )
    accelerator: str | None = setting(
        None, _text, "Use only nodes with this Ray accelerator type.", per_trial=True
    )
    labels: dict[str, str] = setting(
        {},
        v.labels,
        "Use only nodes with these Ray labels: `resources.labels.zone=a`.",
        per_trial=True,
    )
    following: tuple[str, ...] = ()  # the names of those that interpolate swept keys


@dataclass(frozen=True)
class ClusterSettings:
    address: str | None = setting(
        None, _text, "`host:port` or `auto` for a running Ray. `null`: an embedded one."
    )
    cpus: int | Auto = setting("auto", _count, "CPUs of the embedded Ray.")
    gpus: int | Auto = setting(
        "auto",
        v.either(v.whole(0), "auto"),
        "GPUs of the embedded Ray. Without CUDA they are logical, and training is on the CPU.",
    )
    wait: float = setting(
        "30m", v.duration(zero=True), "How long to wait for a node that is busy or yet to come."
    )
    interface: str | None = setting(
        None, _text, "The network interface over which a trial's workers talk."
    )
    rendezvous_timeout: float = setting(
        "5m", v.duration(), "How long a trial's workers wait for each other."
    )
    max_code_size: int = setting(
        "100MiB",
        lambda value: 0 if str(value) == "0" else v.size(value),
        "The most code that is stored with a sweep. `0`: only what the task imports.",
    )


@dataclass(frozen=True)
class SweepSettings:
    dir: str = setting(
        None,
        _text_or_empty,
        "A folder, or an `s3://` or `gs://` URL. `null`: a new one, as `sweeps/0314-092653-5f8a`.",
    )
    metric: str | None = setting(
        "val/loss",
        v.either(v.one_or_more(v.text), "null"),
        "The name of the score, or a list of several. `null`: the task's return value.",
        fixed=True,
        per_trial=True,
    )
    direction: Direction | Auto = setting(
        "auto",
        v.one_or_more(v.one_of(*get_args(Direction), "auto", minimize="min", maximize="max")),
        "Which scores are better, or a list with one for each metric. `auto`: as your code or the "
        "metric's name says, or else the sweep asks.",
        fixed=True,
        per_trial=True,
    )
    trials: int = setting(
        DEFAULT_TRIALS,
        lambda value: ALL if value in (None, "null", "None") else v.whole(1)(value),
        "The number of points to try. If you give none, a grid runs whole. `null`: until "
        "`max_time`, `target` or `patience` ends the sweep.",
    )
    concurrency: int | Auto = setting(
        "auto", _count, "The most trials at once. `auto`: as many as fit."
    )
    seed: int = setting(
        0, v.whole(0, 2**32 - 1), "Seeds the searcher and the trials.", per_trial=True
    )
    max_time: float | None = setting(
        None, _limit, "A limit on the sweep's running time, over all resumes."
    )
    target: float | None = setting(
        None, v.either(v.real, "null"), "End once a finished point's score is this good."
    )
    patience: int | None = setting(
        None, v.either(v.whole(1), "null"), "End after this many points with no gain."
    )
    trial_timeout: float | None = setting(None, _limit, "A limit on one trial's running time.")
    stall_timeout: float | Auto | None = setting(
        "auto",
        v.either(v.duration(), "auto", "null"),
        "A limit on the time between a trial's reports, or `null`. `auto`: 20 times the longest "
        "gap seen and at least 30 minutes, once any trial has reported. A trial that leads, or has "
        "yet to report, gets 20 times that.",
    )
    keep_best: int = setting(
        3,
        lambda value: ALL if (read := v.either(v.whole(0), "all")(value)) == "all" else read,
        "How many of the best trials keep their best checkpoint and their large files, or `all`.",
    )
    retries: int = setting(
        3,
        v.whole(0),
        "How often a trial goes on from its checkpoint after a lost node or worker, and as "
        "often after errors that differ.",
    )
    max_initial_failures: int = setting(
        3,
        v.whole(0),
        "After this many failures in a row, the sweep stops unless a point that worked before "
        "still does. `0`: never.",
    )
    retry_failed: bool = setting(
        False,
        v.boolean,
        "On this resume, failed and timed-out trials go on from their checkpoints.",
    )
    warm_start: list[str] = setting(
        None, v.folders, "The folder of an earlier sweep to learn from, or a list of them."
    )
    first_points: list[dict[str, Any]] = setting(
        [], v.points, "Points to try first. Each may leave keys out."
    )
    find_unused_parameters: bool | Auto = setting(
        "auto",
        v.either(v.boolean, "auto"),
        "DDP's option. `auto`: off until a trial fails for lack of it.",
        per_trial=True,
    )
    echo: bool = setting(True, v.boolean, "Show what rank 0 of each trial prints.")
    check: str | None = setting(
        None,
        _text,
        "Dotted path of `check(cfg, space)`, called before any trial, by `plan` too.",
        per_trial=True,
    )
    prepare: str | None = setting(
        None,
        _text,
        "Dotted path of `prepare(cfg, space)`, called by the driver before Ray starts, on each "
        "run and resume.",
        per_trial=True,
    )
    score: str = setting(
        "auto",
        v.one_of(*SCORES, "auto"),
        "A trial's `best` or `last` reported value, the `mean` over its folds, or what its task "
        "`returned`. `auto`: settled by the first trial that completes.",
        fixed=True,
        per_trial=True,
    )
    smooth: int | Auto = setting(
        "auto",
        _count,
        "The reports in the running mean that is scored. `auto`: 1, or more for a dense, noisy "
        "stream without checkpoints.",
        fixed=True,
        per_trial=True,
    )
    ties: Ties = setting(
        "last_reports",
        v.one_of(*get_args(Ties)),
        "Whether a tie goes to the trial that did better over its last reports, or to the earlier.",
    )
    on_nan: OnNan = setting(
        "auto",
        v.one_of(*get_args(OnNan)),
        "Whether to `stop` a trial at a NaN or infinite score, or `skip` that step. `auto`: skip "
        "up to five before the first finite score.",
        per_trial=True,
    )
    keep_unfinished: int = setting(
        16,
        v.whole(0),
        "The most checkpoints that are kept for paused, failed and timed-out trials.",
    )
    baseline: bool | Auto = setting(
        "auto",
        v.either(v.boolean, "auto"),
        "Whether the config's own values are tried first, and never pruned. `auto`: if they lie in "
        "the space and a built-in searcher samples ten trials or more, without `first_points`.",
    )
    command: list[str] | None = setting(
        None,
        v.either(v.words, "null"),
        "A program to run in place of `task`. On the shell, it follows `--`.",
        fixed=True,
        per_trial=True,
    )
    args: Args = setting(
        "flags",
        v.one_of(*get_args(Args)),
        "How a command gets its point: `--k=v`, `--k v`, `k=v`, not at all, or by W&B's macros.",
        fixed=True,
        per_trial=True,
    )
    switches: bool = setting(
        False,
        v.boolean,
        "For a parser that sweep cannot read: true is `--k`, false and null are left out, and a "
        "list is `--k a b`.",
        fixed=True,
        per_trial=True,
    )
    pattern: str | None = setting(
        None,
        v.either(v.pattern, "null"),
        "A regular expression. Each line of a command's output that it matches is a report, and "
        "its first group is the score.",
        fixed=True,
        per_trial=True,
    )
    resume_args: list[str] = setting(
        [],
        lambda value: v.words(value) if value else [],
        "Added to a command that goes on from its own files. A `*` stands for the newest match.",
    )
    workdir: Literal["own", "launch"] = setting(
        "own",
        v.one_of("own", "launch"),
        "Whether each trial runs in its `own` copy of the launch folder, or all in the folder.",
        per_trial=True,
    )
    shared: list[str] = setting(
        SHARED,
        v.lines,
        "What trials share: names, which may have a `*`, and paths, which have a `/`.",
        per_trial=True,
    )
    constraints: list[str] = setting(
        [], v.constraints, "Comparisons over parameters and metrics that a winner must meet."
    )
    repeats: int = setting(1, v.whole(1, 1000), "Runs of each point. Its score is their mean.")
    repeat_key: str | None = setting(
        None, _text, "A key of yours that gets 0, 1, ... in those runs. `null`: the seed varies."
    )
    equal_repeats: bool = setting(
        False, v.boolean, "Go on even though the runs of each point come out identical."
    )
    seeds: int | None = setting(
        None,
        v.either(v.whole(1, 1000), "null"),
        "Run every repeat with this many seeds, which are the same for all points.",
        fixed=True,
    )
    neutral_keys: list[str] = setting(
        [],
        v.lines,
        "Keys, files and variables of yours that do not affect a score, and so may change on a "
        "resume.",
    )
    # No setting: the objectives after the first, where `metric` and `direction` were lists.
    others: tuple[tuple[str, Direction | Auto], ...] = ()

    @property
    def runs(self) -> int:
        """How many trials a point has."""
        return self.repeats * (self.seeds or 1)

    @property
    def unranked(self) -> bool:
        """Whether the points are only to be run: a command that has no metric."""
        return bool(self.command) and self.metric is None


@dataclass(frozen=True)
class SlurmSettings:
    nodes: int | Auto = setting("auto", _count, "`auto`: enough for `sweep.concurrency` trials.")
    time: float = setting("4h", v.slurm_time, "The job's time limit.")
    warning: float = setting("2m", v.duration(), "How long before the limit the sweep stops.")
    max_requeues: int = setting(20, v.whole(0), "How often the job requeues itself.")
    partition: str | None = setting(None, _line, "Slurm's partition.")
    account: str | None = setting(None, _line, "Slurm's account.")
    options: list[str] = setting([], v.lines, "More `#SBATCH` lines, such as `--qos=long`.")


@dataclass(frozen=True)
class AwsSettings:
    region: str = setting("us-west-2", v.line, "The region.")
    instance_type: str = setting(
        "auto", v.line, "The workers' type. `auto`: the smallest known one that holds a trial."
    )
    head_type: str = setting("m5.xlarge", v.line, "The head's type.")
    ami: str | None = setting(None, _line, "The machine image. `null`: Ray's default.")
    instance_profile: str | None = setting(
        None, _line, "The workers' IAM profile. `null`: the head's, if `sweep.dir` is a bucket."
    )
    spot: bool = setting(False, v.boolean, "Use spot instances as workers.")
    disk_gb: int = setting(200, v.whole(1), "Each node's disk.")


@dataclass(frozen=True)
class KubeRaySettings:
    namespace: str | None = setting(None, _line, "The RayJob's namespace.")
    workdir: str | None = setting(None, _line, "Your code's folder in the image.")
    volume_claim: str | None = setting(
        None, _line, "A ReadWriteMany claim, mounted at the folder that holds `sweep.dir`."
    )
    service_account: str | None = setting(None, _line, "The pods' service account.")
    keep_head: float = setting(
        "24h", v.duration(), "How long the head, which has the driver's log, outlives the job."
    )


@dataclass(frozen=True)
class LaunchSettings:
    detect: bool = setting(
        True, v.boolean, "`false`: ignore launchers, so that every rank runs a sweep of its own."
    )
    join_timeout: float = setting("5m", v.duration(), "How long ranks wait for each other.")
    meeting_dir: str | None = setting(
        None, _line, "A folder that all ranks share. `null`: the one that holds `sweep.dir`."
    )
    name: str = setting("sweep", v.kubernetes_name, "The name of the job or cluster.")
    setup: list[str] = setting(
        [], v.lines, "Shell lines to run first, such as `module load cuda` (Slurm, AWS)."
    )
    image: str | None = setting(
        None, _line, "The container image (AWS, KubeRay). `null`: Ray's, for your Ray and Python."
    )
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    aws: AwsSettings = field(default_factory=AwsSettings)
    kuberay: KubeRaySettings = field(default_factory=KubeRaySettings)


@dataclass(frozen=True)
class Settings:
    """All settings. Add no field here: any other top-level key of a config is the user's."""

    task: str = setting(
        None,
        _text_or_empty,
        "Dotted path of a function that takes the config, importable from the launch folder.",
        fixed=True,
        per_trial=True,
    )
    mode: Mode = setting(
        "single",
        v.one_of(*get_args(Mode)),
        "Whether a trial is one process, or a TorchTrainer with a process for each worker.",
        per_trial=True,
    )
    isolation: Isolation = setting(
        "gpu", v.one_of(*get_args(Isolation)), "What a trial has to itself.", per_trial=True
    )
    searcher: SearcherSettings = setting(
        {"name": "auto"},
        _searcher,
        "What picks the points. `auto` is `hebo` where that is installed, else `gp`. Your own is "
        "`{_target_: ...}`, and options are `searcher.NAME`.",
    )
    pruner: PrunerSettings = field(default_factory=PrunerSettings)
    resources: Resources = field(default_factory=Resources)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    sweep: SweepSettings = field(default_factory=SweepSettings)
    tracker: dict[str, Any] = setting(
        {"name": "none"}, v.mapping, "Where results are also sent. Options are `tracker.NAME`."
    )
    launch: LaunchSettings = field(default_factory=LaunchSettings)
