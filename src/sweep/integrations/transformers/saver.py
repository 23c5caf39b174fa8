"""Takes a Trainer's checkpoints in its own format, with what its callbacks have changed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from sweep import patching
from sweep.integrations.lightning.changes import Anchors, Baseline, Changes, loss
from sweep.integrations.store import FitFiles, Progress
from sweep.record.folder import link_or_copy
from sweep.trial.failure import StartOver
from sweep.trial.process_group import gather
from sweep.trial.session import Session, Write
from sweep.trial.snapshot import Staging

_PARTS = ["model", "model_wrapped", "optimizer", "lr_scheduler", "args", "state", "control"]
_PARTS += ["accelerator", "train_dataset", "eval_dataset"]
_RANDOM_DATA = "its batches draw random numbers, and its checkpoint lies inside an epoch"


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
        return sum(4 * p.numel() for p in model.parameters() if p.requires_grad or not adapter)

    def begin(self) -> None:
        """Give a resumed fit's callbacks their state, or start the trial again."""
        self._baseline.mark_started()
        if not self._files.progress:
            return
        args = self._trainer.args
        try:
            stored = torch.load(self._files.state, map_location="cpu", weights_only=False)
            ranks = [Changes(**each) for each in stored]
            extra = self._baseline.apply(ranks[self._session.trial.rank % len(ranks)], args.device)
        except Exception as error:  # the task's code may have changed since
            raise StartOver(f"resuming raised {error!r}") from error
        if reason := loss(ranks):
            raise StartOver(reason)
        if args.load_best_model_at_end and not os.path.isdir(extra["best"] or "."):
            raise StartOver(f"its best checkpoint {extra['best']} is gone")

    def take(self, progress: Progress) -> Write | None:
        """Take the checkpoint, on every rank. The model is written now, by its own method."""
        trainer, trial, files = self._trainer, self._session.trial, self._files
        staged = Staging(files.folder.parent)
        folder = staged.folder
        theirs = Path(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
            shared = gather(str(folder), trial.world_size)[0]
            trainer.save_model(shared, _internal_call=True)
            patching.require(trainer, "_save_optimizer_and_scheduler")(shared)
        elif not self._link(theirs, folder):
            trainer.save_model(str(folder), _internal_call=True)
            if not trial.rank:
                staged.add("optimizer.pt", trainer.optimizer.state_dict())
                staged.add("scheduler.pt", trainer.lr_scheduler.state_dict())
        getattr(trainer, "_save_scaler", lambda _: None)(str(folder))
        patching.require(trainer, "_save_rng_state")(str(folder))
        generators = {path.name: path.read_bytes() for path in folder.glob("rng_state*")}
        changes = self._baseline.save({"best": trainer.state.best_model_checkpoint})
        ranks = gather((generators, vars(changes)), trial.world_size)
        progress.obstacle = loss(Changes(**each) for _, each in ranks)
        inexact = self.random_data and progress.mid_epoch and not progress.finished
        self._session.unfaithful = _RANDOM_DATA if inexact else progress.obstacle
        progress.readings = self._session.meter.state()
        if trial.rank:
            staged.discard()
            return None
        for name, data in (file for each, _ in ranks for file in each.items()):
            (folder / name).write_bytes(data)
        staged.add(files.state.name, [each for _, each in ranks])
        trainer.state.save_to_json(str(folder / "trainer_state.json"))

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

    def _link(self, theirs: Path, folder: Path) -> bool:
        """Take the checkpoint that the Trainer has just saved, if it has, and say so."""
        trainer, trial = self._trainer, self._session.trial
        whole = self.saved_step == trainer.state.global_step and (theirs / "optimizer.pt").exists()
        if (whole := gather(whole, trial.world_size)[0]) and not trial.rank:
            written_anew = shutil.ignore_patterns("rng_state*", "scaler.pt", "trainer_state.json")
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
