"""Forms the torch process group of a trial's ranks."""

import os
import socket
from datetime import timedelta

from sweep.trial.session import CurrentTrial


def join_process_group(
    trial: CurrentTrial, rendezvous: tuple[str, int], listener: socket.socket | None, wait: float
) -> None:
    """Join the trial's process group.

    Rank 0 serves on the `listener` it has held since it chose the port, so none collides.
    """
    import torch.distributed as dist

    host, port = rendezvous
    os.environ.update(
        MASTER_ADDR=host,
        MASTER_PORT=str(port),
        RANK=str(trial.rank),
        WORLD_SIZE=str(trial.world_size),
        LOCAL_RANK=str(trial.local_rank),
        LOCAL_WORLD_SIZE=str(trial.local_world_size),
        NODE_RANK=str(trial.node_rank),
    )
    store = dist.TCPStore(
        host,
        port,
        trial.world_size,
        is_master=listener is not None,
        timeout=timedelta(seconds=2 * wait),  # the supervisor's limit comes first, and names ranks
        master_listen_fd=listener.detach() if listener else None,
    )
    backend = "gloo" if trial.device == "cpu" else "nccl"
    dist.init_process_group(backend, store=store, rank=trial.rank, world_size=trial.world_size)
    dist.barrier()  # NCCL connects on first use
