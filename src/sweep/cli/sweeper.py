"""Runs a sweep for Hydra's `--multirun`."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.types import TaskFunction
from omegaconf import DictConfig, OmegaConf

from sweep.cli.commands import drive
from sweep.cli.main import exit_status
from sweep.config.compose.project import project_job
from sweep.config.hydra_private import job_return
from sweep.config.job import Job
from sweep.config.point import job_part, trial_config
from sweep.config.secrets.mask import mask_of
from sweep.config.tree import literal, plain
from sweep.errors import SweepError
from sweep.launch.ranks import under_launcher
from sweep.record.journal import holds_sweep, load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState


def multirun(
    loader: ConfigLoader, function: TaskFunction, master: DictConfig
) -> list[Sequence[Any]]:
    """Run the sweep, and give its trials as one batch. Exits on any status but 0."""
    batches: list[Sequence[Any]] = []

    def run(job: Job) -> int:
        status, folder = drive(job), open_folder(job.dir)
        if holds_sweep(folder):
            text = OmegaConf.to_yaml(mask_of(job).data(plain(master)))
            folder.write_bytes("multirun.yaml", text.encode())
        return status

    def command() -> int:
        job = project_job(loader, function, master)
        return under_launcher(
            job.settings, lambda: run(job), lambda at: batches.append(_Returns(job.with_dir(at)))
        )

    if status := exit_status(command):
        raise SystemExit(status)
    return batches


class _Returns(Sequence[Any]):
    """Builds each trial's JobReturn on use. Each costs a composition, and @hydra.main uses none."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def _state(self) -> SweepState:
        return load_state(open_folder(self._job.dir), secrets=True)

    def __len__(self) -> int:
        return len(self._state.trials)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        trial, objective = self._state.trials[index], self._state.objective
        values = tuple(map(trial.values().get, objective.metrics))
        score = values if objective.others else trial.score
        config = trial_config(self._job, trial.params | trial.extra, trial.number)
        folder = os.path.join(self._job.dir, str(config.hydra.sweep.subdir))
        config.hydra.runtime.output_dir = literal(folder)
        return job_return(
            SweepError(trial.cause) if trial.ended_badly else score,
            failed=trial.ended_badly,
            overrides=list(config.hydra.overrides.task),
            cfg=job_part(config),
            hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
            working_dir=folder,
            task_name=config.hydra.job.name,
        )
