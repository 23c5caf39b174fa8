"""`plan --probe`: trains a little at a few points, in a sweep that is then thrown away."""

import io
import json
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import TextIO

from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.config.point import repeat_values
from sweep.config.settings.schema import ALL, DEFAULT_TRIALS
from sweep.driver import forecast
from sweep.driver.corners import corners
from sweep.driver.describe_probe import describe_forecast, describe_samples
from sweep.driver.forecast import Range, Workload
from sweep.driver.run import run_job
from sweep.driver.samples import Sample, costs, length, sample, turnaround, unseen
from sweep.engine.measures import never_given
from sweep.errors import Question, SweepError, UsageError
from sweep.policy.baseline import baseline_point
from sweep.policy.build import is_planned
from sweep.record.folder import Folder, trial_path
from sweep.record.journal import holds_sweep, load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState
from sweep.search.registry import resolve_name
from sweep.space.space import Params
from sweep.text import count
from sweep.views.logs import log_lines

STEPS = 4  # the first comes with the start, and the others are timed
_THINKING = {"gp": 0.5, "hebo": 3.0}  # the most seconds for a suggestion, on a small sweep
_FIXED = [
    "searcher=random",
    "pruner=none",
    "tracker=none",
    "sweep.baseline=false",
    "sweep.echo=false",
    "sweep.max_initial_failures=0",
    "sweep.max_time=null",
    "sweep.patience=null",
    "sweep.repeats=1",
    "sweep.retries=0",
    "sweep.seeds=null",
    "sweep.target=null",
    "sweep.warm_start=null",
]


@dataclass(frozen=True)
class _Findings:
    samples: list[Sample]
    overhead: float  # seconds before the first trial and after the last
    fixed: int  # bytes
    files: float  # bytes that a trial has left beside its checkpoints


def probe(job: Job, concurrency: int, limit: float) -> int:
    """Probe each point for up to `limit` seconds, and print the findings and the forecast."""
    if not (points := corners(job.space, job.space.allows)):
        raise UsageError("No point was found that sweep.constraints allows. Loosen them.")
    print(f"\nProbing {count(len(points), 'point')}, for up to {STEPS} steps or {limit:g} s each.")
    found = _train(job, points, STEPS, limit)
    samples = found.samples
    if quick := _worth_a_whole_run(job, samples, limit):
        print(f"Running one to its end, or for {limit:g} s, as a few steps do not tell enough.")
        [whole] = _train(job, [quick.params], None, limit).samples
        samples = [whole if each is quick else each for each in samples]
    print(*describe_samples(job, samples), sep="\n")
    if not (each := costs(job, samples)):
        raise SweepError("No point worked, so there is no forecast. Mend the causes above.")
    work = _workload(job, concurrency)
    # A task may write a file at every step.
    growth = sum(cost.steps for cost in each) / sum(
        max(s.steps, 1) for s in samples if not s.failure
    )
    overhead = Range(found.overhead / forecast.NOISE, found.overhead * forecast.NOISE)
    seconds = forecast.seconds(each, work, overhead)
    disk = forecast.disk(each, work, found.fixed, Range(found.files, found.files * growth))
    print(*describe_forecast(job, samples, work, seconds, disk), sep="\n")
    return int(bool(unseen(job, samples)) and any(each.ended for each in samples))


def _worth_a_whole_run(job: Job, samples: Sequence[Sample], limit: float) -> Sample | None:
    """Pick the quickest point, if more of it may show a trial's length or a late score."""
    cut = [s for s in samples if s.steps >= STEPS and not s.ended and 2 * s.steps * s.step < limit]
    unknown = any(length(job, each, samples)[0] is None for each in cut)
    unscored = unseen(job, samples) and not any(each.ended for each in samples)
    return min(cut, key=lambda each: each.step, default=None) if unknown or unscored else None


def _workload(job: Job, concurrency: int) -> Workload:
    settings, options = job.settings, job.settings.sweep
    searcher = "gp" if is_planned(job) else resolve_name(settings.searcher.name)
    paused = options.keep_unfinished if settings.pruner.pauses else 0
    points = options.trials
    if points == ALL and not options.max_time:  # nothing tells when the scores will end it
        points = options.patience + 1 if options.patience else DEFAULT_TRIALS
    front = points * options.runs if options.others else 0
    return Workload(
        points=min(points, job.space.size or points),
        concurrency=concurrency,
        pruner=settings.pruner,
        repeats=options.runs,
        has_rungs=options.metric is not None,
        unpruned=int(baseline_point(job) is not None),
        max_time=options.max_time,
        trial_timeout=options.trial_timeout,
        keep_best=options.keep_best,
        keep_more=paused + front,
        thinking=_THINKING.get(searcher, 0),
    )


