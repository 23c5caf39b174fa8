"""Gives `TrainingArguments` the trial's ranks, and an `output_dir` that no other trial has."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.integrations.accelerate import name_device
from sweep.trial.session import Session, active_session

_DEFAULT = "trainer_output"
_MODEL_FILES = ("config.json", "adapter_config.json")


def apply(module: ModuleType) -> None:
    patching.wrap(module.TrainingArguments, "__post_init__", _settle)


def _settle(wrapped: Callable[..., None], arguments: Any, args: Any, kwargs: Any) -> None:
    if session := active_session():
        name_device()
        arguments.output_dir = _own_folder(session, arguments.output_dir or _DEFAULT)
        if session.find_unused_parameters and arguments.ddp_find_unused_parameters is None:
            arguments.ddp_find_unused_parameters = True
    wrapped(*args, **kwargs)


def _own_folder(session: Session, given: Any) -> Any:
    """Leave a folder to the first trial that names it, since its name may be that trial's alone."""
    asked, trial = Path(os.path.abspath(os.path.expanduser(given))), session.trial
    if session.claims is None or asked.is_relative_to(trial.dir):
        return given
    digest = hashlib.sha256(os.fsencode(asked)).hexdigest()[:12]
    session.claims.mkdir(parents=True, exist_ok=True)
    with open(session.claims / digest, "a+") as claim:
        # A Trainer would resume from an earlier run's checkpoints, or rotate them away.
        print("-" if any(asked.glob("checkpoint-*")) else trial.dir.name, file=claim, flush=True)
        claim.seek(0)
        if claim.readline().strip() == trial.dir.name:
            return given
    own = trial.dir / f"{asked.name}-{digest[:4]}"
    print(f"output_dir is {own}, since {asked} is not this trial's alone.", file=sys.stderr)
    _watch(session, asked)
    return str(own)


def _watch(session: Session, folder: Path) -> None:
    """Warn if the task loads a model by the shared folder's name, and has not put it there."""
    written: set[str] = set()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or not str(args[0]).endswith(_MODEL_FILES):
            return
        path = Path(os.path.abspath(args[0]))
        if path.is_relative_to(folder) and path.name in _MODEL_FILES and str(path) not in written:
            written.add(str(path))
            if not args[2] & (os.O_WRONLY | os.O_RDWR) and active_session() is session:
                session.warn(
                    "shared_file",
                    f"A trial has read {path}, which another trial or run wrote. Its own Trainer "
                    "writes elsewhere: load from trainer.args.output_dir.",
                )

    sys.addaudithook(audit)
