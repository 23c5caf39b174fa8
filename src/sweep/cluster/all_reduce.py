"""Times an all-reduce among workers that are placed as a trial's would be."""

import socket
import time
from dataclasses import dataclass
from datetime import timedelta

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.config.settings import ClusterSettings
from sweep.errors import UsageError
from sweep.placement.model import Plan, Slot
from sweep.trial.network import choose_interface
from sweep.trial.process_group import open_store

BYTES = 16 * 2**20
_ROUNDS = 5


@dataclass(frozen=True)
class Timing:
    backend: str
    seconds: float


def time_all_reduce(plan: Plan, slot: Slot, settings: ClusterSettings) -> Timing:
    names = {node.id: node.name for node in plan.nodes}
    shape, patience = plan.shape, settings.rendezvous_timeout
    places = [node for node in slot.nodes for _ in range(shape.workers // len(slot.nodes))]
    workers = [
        _Worker.options(  # type: ignore[attr-defined]
            num_cpus=shape.cpus,
            num_gpus=shape.gpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        ).remote()
        for node in places
    ]

    def collect(calls: list[ray.ObjectRef], verb: str, fix: str) -> list:
        _, late = ray.wait(calls, num_returns=len(calls), timeout=patience)
        results, faults = [], []
        for rank, call in enumerate(calls):
            who = f"On {names[places[rank]]}: rank {rank} of the all-reduce did not {verb}"
            try:
                results.append(ray.get(call, timeout=0 if call in late else None))
            except ray.exceptions.GetTimeoutError:
                faults.append(f"{who} within {patience:g} s.")
            except ray.exceptions.RayError as error:
                faults.append(f"{who}: {str(error).strip().splitlines()[-1]}")
        if faults:
            raise UsageError("\n".join([*faults, f"  {fix}"]))
        return results

    try:
        started = [worker.listen.remote() for worker in workers]
        host, port = collect(started, "start", "Other work may hold its CPUs or GPUs.")[0]
        timings = collect(
            [
                worker.reduce.remote(rank, len(workers), host, port, settings.interface, patience)
                for rank, worker in enumerate(workers)
            ],
            "finish",
            "Open the ports between the nodes, or name the network to use:  cluster.interface=NAME",
        )
        return max(timings, key=lambda timing: timing.seconds)
    finally:
        for worker in workers:
            ray.kill(worker)


@ray.remote
class _Worker:
    def listen(self) -> tuple[str, int]:
        host = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.listener = socket.create_server((host, 0), family=family)
        return host, self.listener.getsockname()[1]

    def reduce(
        self, rank: int, size: int, host: str, port: int, interface: str | None, patience: float
    ) -> Timing:
        choose_interface(interface, ray.util.get_node_ip_address())
        import torch
        import torch.distributed as dist

        cuda = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        backend, timeout = "nccl" if cuda else "gloo", timedelta(seconds=patience)
        store = open_store(host, port, size, None if rank else self.listener, timeout)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        times = []
        for _ in range(1 + _ROUNDS):  # the first one connects
            tensor = torch.full([BYTES // 4], rank + 1.0, device="cuda" if cuda else "cpu")
            started = time.perf_counter()
            dist.all_reduce(tensor)
            total = tensor[-1].item()
            times.append(time.perf_counter() - started)
            if total != size * (size + 1) / 2:
                raise RuntimeError(f"the sum over {size} ranks came back as {total}")
        dist.destroy_process_group()
        return Timing(backend, sorted(times[1:])[_ROUNDS // 2])
