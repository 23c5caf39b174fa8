"""Forms the torch process group of a trial's ranks."""

import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from sweep.trial.session import CurrentTrial

_TIMEOUT = timedelta(minutes=30)  # of a collective, as in Lightning; torch gives NCCL only 10
_PIECE = 2**23  # bytes of a file that one rank sends at a time
_VARIABLES = {  # torchrun's, by a trial's field
    "rank": "RANK",
    "world_size": "WORLD_SIZE",
    "local_rank": "LOCAL_RANK",
    "local_world_size": "LOCAL_WORLD_SIZE",
    "node_rank": "GROUP_RANK",
}


def gather(value: Any, world_size: int) -> list[Any]:
    """Return each rank's value, on every rank. A tensor in it would open its GPU on them all."""
    if world_size == 1:
        return [value]
    import torch.distributed

    values = [None] * world_size
    torch.distributed.all_gather_object(values, value)
    return values


def gather_on_first(value: Any) -> list[Any]:
    """Return each rank's value on rank 0, and none on the others."""
    import torch.distributed as dist

    values = None if dist.get_rank() else [None] * dist.get_world_size()
    dist.gather_object(value, values)
    return values or []


def gather_files(source: Path, target: Path) -> None:
    """Move to rank 0's `target` the files in other ranks' `source` that it lacks.

    Call it on every rank, once all have written. Of ranks that have one name, the first sends it.
    """
    import torch.distributed as dist

    rank, size = dist.get_rank(), dist.get_world_size()
    folder = source if rank else target
    own = {p.relative_to(folder): p.stat().st_size for p in folder.rglob("*") if p.is_file()}
    shares, seen = [], set[Path]()
    for files in gather(own, size):
        shares.append({name: length for name, length in files.items() if name not in seen})
        seen |= files.keys()
    rounds = [sum(length // _PIECE + 1 for length in share.values()) for share in shares[1:]]
    pieces = _pieces(source, shares[rank] if rank else {})
    for _ in range(max(rounds, default=0)):
        for name, start, data in filter(None, gather_on_first(next(pieces, None))):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with open(target / name, "ab" if start else "wb") as file:
                file.write(data)


def _pieces(folder: Path, sizes: dict[Path, int]) -> Iterator[tuple[Path, int, bytes]]:
    for name, size in sizes.items():
        with open(folder / name, "rb") as file:
            (folder / name).unlink()  # first, as rank 0 may only have missed it in NFS's cache
            for start in range(0, size + 1, _PIECE):
                yield name, start, file.read(_PIECE)


def open_store(
    host: str, port: int, size: int, listener: socket.socket | None, timeout: timedelta
) -> Any:
    """Serve a TCPStore on `listener`, or without one connect to it."""
    import torch

    return torch.distributed.TCPStore(
        host,
        port,
        size,
        is_master=listener is not None,
        timeout=timeout,
        master_listen_fd=listener.detach() if listener else None,
        use_libuv=torch.__version__ >= "2.8",  # before that, libuv refuses an open socket
    )


def export_ranks(
    trial: CurrentTrial, rendezvous: tuple[str, int], listener: socket.socket | None = None
) -> None:
    """Set the variables that torchrun would. A `listener` gives up its port for the task."""
    if listener:
        listener.close()
    os.environ.update(
        {variable: str(getattr(trial, name)) for name, variable in _VARIABLES.items()},
        MASTER_ADDR=rendezvous[0],
        MASTER_PORT=str(rendezvous[1]),
        NODE_RANK=str(trial.node_rank),
    )


def read_ranks() -> dict[str, Any]:
    """Read a trial's fields from torchrun's variables. Without them, the process is alone."""
    return {
        name: int(os.environ.get(variable, getattr(CurrentTrial, name)))
        for name, variable in _VARIABLES.items()
    }


def join_process_group(
    trial: CurrentTrial, rendezvous: tuple[str, int], listener: socket.socket | None, wait: float
) -> None:
    """Join the trial's process group.

    Rank 0 serves on the `listener` it has held since it chose the port, so none collides.
    """
    import torch.distributed as dist

    host, port = rendezvous
    export_ranks(trial, rendezvous)
    timeout = timedelta(seconds=2 * wait)  # the supervisor's limit comes first, and names ranks
    store = open_store(host, port, trial.world_size, listener, timeout)
    # FSDP's offload needs gloo too, and torch then exchanges objects without GPU memory.
    backend = "gloo" if trial.device == "cpu" else "cpu:gloo,cuda:nccl"
    dist.init_process_group(
        backend, store=store, rank=trial.rank, world_size=trial.world_size, timeout=_TIMEOUT
    )


def connect_devices(device: str) -> None:
    """Use the group once. Only then does NCCL connect, and read its variables."""
    import torch

    torch.distributed.all_reduce(torch.zeros(1, device=device))
