"""Collects the ranks' changes for `state.pt`, and gives each rank its own back, on its device."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sweep.integrations.lightning import objects
from sweep.integrations.lightning.changes import Changes, loss
from sweep.trial.failure import StartOver
from sweep.trial.process_group import gather, gather_on_first
from sweep.trial.session import CurrentTrial
from sweep.trial.snapshot import load_on_host, pack


def collect(changes: Changes, trial: CurrentTrial) -> list[Changes]:
    """Give rank 0 each rank's changes. A large tensor that it has too is sent as None."""
    if trial.world_size == 1:
        return [changes]
    digests = [t.numel() > 4096 and objects.digest(t, 2**20) for t in changes.tensors]
    first = dict(enumerate(gather(digests, trial.world_size)[0]))
    if not trial.rank:
        return [changes, *map(load_on_host, gather_on_first(None)[1:])]
    pairs = enumerate(zip(changes.tensors, digests, strict=True))
    tensors = [None if digest and first.get(i) == digest else t for i, (t, digest) in pairs]
    return gather_on_first(pack(replace(changes, tensors=tensors)))


def read(path: Path, trial: CurrentTrial) -> Changes:
    """Read this rank's changes, or rank 0's if the number of ranks has changed."""
    ranks = [Changes(**each) for each in load_on_host(path)]
    if reason := loss(ranks):
        raise StartOver(reason)
    own = ranks[trial.rank if len(ranks) == trial.world_size else 0]
    own.tensors = [ranks[0].tensors[i] if t is None else t for i, t in enumerate(own.tensors)]

    def place(storage: Any, location: str) -> Any:
        device = "cpu" if location == "cpu" else trial.device
        return torch.serialization.default_restore_location(storage, device)

    # Loaded again, so that the other ranks' tensors take no room on the GPU, and views stay views.
    return torch.load(io.BytesIO(pack(own)), map_location=place, weights_only=False)
