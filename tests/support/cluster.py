"""A real Ray of several nodes on this machine, started through the product's embedded.

    with local_cluster({"cpus": 0}, {"cpus": 2, "gpus": 1, "labels": {"disk": "ssd"}}) as cluster:
        run_sweep(f"cluster.address={cluster.address}")

The first node is the head. The cluster's token is in `os.environ` while it runs, so this process
and its children can connect. The nodes start in an empty folder.
"""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import Any

import ray
from ray.cluster_utils import Cluster

from sweep.cluster.embedded import EmbeddedRay
from sweep.processes.tree import ProcessTree

# A killed node is noticed within seconds, with room for a busy test machine.
_HEALTH_CHECKS = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}


class LocalCluster:
    def __init__(self, embedded: EmbeddedRay) -> None:
        self._embedded = embedded
        (embedded.temp_dir / "ray").mkdir()  # where cluster_utils notes the address
        self._cluster = Cluster(shutdown_at_exit=False)
        self._trees: dict[str, ProcessTree] = {}
        self.node_ids: list[str] = []

    @property
    def address(self) -> str:
        return self._cluster.address

    def add_node(
        self,
        cpus: int = 1,
        gpus: int = 0,
        labels: dict[str, str] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> str:
        """Start a node with logical GPUs, and return its id. `options` are Ray's own."""
        if not self.node_ids:
            options["_system_config"] = _HEALTH_CHECKS
        ids = [str(index) for index in range(gpus)]
        with self._embedded.starting(ids) as tree, chdir(self._embedded.temp_dir):
            node = self._cluster.add_node(
                num_cpus=cpus,
                num_gpus=gpus,
                labels=labels,
                node_name=name or f"node-{len(self.node_ids)}",
                node_ip_address=self._embedded.ip,
                temp_dir=str(self._embedded.temp_dir),
                dashboard_agent_listen_port=0,
                **options,
            )
        self._trees[node.node_id] = tree
        self.node_ids.append(node.node_id)
        return node.node_id

    def kill_node(self, node_id: str) -> None:
        """End a node and all that runs on it without warning, as a spot reclaim does."""
        self._trees[node_id].close()

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Connect this process, to look at the cluster or to occupy part of it."""
        ray.init(address=self.address, log_to_driver=False)
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def local_cluster(*nodes: dict[str, Any]) -> Iterator[LocalCluster]:
    """Each mapping holds the arguments of `LocalCluster.add_node`."""
    with EmbeddedRay() as embedded:
        cluster = LocalCluster(embedded)
        try:
            for node in nodes:
                cluster.add_node(**node)
            yield cluster
        finally:
            ray.shutdown()
            cluster._cluster.global_state.disconnect()
            ray.experimental.internal_kv._internal_kv_reset()