def _train(job: Job, points: Sequence[Params], steps: int | None, limit: float) -> _Findings:
    options = job.settings.sweep
    cap = min(filter(None, (steps, job.settings.pruner.max_steps)), default=None)
    overrides = [
        f"sweep.trials={len(points)}",
        f"sweep.trial_timeout={min(limit, options.trial_timeout or limit)}",
        f"pruner.max_steps={cap or 'null'}",
    ]
    first_run = repeat_values(job, 0)
    runs = [point | first_run for point in points]
    with _temporary_folder(options.dir) as folder:
        began = time.time()
        state = _run_quietly(
            with_overrides(job, _FIXED + overrides).with_dir(folder.location), runs
        )
        if all(trial.finished for trial in state.trials):
            return _read(folder, state, cap if options.metric else None, time.time() - began)
    if not never_given(state):
        raise SweepError("The probe was stopped before all its points had run.")
    # It stopped for want of a further metric, which may come only after the steps that were cut.
    alone = [
        f"sweep.metric={json.dumps(options.metric, ensure_ascii=False)}",
        f"sweep.direction={options.direction}",
    ]
    return _train(with_overrides(job, [*alone, "sweep.constraints=[]"]), points, steps, limit)


def _run_quietly(job: Job, points: list[Params]) -> SweepState:
    folder = open_folder(job.dir)
    try:
        with _wandb_disabled(), redirect_stdout(_Progress(sys.stdout)):
            if run_job(job, points):
                raise KeyboardInterrupt
    except Question as question:
        raise Question(question.why, question.answers) from None
    except SweepError as error:
        state = load_state(folder) if holds_sweep(folder) else None
        # A missing score is a finding. Anything else is an error, with nothing to resume.
        if not (state and (all(trial.finished for trial in state.trials) or never_given(state))):
            error.way_on = ""
            raise
    return load_state(folder)


def _read(folder: Folder, state: SweepState, cap: int | None, wall: float) -> _Findings:
    trials = state.trials
    attempts = [attempt for trial in trials for attempt in trial.attempts]
    lead = turnaround(attempts, state.clusters[-1].concurrency)
    first = min((attempt.started for attempt in attempts), default=0)
    last = max((attempt.ended or 0 for attempt in attempts), default=0)
    checkpoints = sum(folder.size(f"{trial_path(t.number)}/checkpoints")[1] for t in trials)
    in_trials = folder.size("trials")[1]
    return _Findings(
        [sample(t, cap, lead, deque(log_lines(folder, t.number), 4)) for t in trials],
        overhead=wall - (last - first),
        fixed=folder.size("")[1] - in_trials,
        files=(in_trials - checkpoints) / len(trials),
    )


@contextmanager
def _wandb_disabled() -> Iterator[None]:
    """Keep the task's own W&B runs from being sent, where trials inherit this environment."""
    before, os.environ["WANDB_MODE"] = os.environ.get("WANDB_MODE"), "disabled"
    try:
        yield
    finally:
        del os.environ["WANDB_MODE"]
        os.environ.update({} if before is None else {"WANDB_MODE": before})


@contextmanager
def _temporary_folder(location: str) -> Iterator[Folder]:
    """Give a hidden folder on the storage of `sweep.dir`, which every node must reach."""
    home = open_folder(location)
    if home.is_local:
        path = Path(home.location)
        home = Folder(next(part for part in (path, *path.parents) if part.exists()))
    existed, name = home.exists(""), f".probe-{token_hex(4)}"
    try:
        yield open_folder(home.uri(name))
    finally:
        with suppress(SweepError):
            home.remove(name)
            if not (existed or home.list()):  # a bucket keeps a mark for an emptied folder
                home.remove("")


class _Progress(io.TextIOBase):
    """Passes on the lines that say why the probe takes its time."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if text.startswith("Waiting "):
            print(text, file=self._stream, flush=True)
        return len(text)
