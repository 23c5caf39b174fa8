"""The sweep's own settings, resolved and checked. Durations are seconds, sizes are bytes."""

from dataclasses import dataclass, field
from typing import Any, Literal

Auto = Literal["auto"]
Mode = Literal["single", "torch_trainer"]
Isolation = Literal["node", "gpu", "shared", "spread"]
Direction = Literal["min", "max"]


@dataclass(frozen=True)
class Resources:
    """What one trial asks for. CPUs, GPUs and memory are per worker."""

    workers: int | Auto = 1
    cpus: float | Auto = "auto"
    gpus: float | Auto = "auto"
    memory: int | None = None
    accelerator: str | None = None
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterSettings:
    address: str | None = None
    cpus: int | Auto = "auto"
    gpus: int | Auto = "auto"
    wait: float = 1800
    interface: str | None = None
    rendezvous_timeout: float = 300
    max_code_size: int = 100 * 2**20


@dataclass(frozen=True)
class SweepSettings:
    dir: str = ""
    metric: str | None = "val/loss"  # None: the task's return value is the score
    direction: Direction = "min"
    trials: int = 20
    concurrency: int | Auto = "auto"
    seed: int = 0
    max_time: float | None = None
    trial_timeout: float | None = None
    stall_timeout: float | Auto | None = "auto"
    keep_best: int = 3
    retries: int = 3
    max_initial_failures: int = 3
    retry_failed: bool = False
    warm_start: str | None = None
    first_points: list[dict[str, Any]] = field(default_factory=list)
    find_unused_parameters: bool | Auto = "auto"
    echo: bool = True
    check: str | None = None
    prepare: str | None = None


@dataclass(frozen=True)
class SearcherSettings:
    name: str = "auto"  # a built-in name, or the `_target_` of the user's own
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PrunerSettings:
    name: Literal["asha", "none"] = "asha"
    grace: int = 1
    factor: float = 3
    max_steps: int | None = None


@dataclass(frozen=True)
class Settings:
    task: str = ""
    mode: Mode = "single"
    isolation: Isolation = "gpu"
    searcher: SearcherSettings = field(default_factory=SearcherSettings)
    pruner: PrunerSettings = field(default_factory=PrunerSettings)
    resources: Resources = field(default_factory=Resources)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    sweep: SweepSettings = field(default_factory=SweepSettings)
    tracker: dict[str, Any] = field(default_factory=dict)
    launch: dict[str, Any] = field(default_factory=dict)
