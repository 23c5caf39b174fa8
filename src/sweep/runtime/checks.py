"""Checks that each node can run the sweep."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import psutil

from sweep.errors import UsageError
from sweep.placement.model import Node
from sweep.runtime.cluster import Cluster, on_node

if TYPE_CHECKING:
    from sweep.config.job import Job


def preflight(
    job: "Job", cluster: Cluster, nodes: Sequence[Node], notice: Callable[[str], None]
) -> None:
    interface = job.settings.cluster.interface
    for node in nodes:
        if interface and node.live and interface not in (real := on_node(node.id, _interfaces)):
            raise UsageError(
                f"cluster.interface={interface}, but {node.name} has only {', '.join(real)}."
            )


def _interfaces() -> list[str]:
    return sorted(psutil.net_if_addrs())
