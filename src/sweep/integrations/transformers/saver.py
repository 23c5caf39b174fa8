"""Takes a Trainer's checkpoints in its own format, with what its callbacks have changed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer

from sweep import patching
from sweep.integrations.lightning import state_file
from sweep.integrations.lightning.changes import Anchors, Baseline, loss
from sweep.integrations.store import FitFiles, Progress
from sweep.processes.memory import available
from sweep.record.folder import link_or_copy
from sweep.trial.failure import StartOver
from sweep.trial.process_group import gather, gather_files
from sweep.trial.session import Session, Write
from sweep.trial.snapshot import Staging

_PARTS = ["model", "model_wrapped", "optimizer", "lr_scheduler", "args", "state", "control"]
_PARTS += ["accelerator", "train_dataset", "eval_dataset"]
_STATE = "trainer_state.json"
_RANDOM_DATA = "its batches draw random numbers, and its checkpoint lies inside an epoch"
_TOO_LARGE = (
    "The whole model does not fit in the memory of rank 0's node, so checkpoints hold only its "
    "shards. To join them:  accelerate merge-weights CHECKPOINT/pytorch_model_fsdp_0 FOLDER"
)


class Saver:
    def __init__(self, session: Session, trainer: Any, files: FitFiles) -> None:
        self._session, self._trainer, self._files = session, trainer, files
        self.random_data = False
        self.saved_step: int | None = None  # of the Trainer's own newest checkpoint
        self._baseline = Baseline(self._anchors)
        callbacks = enumerate(filter(_has_state, trainer.callback_handler.callbacks))
        self._baseline.add({f"{type(each).__name__}[{i}]": each for i, each in callbacks})

    def _anchors(self) -> Anchors:
        parts = {(name,): getattr(self._trainer, name) for name in _PARTS}
        return {("trainer",): self._trainer} | {k: v for k, v in parts.items() if v is not None}

    def size(self) -> int:
        """Estimate the bytes of the weights that a checkpoint holds: the adapter's, under PEFT."""
        model = self._trainer.model
        adapter = hasattr(model, "peft_config")
        saved = (p for p in model.parameters() if p.requires_grad or not adapter)
        size = sum(4 * getattr(p, "ds_numel", p.numel()) for p in saved)  # ZeRO-3 leaves them empty
        return max(gather(size, self._session.trial.world_size))  # FSDP's shards differ

    def begin(self) -> None:
        """Give a resumed fit's callbacks their state, or start the trial again."""
        self._baseline.mark_started()
        if not self._files.progress:
            return
        args = self._trainer.args
        try:
            changes = state_file.read(self._files.state, self._session.trial)
            extra = self._baseline.apply(changes, args.device)
        except Exception as error:  # the task's code may have changed since
            raise StartOver(f"resuming raised {error!r}") from error
        if args.load_best_model_at_end and not os.path.isdir(extra["best"] or "."):
            raise StartOver(f"its best checkpoint {extra['best']} is gone")

    def take(self, progress: Progress) -> Write | None:
        """Take the checkpoint, on every rank. The model is written now, by its own method."""
        trainer, trial, files = self._trainer, self._session.trial, self._files
        staged = Staging(files.folder.parent)
        folder = staged.folder
        theirs = Path(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")
        sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        linked = not sharded and self._link(theirs, folder)
        if not linked:
            self._save_model_and_optimizer(staged, sharded)
        lost = [] if linked else self._run_override(folder, theirs.name)
        if not (folder / _STATE).exists():
            self._save_state(folder)
        getattr(trainer, "_save_scaler", lambda _: None)(str(folder))
        patching.require(trainer, "_save_rng_state")(str(folder))
        changes = self._baseline.save({"best": trainer.state.best_model_checkpoint})
        changes.lost += lost
        ranks = state_file.collect(changes, trial)
        if trial.world_size > 1:
            gather_files(folder, folder)  # such as the ranks' random states
        progress.obstacle = loss(ranks)
        inexact = self.random_data and progress.mid_epoch and not progress.finished
        self._session.unfaithful = _RANDOM_DATA if inexact else progress.obstacle
        progress.readings = self._session.meter.state()
        if trial.rank:
            staged.discard()
            return None
        staged.add(files.state.name, [vars(each) for each in ranks], devices=True)

        @contextmanager
        def write() -> Iterator[Path]:
            with staged.write():
                files.clear()
                shutil.copytree(
                    folder, files.folder, copy_function=link_or_copy, dirs_exist_ok=True
                )
            with files.bundle(progress) as bundle:
                yield bundle

        return write

    def _save_model_and_optimizer(self, staged: Staging, sharded: bool) -> None:
        trainer, trial = self._trainer, self._session.trial
        folder = gather(str(staged.folder), trial.world_size)[0] if sharded else str(staged.folder)
        os.makedirs(folder, exist_ok=True)  # a node may not share rank 0's folder
        trainer.save_model(folder, _internal_call=True)
        if trainer.is_fsdp_enabled:
            self._save_whole_model(folder)
        save = patching.require(trainer, "_save_optimizer_and_scheduler")
        if sharded or getattr(save, "__func__", None) is not Trainer._save_optimizer_and_scheduler:
            save(folder)
            if sharded and trial.world_size > trial.local_world_size:
                torch.distributed.barrier()
                gather_files(Path(folder), Path(folder))
        elif not trial.rank:
            staged.add("optimizer.pt", trainer.optimizer.state_dict())
            staged.add("scheduler.pt", trainer.lr_scheduler.state_dict())

    def _save_whole_model(self, folder: str) -> None:
        """Add what `from_pretrained` reads, which the Trainer omits for a sharded state dict."""
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

        trainer, ranks = self._trainer, self._session.trial.world_size
        if "FULL_STATE_DICT" in str(trainer.accelerator.state.fsdp_plugin.state_dict_type):
            return
        adapter = hasattr(trainer.model, "peft_config")
        # FSDP 1 counts a rank's own shard, and FSDP 2 the whole.
        local = (getattr(p, "to_local", p.detach)() for p in trainer.model.parameters())
        size = sum(gather(sum(shard.nbytes for shard in local), ranks))
        if 2 * size > gather(available(), ranks)[0]:
            return self._session.warn("sharded_model", _TOO_LARGE)
        options = StateDictOptions(
            full_state_dict=True, cpu_offload=True, ignore_frozen_params=adapter
        )
        weights = get_model_state_dict(trainer.model_wrapped, options=options)
        if not self._session.trial.rank:
            patching.require(trainer, "_save")(folder, state_dict=weights)

    def _save_state(self, folder: Path) -> None:
        self._trainer.state.save_to_json(str(folder / _STATE))

    def _run_override(self, folder: Path, name: str) -> list[str]:
        """Let a subclass's `_save_checkpoint` add its files to the folder. Name what is lost."""
        trainer = self._trainer
        with (
            tempfile.TemporaryDirectory(dir=folder.parent) as output_dir,
            patching.replaced(trainer.args, "output_dir", output_dir),
            patching.replaced(
                Trainer, "_save_checkpoint", lambda *_, **__: self._save_state(folder)
            ),
        ):
            Path(output_dir, name).symlink_to(folder.absolute())
            try:
                trainer._save_checkpoint(trainer.model_wrapped, trial=None)
            except Exception as error:  # it may want a file that is not written yet
                return [f"what _save_checkpoint saves ({error!r})"]
        return []

    def _link(self, theirs: Path, folder: Path) -> bool:
        """Take the checkpoint that the Trainer has just saved, if it has, and say so."""
        trainer, trial = self._trainer, self._session.trial
        whole = self.saved_step == trainer.state.global_step and (theirs / "optimizer.pt").exists()
        if (whole := gather(whole, trial.world_size)[0]) and not trial.rank:
            written_anew = shutil.ignore_patterns("rng_state*", "scaler.pt", _STATE)
            shutil.copytree(
                theirs, folder, ignore=written_anew, copy_function=link_or_copy, dirs_exist_ok=True
            )
        return whole


def _has_state(callback: Any) -> bool:
    """Leave out the library's callbacks, which describe this process, but for early stopping."""
    kind = type(callback)
    return kind.__name__ == "EarlyStoppingCallback" or not kind.__module__.startswith(
        "transformers."
    )
