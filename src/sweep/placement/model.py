"""What the planner is told and what it answers."""

from dataclasses import dataclass, field

from sweep.config.settings import Isolation, Mode

ACCELERATOR_LABEL = "ray.io/accelerator-type"


Gpu = tuple[str, str]  # its node's id, and its own as in CUDA_VISIBLE_DEVICES


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: float
    memory: float = 0  # bytes
    labels: dict[str, str] = field(default_factory=dict)
    live: bool = True  # False: one that an autoscaler could add


@dataclass(frozen=True)
class Shape:
    """A trial's request with every `auto` resolved. CPUs, GPUs and memory are per worker."""

    workers: int
    cpus: float
    gpus: float
    memory: int = 0  # bytes; 0 reserves none


@dataclass(frozen=True)
class Slot:
    """Room for one trial: one node's id, or under `spread` several that share workers evenly."""

    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    shape: Shape
    mode: Mode
    isolation: Isolation
    nodes: list[Node]  # those with the accelerator and labels asked for
    slots: list[Slot]  # all that fit at once on live nodes, in the order to fill them
    future_slots: list[Slot]  # further ones, which need a node that is not live
    concurrency: int
    # Where resources follow the point: the plan of each size alone, by values that lead to it.
    sizes: dict[str, "Plan"] = field(default_factory=dict)


@dataclass(frozen=True)
class Refusal:
    message: str
