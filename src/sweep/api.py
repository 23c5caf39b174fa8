"""Sweeps from Python: `run` and `load`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sweep.errors import SweepError, UsageError, did_you_mean
from sweep.record.checkpoints import best_checkpoint
from sweep.record.events import Caveat
from sweep.record.folder import Folder
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState, Trial

if TYPE_CHECKING:
    import pandas as pd

    from sweep.config.job import Job


@dataclass(frozen=True)
class Report:
    step: int
    metrics: dict[str, float | None]  # None stands for NaN or infinity


@dataclass(frozen=True)
class TrialResult:
    """One trial's result.

    `step` and `checkpoint` go with `score`. `final` holds the metrics that came after training.
    `values` holds those of all objectives and constraints. With repeats, `best` and `front` have
    means, and `error` is the standard error of the score.
    """

    number: int
    status: str
    params: dict[str, Any]
    score: float | None
    step: int | None
    checkpoint: str | None
    cause: str | None
    reports: list[Report] = field(repr=False)
    final: dict[str, float | None] = field(default_factory=dict)
    values: dict[str, float | None] = field(default_factory=dict, repr=False)
    error: float | None = field(default=None, repr=False)
    feasible: bool = field(default=True, repr=False)
    point: int | None = field(default=None, repr=False)  # the first trial with these params
    repeat: int = field(default=0, repr=False)
    reason: str | None = field(default=None, repr=False)  # for its status


@dataclass(frozen=True)
class Result:
    """A sweep as it was when loaded."""

    dir: str
    state: str
    metric: str
    direction: str
    best: TrialResult | None
    trials: list[TrialResult] = field(repr=False)
    _record: SweepState = field(repr=False, compare=False)
    warnings: list[Caveat] = field(default_factory=list)  # each has a "kind" and a "text"
    front: list[TrialResult] = field(default_factory=list, repr=False)  # with several objectives

    def _repr_html_(self) -> str:
        from sweep.views.notebook import result_html

        return result_html(self._record)

    def to_dataframe(self) -> "pd.DataFrame":
        """Give one row a trial, with the columns of `sweep export`."""
        import pandas as pd

        from sweep.views.export import trial_table

        return pd.DataFrame(trial_table(open_folder(self.dir), self._record))


def load(dir: str | os.PathLike[str]) -> Result:
    """Read a running or ended sweep from its folder, which may be a bucket's URL."""
    folder = open_folder(os.fspath(dir))
    state = load_state(folder, secrets=True)
    trials = [_trial_result(folder, state, trial) for trial in state.trials]
    best = _trial_result(folder, state, state.best) if state.best else None
    front = [_trial_result(folder, state, trial) for trial in state.study.front()]
    metric, direction = state.objective.metric, state.objective.direction
    return Result(
        folder.location, state.state, metric, direction, best, trials, state, state.warnings, front
    )


def run(
    task: Callable[..., Any] | str | None = None,
    space: Mapping[str, Any] | None = None,
    *,
    config: Any = None,
    overrides: Sequence[str] = (),
    **settings: Any,
) -> Result:
    """Run a sweep of `task(cfg)`, or continue the one in `dir`.

    `config` holds the task's own keys. `settings` are the keys under `sweep` (dir, metric,
    direction, trials, ...), and mode, isolation, searcher, pruner, resources, cluster, tracker.
    `overrides` are as on the shell, and win. Called on every rank of a launcher, it runs one sweep.
    """
    from sweep.driver.own_process import in_own_process
    from sweep.driver.run import run_job
    from sweep.launch.ranks import under_launcher

    job = _job(task, space, config, overrides, settings)
    results: list[Result] = []
    drive = partial(in_own_process, partial(run_job, job))
    status = under_launcher(job.settings, drive, lambda at: results.append(load(at)))
    if status == 130:
        raise KeyboardInterrupt
    if status == 75:
        raise SystemExit(status)  # a scheduler's signal: the program must end, to be run again
    if status:
        raise SweepError(f"The sweep in {job.dir} ended with status {status}.")
    return results[0]


def _job(
    task: Callable[..., Any] | str | None,
    space: Mapping[str, Any] | None,
    config: Any,
    overrides: Sequence[str],
    settings: dict[str, Any],
) -> "Job":
    from sweep.config import entry, tree
    from sweep.config.compose import raw_settings
    from sweep.config.compose.build import job_from_dict, with_overrides
    from sweep.config.settings.keys import FLAT_KEYS
    from sweep.config.settings.read import refuse

    written = tree.plain({} if config is None else config)
    if not isinstance(written, dict):
        raise UsageError(f"config is a {type(config).__name__}. Pass a dict or a DictConfig.")
    if not (callable(task) or isinstance(task, str) or (task is None and "command" in settings)):
        raise UsageError(f"task is {task!r}. Pass the function itself, or its dotted path.")
    if isinstance(overrides, str):
        raise UsageError(f"overrides is one string. Pass a list: overrides={overrides.split()}")
    refuse(
        f"sweep.run has no argument {name}.{did_you_mean(name, FLAT_KEYS)}"
        for name in settings
        if name not in FLAT_KEYS
    )
    layer = {FLAT_KEYS[name]: value for name, value in settings.items()}
    layer |= {"task": entry.name_of(task) if callable(task) else task, "space": space or {}}
    job = job_from_dict(
        tree.merged(raw_settings.spelt_out(written), raw_settings.spelt_out(tree.plain(layer)))
    )
    if callable(task):
        job = replace(job, pickled=entry.pickled(task, job.launch_dir))
    return with_overrides(job, list(overrides)) if overrides else job


def _trial_result(folder: Folder, state: SweepState, trial: Trial) -> TrialResult:
    result = state.study.point(trial.point)
    return TrialResult(
        number=trial.number,
        status=trial.status,
        params=trial.params,
        score=trial.score,
        step=trial.best_report.step if trial.best_report else None,
        checkpoint=best_checkpoint(folder, trial),
        cause=trial.cause,
        reports=[Report(report.step, report.metrics) for report in trial.reports],
        final=trial.final,
        values=result.values if trial.runs else trial.values(),
        error=result.error if trial.runs else None,
        feasible=result.feasible,
        point=trial.point,
        repeat=trial.repeat,
        reason=trial.reason or state.study.dropped.get(trial.point),
    )
