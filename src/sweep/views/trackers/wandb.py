"""Weights & Biases: a group a sweep. A run's id follows from the sweep and the trial."""

import os
import shutil
from collections.abc import Sequence
from typing import Any

import wandb

from sweep.record.events import Reported
from sweep.record.state import Trial
from sweep.views.trackers.base import Source, flat_params, numbers, run_name


class Tracker:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._project = source.options.get("project") or os.environ.get("WANDB_PROJECT", "sweep")
        self._entity = source.options.get("entity") or os.environ.get("WANDB_ENTITY")
        self._mode: Any = source.options.get("mode") or wandb.setup().settings.mode
        self.rewrites = self._mode != "online"  # offline runs cannot be resumed
        self.destination = f"{self._mode} {self._entity} {self._project}"

    def open(self, trial: Trial) -> "Run":
        source = self._source
        identity = f"{source.id}-{trial.number}"
        if self.rewrites:
            for earlier in source.dir.glob(f"wandb/offline-run-*-{identity}"):
                shutil.rmtree(earlier)
        # This process trains nothing, so its output, code and machine say nothing of the trial.
        settings = wandb.Settings(
            console="off", disable_git=True, x_disable_meta=True, x_disable_stats=True, silent=True
        )
        run = wandb.init(
            project=self._project,
            entity=self._entity,
            mode=self._mode,
            dir=source.dir,
            id=identity,
            name=run_name(trial),
            group=source.name,
            config=flat_params(trial),
            resume=None if self.rewrites else "allow",
            reinit="create_new",
            settings=settings,
        )
        run.summary["sweep/status"] = trial.status
        return Run(run, source.metric)


class Run:
    def __init__(self, run: "wandb.Run", metric: str) -> None:
        self._run, self._metric = run, metric
        self.last_step = run.step - 1

    def log(self, reports: Sequence[Reported]) -> None:
        for report in reports:
            self._run.log(numbers(report), step=report.step, commit=True)

    def close(self, trial: Trial) -> None:
        self._run.summary.update(
            {
                f"best/{self._metric}": trial.score,
                "sweep/status": trial.status,
                "sweep/cause": trial.cause,
            }
        )
        self._run.finish(exit_code=int(trial.ended_badly))
