"""Sizes of common EC2 instance types, so that sizing needs no request to AWS."""

import re
from collections.abc import Iterator

from sweep.placement.model import ACCELERATOR_LABEL, Node

_ONE_GPU = {"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "16xlarge": 1}
# By family, the cheaper first: accelerator, GiB for each vCPU, and GPUs by size.
_FAMILIES: dict[str, tuple[str | None, float, dict[str, int]]] = {
    "m5": (None, 4, dict.fromkeys([*_ONE_GPU, "12xlarge", "24xlarge"], 0)),
    "g4dn": ("T4", 4, {**_ONE_GPU, "12xlarge": 4}),
    "g6": ("L4", 4, {**_ONE_GPU, "12xlarge": 4, "24xlarge": 4, "48xlarge": 8}),
    "g5": ("A10G", 4, {**_ONE_GPU, "12xlarge": 4, "24xlarge": 4, "48xlarge": 8}),
    "p3": ("V100", 7.625, {"2xlarge": 1, "8xlarge": 4, "16xlarge": 8}),
    "p4d": ("A100", 12, {"24xlarge": 8}),
    "p5": ("H100", 32 / 3, {"48xlarge": 8}),
}
_GIB_FOR_A_CPU = {"c": 2, "m": 4, "t": 4, "r": 8}  # families without GPUs
_USABLE_MEMORY = 0.7  # Ray keeps the rest for its object store


def instance(name: str) -> Node | None:
    """Describe a node of that type; None if the type is not known here."""
    match = re.fullmatch(r"(([a-z])\d[a-z0-9-]*)\.((\d*)(x?)large)", name)
    if not match:
        return None
    family, letter, size, times, extra = match.groups()
    cpus = 4 * int(times or 1) if extra else 2
    if letter in _GIB_FOR_A_CPU:
        accelerator, gib, gpus = None, float(_GIB_FOR_A_CPU[letter]), 0
    elif family in _FAMILIES and size in _FAMILIES[family][2]:
        accelerator, gib, sizes = _FAMILIES[family]
        gpus = sizes[size]
    else:
        return None
    labels = {ACCELERATOR_LABEL: accelerator} if accelerator else {}
    return Node(name, name, cpus, gpus, int(cpus * gib * 2**30 * _USABLE_MEMORY), labels, False)


def candidates() -> Iterator[Node]:
    """List the known types: the fewest GPUs first, then by family, then by size."""
    families = list(_FAMILIES)
    names = [f"{family}.{size}" for family in families for size in _FAMILIES[family][2]]
    nodes = filter(None, map(instance, names))
    yield from sorted(nodes, key=lambda n: (n.gpus, families.index(n.name.split(".")[0]), n.cpus))
