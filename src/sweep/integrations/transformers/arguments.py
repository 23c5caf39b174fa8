"""Gives `TrainingArguments` the trial's ranks, and an `output_dir` that no other trial has."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from sweep import patching
from sweep.integrations.accelerate import name_device
from sweep.trial.session import active_session


def apply(module: ModuleType) -> None:
    patching.wrap(module.TrainingArguments, "__post_init__", _settle)


def _settle(wrapped: Callable[..., None], arguments: Any, args: Any, kwargs: Any) -> None:
    if session := active_session():
        name_device()
        given = arguments.output_dir
        asked = Path(given or "trainer_output").absolute()
        # Trainers that share a folder resume from each other's checkpoints, and rotate them away.
        if session.guard:
            key = "output_dir" if any(asked.glob("checkpoint-*")) else "the Trainer's folder"
            arguments.output_dir = given and session.own_path(key, str(given))
        elif not asked.is_relative_to(session.trial.dir):
            arguments.output_dir = str(session.trial.dir / asked.name)
        if session.find_unused_parameters and arguments.ddp_find_unused_parameters is None:
            arguments.ddp_find_unused_parameters = True
    wrapped(*args, **kwargs)
