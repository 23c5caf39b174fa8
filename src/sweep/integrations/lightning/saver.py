"""Takes a fit's checkpoints, and serialises no weights that its ModelCheckpoint just has."""

import io
import os
import pickle
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

from sweep.integrations.lightning import objects, private
from sweep.integrations.lightning.changes import loss
from sweep.integrations.lightning.devices import is_sharded
from sweep.integrations.lightning.resume import FitState
from sweep.integrations.store import FitFiles, Progress, empty, link_tree
from sweep.trial.meter import PEAK_MEMORY
from sweep.trial.process_group import gather_files
from sweep.trial.session import Session, Write
from sweep.trial.snapshot import Snapshot, reserve

_PICKLING_ERRORS = (pickle.PicklingError, AttributeError, TypeError)


class _TaskCheckpoint(NamedTuple):
    """A checkpoint that the task has written itself."""

    path: str
    stamp: tuple[int, int]
    global_step: int
    bulk: bytes  # a fingerprint of its weights and optimizer states


class Saver:
    def __init__(self, session: Session, files: FitFiles) -> None:
        self._session, self._files = session, files
        self.unpicklable = self._prepared = False
        self.saved_at: int | None = None  # the global step of the newest checkpoint
        self._dumped: dict[str, Any] | None = None  # while a strategy writes ours
        self._theirs: _TaskCheckpoint | None = None
        self._copied: set[str] = set()

    def prepare(self, trainer: Any) -> None:
        """Get memory ready for the first snapshot, once the optimizers have their state."""
        has_state = trainer.global_step or any(each.state for each in trainer.optimizers)
        # The meter takes this memory out of the peak, and cannot tell how much is touched yet.
        if self._prepared or not has_state or PEAK_MEMORY in self._session.meter.names:
            return
        self._prepared = True
        states = (s for optimizer in trainer.optimizers for s in optimizer.state.values())
        moments = [value for state in states if isinstance(state, dict) for value in state.values()]
        tensors = [*moments, *(t for _, t in private.saved_tensors(trainer.lightning_module))]
        if trainer.is_global_zero and private.saves_plainly(trainer):
            with suppress(RuntimeError, ValueError):  # sparse or lazy
                reserve(sum(tensor.nbytes for tensor in tensors if torch.is_tensor(tensor)))

    def note_dump(self, checkpoint: dict[str, Any]) -> None:
        if self._dumped is not None:
            self._dumped = checkpoint

    @contextmanager
    def watching(self, trainer: Any, checkpoint: Mapping[str, Any], path: str) -> Iterator[None]:
        """Note the file that the task's own save writes inside."""
        if path in self._copied:
            with self._session.meter.paused():
                self._session.flush()  # it may be rewritten in place
        yield
        if trainer.is_global_zero and private.saves_plainly(trainer):
            with suppress(Exception):  # a URL, or weights only
                self._theirs = _TaskCheckpoint(
                    path, _stamp(path), trainer.global_step, _bulk(checkpoint)
                )

    def take(self, trainer: Any, state: FitState, progress: Progress) -> Write | None:
        """Take the checkpoint, on every rank. Rank 0 gets a way to write it later."""
        if self.unpicklable:
            return None
        files, first = self._files, trainer.is_global_zero
        plain = private.saves_plainly(trainer)
        checkpoint = private.dump_checkpoint(trainer) if plain else self._by_strategy(trainer)
        source = self._their_file(trainer, checkpoint) if plain else None
        snapshots: dict[Path, Snapshot] = {}
        with self._pickling():
            if source:
                snapshots[files.rest] = Snapshot(_without_bulk(checkpoint))
            elif plain and first:
                snapshots[files.checkpoint] = Snapshot(checkpoint)
        self.unpicklable = trainer.strategy.broadcast(self.unpicklable)
        if self.unpicklable:
            return None
        self.saved_at = trainer.global_step
        if not (ranks := state.save(checkpoint, mid_epoch=progress.mid_epoch)):
            return None
        progress.obstacle = progress.obstacle or loss(ranks)
        try:
            snapshots[files.state] = Snapshot([vars(changes) for changes in ranks], devices=True)
        except (RuntimeError, *_PICKLING_ERRORS) as error:
            progress.obstacle = f"its state could not be saved ({error})"
        self._session.unfaithful = progress.obstacle
        if is_sharded(trainer.strategy):
            self._session.unfaithful = "the attributes of a sharded model are not restored"

        @contextmanager
        def write() -> Iterator[Path]:
            if plain:
                files.clear()
            if source:
                with source, files.checkpoint.open("wb") as copy:
                    shutil.copyfileobj(source, copy, 2**22)
            for path, snapshot in snapshots.items():
                snapshot.save(path)
            with files.bundle(progress) as folder:
                yield folder

        return write

    def share_resumed(self, trainer: Any) -> None:
        """Put the checkpoint at rank 0's path on every node. FSDP reads it there."""
        trial = self._session.trial
        if trial.world_size > trial.local_world_size and not private.saves_plainly(trainer):
            folder = trainer.strategy.broadcast(self._files.folder)
            if not (trial.local_rank or folder.exists()):
                link_tree(self._files.folder, folder)
            trainer.strategy.barrier()

    def restore_rest(self, loaded: dict[str, Any]) -> None:
        """Bring a copy of the task's own checkpoint up to the moment of the report."""
        if self._files.rest.exists():
            rest = torch.load(self._files.rest, map_location="cpu", weights_only=False)
            for ours, theirs in zip(
                rest["optimizer_states"], loaded["optimizer_states"], strict=True
            ):
                ours.update({"state": theirs["state"]} if "state" in theirs else {})
            loaded.update(rest)

    def _by_strategy(self, trainer: Any) -> dict[str, Any]:
        """Let a strategy or plugin with a format of its own write it now."""
        self._session.flush()
        self._files.clear()
        path, self._dumped = trainer.strategy.broadcast(self._files.checkpoint), {}
        trial = self._session.trial
        if spans_nodes := trial.world_size > trial.local_world_size:
            if not trial.local_rank:  # its node may not share rank 0's folder
                empty(path.parent)
            trainer.strategy.barrier()
        with self._pickling():
            trainer.save_checkpoint(path, weights_only=False)
        if self.unpicklable:
            trainer.strategy.barrier()  # the other ranks wait in save_checkpoint
        if spans_nodes:
            gather_files(path.parent, path.parent)
        checkpoint, self._dumped = self._dumped, None
        return checkpoint

    def _their_file(self, trainer: Any, checkpoint: Mapping[str, Any]) -> BinaryIO | None:
        """Open the task's newest checkpoint, if it holds the very same weights and moments."""
        theirs, self._theirs = self._theirs, None
        if theirs and theirs.global_step == trainer.global_step:
            with suppress(Exception):
                if (theirs.stamp, theirs.bulk) == (_stamp(theirs.path), _bulk(checkpoint)):
                    self._copied.add(theirs.path)
                    return open(theirs.path, "rb")
        return None

    @contextmanager
    def _pickling(self) -> Iterator[None]:
        try:
            yield
        except _PICKLING_ERRORS as error:
            if "pickle" not in str(error).lower() and "local object" not in str(error):
                raise
            warnings.warn(f"This trial has no checkpoints to resume from: {error}", stacklevel=1)
            self.unpicklable = True


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


def _bulk(checkpoint: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    states = [optimizer.get("state") for optimizer in checkpoint["optimizer_states"]]
    _Fingerprinter(file).dump((checkpoint["state_dict"], states))
    return file.getvalue()


def _without_bulk(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in checkpoint.items() if key != "state_dict"}
    optimizers = checkpoint["optimizer_states"]
    rest["optimizer_states"] = [{k: v for k, v in o.items() if k != "state"} for o in optimizers]
    return rest


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        if not torch.is_tensor(value):
            return None
        digest = objects.digest(value, 256) if value.numel() else 1
        if not digest:  # it cannot be read, and so equals none
            return os.urandom(8).hex()
        return f"{value.data_ptr()} {value.shape} {private.tensor_version(value)} {digest}"
