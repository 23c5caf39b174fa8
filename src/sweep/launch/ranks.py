"""Forms one Ray cluster from a launcher's ranks, and has rank 0 run one sweep on it.

The ranks on a machine pool their CPUs and GPUs into one Ray node, which the lowest of them runs.
"""

import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from sweep.cluster import allocation
from sweep.config.settings import Settings
from sweep.errors import SweepError
from sweep.launch.detect import Rank, detect
from sweep.launch.rendezvous import Channel, Message, Peer, Rendezvous
from sweep.record.location import open_folder

if TYPE_CHECKING:
    from sweep.cluster.embedded import Size

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_LINGER_SECONDS = 120


def under_launcher(settings: Settings, drive: Callable[[], int]) -> int:
    """Call `drive` in one process of the launch. The others return 0 when it has ended."""
    options = settings.launch
    rank = detect(os.environ) if options.detect else None
    if rank is None or rank.size == 1:
        nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
        if options.detect and nodes != "1" and not settings.cluster.address:
            print(
                f"This Slurm job has {nodes} nodes, but the sweep was started on one. "
                "To use all:  srun --ntasks-per-node=1 python -m sweep ...",
                file=sys.stderr,
            )
        return drive()
    if settings.cluster.address:
        return drive() if rank.rank == 0 else 0
    folder = open_folder(options.meeting_dir or _parent(settings.sweep.dir))
    rendezvous = Rendezvous(folder, rank, options.join_timeout)
    with _on_stop(lambda number, _: sys.exit(130 if number == signal.SIGINT else 75)):
        return (
            _lead(settings, rendezvous, drive) if rank.rank == 0 else _follow(settings, rendezvous)
        )


def _lead(settings: Settings, rendezvous: Rendezvous, drive: Callable[[], int]) -> int:
    from sweep.cluster import connection, embedded

    rank, interface = rendezvous.rank, settings.cluster.interface
    if rank.local_size == rank.size:
        ip = embedded.LOOPBACK
    else:
        ip = embedded.interface_ip(interface) if interface else embedded.default_ip()
    token = secrets.token_hex(32)
    with rendezvous.host(ip, token) as peers:
        own = _offer(rank)
        machines: dict[str, list[Message]] = {}
        for offer in (own, *(peer.offer for peer in peers)):
            machines.setdefault(offer["machine"], []).append(offer)
        leaders = [peer for peer in peers if machines[peer.offer["machine"]][0] is peer.offer]
        gather = partial(_gather, leaders, machines, rendezvous.patience)
        size = _pool(settings, machines[own["machine"]])
        mark = connection.HEAD.set(connection.Head(ip, token, own["machine"], size, gather))
        try:
            return drive()
        finally:
            connection.HEAD.reset(mark)


def _gather(
    leaders: list[Peer], machines: dict[str, list[Message]], patience: float, address: str
) -> None:
    for leader in leaders:
        leader.channel.send(address=address, offers=machines[leader.offer["machine"]])
    deadline = time.monotonic() + patience
    faults = []
    for leader in leaders:
        reply = leader.channel.receive(deadline - time.monotonic())
        if not reply.get("joined"):
            cause = reply.get("error") or f"it ended, or took more than {patience:g} s"
            faults.append(f"{leader.offer['machine']} did not join Ray at {address}: {cause}")
    if faults:
        raise SweepError("\n".join(faults))


def _follow(settings: Settings, rendezvous: Rendezvous) -> int:
    with rendezvous.attend(_offer(rendezvous.rank)) as (channel, token), _on_stop(_linger):
        if order := channel.receive():
            _serve(settings, channel, token, order)
    return 0


def _serve(settings: Settings, channel: Channel, token: str, order: Message) -> None:
    from sweep.cluster import embedded

    try:
        interface = settings.cluster.interface
        ip = embedded.interface_ip(interface) if interface else channel.socket.getsockname()[0]
        with embedded.EmbeddedRay(ip, token) as ray:
            offers = order["offers"]
            ray.join(order["address"], _pool(settings, offers), offers[0]["machine"])
            channel.send(joined=True)
            channel.receive()
    except Exception as error:  # rank 0 reports it
        channel.send(error=str(error))


def _offer(rank: Rank) -> Message:
    slurm_name = os.environ.get("SLURMD_NODENAME") if rank.launcher == "srun" else None
    return {
        "rank": rank.rank,
        "machine": slurm_name or socket.gethostname(),
        "cores": allocation.cores(),
        "gpus": {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ},
    }


def _pool(settings: Settings, offers: list[Message]) -> "Size":
    """Take over the cores and GPUs that the launcher bound to this machine's ranks."""
    from sweep.cluster.embedded import local_size

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core for offer in offers for core in offer["cores"]})
    env = dict(os.environ)
    for name in _GPU_VARIABLES:
        if lists := [offer["gpus"][name] for offer in offers if name in offer["gpus"]]:
            ids = [gpu for listed in lists for gpu in allocation.gpu_ids(listed)]
            env[name] = ",".join(dict.fromkeys(ids))
    return local_size(settings.cluster, env)


def _linger(*_: Any) -> None:
    """Exit after a delay, in answer to a stop signal.

    Rank 0 got the signal too, and needs this node until its trials have stopped.
    """
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(75))
    signal.alarm(signal.alarm(0) or _LINGER_SECONDS)


@contextmanager
def _on_stop(handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _parent(location: str) -> str:
    """Give the folder above a location.

    Ranks may disagree about a default sweep.dir, which holds the time, but not about this.
    """
    parent = location.rstrip("/").rpartition("/")[0]
    return location if parent in ("", "s3:/") else parent
