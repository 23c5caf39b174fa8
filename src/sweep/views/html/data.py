"""What the report's charts and table are drawn from."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from sweep.config.job import Job
from sweep.config.settings import PrunerSettings
from sweep.policy.rungs import rungs
from sweep.record.folder import Folder
from sweep.record.state import Attempt, SweepState, Trial
from sweep.study.point import Point
from sweep.views import lines
from sweep.views.html.axes import Axis
from sweep.views.html.timeline import Clock, timeline
from sweep.views.html.trial_files import trial_files
from sweep.views.sampling import evenly
from sweep.views.text import clip, command, printable

CURVE_POINTS = 150_000  # for the objectives, and as many for all other metrics
SHORT_CURVE, FULL_CURVE = 8, 500
LEADERS = 20


class Sweep(NamedTuple):
    name: str
    folder: Folder
    state: SweepState
    job: Job


def page_data(sweeps: Sequence[Sweep]) -> dict[str, Any]:
    trials = [trial for sweep in sweeps for trial in sweep.state.trials]
    points, spaces = [trial.params for trial in trials], [s.job.space.dimensions for s in sweeps]
    keys = dict.fromkeys(key for each in (*spaces, *points) for key in each)
    axes = [Axis(key, [space[key] for space in spaces if key in space], points) for key in keys]
    logged: set[str] = set()
    for trial in trials:
        logged.update(trial.final, *(report.metrics for report in trial.reports))
    objectives = [name for sweep in sweeps for name in sweep.state.objective.metrics]
    metrics = list(dict.fromkeys([*objectives, *sorted(logged)]))
    return {
        "metrics": [printable(name) for name in metrics],
        "axes": [axis.layout for axis in axes],
        "sweeps": [_sweep(sweep, axes, metrics, CURVE_POINTS // len(sweeps)) for sweep in sweeps],
    }


def _sweep(sweep: Sweep, axes: list[Axis], metrics: list[str], room: int) -> dict[str, Any]:
    name, folder, state, job = sweep
    objective, clock, nodes = state.objective, Clock(state), lines.node_names(state)
    ranks = {trial.number: rank for rank, trial in enumerate(state.study.ranking(), 1)}
    front = {trial.number for trial in state.study.front()}
    values = [_values(state, trial, metrics) for trial in state.trials]
    config, files = trial_files(folder, state, job)
    curves = dict(_curves(state, metrics, room))

    def place(attempt: Attempt) -> str:
        node, gpus = lines.place(attempt.workers, nodes)
        return f"{node}, GPU {gpus}" if gpus else node

    def row(trial: Trial) -> dict[str, Any]:
        best, result = trial.best_report, state.study.point(trial.point)
        broken = [] if trial.ended_badly else result.broken
        flags = {
            "baseline": trial.baseline,
            "added": trial.added,
            "outside": not all(job.space.holds(*pair) for pair in trial.params.items()),
            "bad": trial.ended_badly,
            "stopped": trial.reason == "stopped",
            "front": trial.number in front,
            "infeasible": broken,
        }
        repeated = objective.repeats > 1
        return {
            "status": trial.status,
            "flags": [flag for flag, holds in flags.items() if holds],
            "rank": ranks.get(trial.point),
            "contends": trial.number in ranks and not result.trial.behind,
            "bestStep": best and best.step,
            "scoredAt": clock(best.time) if best else None,
            "steps": lines.last_step(trial),
            "seconds": round(trial.running_seconds(state.updated), 2),
            "cause": clip(printable(trial.cause or ""), 500),
            "positions": [axis.position(trial.params) for axis in axes],
            "metrics": values[trial.number],
            "final": {
                index: lines.final_weights(trial, name)
                for index, name in enumerate(metrics)
                if name in trial.final
            },
            "curves": curves[trial.number],
            "attempts": [
                (
                    a.step,
                    round((a.ended or state.updated) - a.started - a.away, 2),
                    place(a),
                    "paused" if a.paused else clip(printable(a.cause or ""), 500),
                )
                for a in trial.attempts
            ],
            **({"broken": [printable(text) for text in broken]} if broken else {}),
            **(_repeats(trial, result, values) if repeated else {}),
            **files.get(trial.number, {}),
        }

    pruner = PrunerSettings(**state.driver.pruner)
    # A rung that trials were pruned at is one, even if none has gone further.
    reach = max((lines.last_step(t) + (t.status != "completed") for t in state.trials), default=1)
    return {
        "name": name,
        "state": state.state,
        "objectives": [(metrics.index(each.metric), each.direction) for each in objective.each],
        "measured": [metrics.index(name) for name in objective.measured if name in metrics],
        "best": state.best and state.best.number,
        "replay": command("replay", folder.location),
        "logs": command("logs", folder.location),
        "rungs": rungs(pruner, state.longest if pruner.grace == "auto" else max(reach, 1)),
        "config": list(config.items()),
        "trials": [row(trial) for trial in state.trials],
        "timeline": timeline(state, clock),
    }


def _values(state: SweepState, trial: Trial, metrics: list[str]) -> list[float | None]:
    """Give each metric as it was after training, or at the score's step, or when last reported."""
    values: dict[str, float | None] = {}
    for report in trial.reports:
        values.update(report.metrics)
    if trial.best_report:
        values.update(trial.best_report.metrics)
    values |= trial.final | trial.values()
    return [values.get(name) for name in metrics]


def _repeats(
    trial: Trial, result: Point[Trial], values: list[list[float | None]]
) -> dict[str, Any]:
    """Name a trial's point. The first run also gets each metric's mean and standard error."""
    if trial.number != trial.point:
        return {"point": trial.point}
    counted = [run for run in result.runs if run.repeat in result.by_repeat] or [trial]
    columns = zip(*(values[run.number] for run in counted), strict=True)
    samples = [[value for value in column if value is not None] for column in columns]
    return {
        "runs": [run.number for run in result.runs],
        "counted": len(counted),
        "partial": not result.whole,
        "means": [fmean(each) if each else None for each in samples],
        "errors": [stdev(each) / len(each) ** 0.5 if each[1:] else None for each in samples],
    }


def _curves(state: SweepState, metrics: list[str], room: int) -> Iterator[tuple[int, list[Any]]]:
    """Give each trial's curves by metric, thinned to fit the room. Leaders keep the most."""
    objectives, ranking = state.objective.metrics, [trial.number for trial in state.study.ranking()]
    order = list(dict.fromkeys([*ranking, *range(len(state.trials))]))
    leaders, others = set(ranking[:LEADERS]), max(len(metrics) - 1, 1)
    # With too many curves for even short ones, only some trials keep those of the other metrics.
    chosen = leaders | set(evenly(order, max(room // (SHORT_CURVE * others), 2)))
    for trial in state.trials:
        first = trial.number in leaders
        curves: list[Any] = []
        for name in metrics:
            if name in objectives:
                most = FULL_CURVE if first else room // (len(order) * len(objectives))
            elif trial.number in chosen:
                most = room // (others * (LEADERS if first else len(chosen)))
            else:
                curves.append(None)
                continue
            curves.append(_curve(trial, name, min(max(most, SHORT_CURVE), FULL_CURVE)))
        yield trial.number, curves


def _curve(trial: Trial, name: str, most: int) -> list[list[Any]]:
    """List steps and values, thinned, but never without the step of the trial's score."""
    reports = evenly([report for report in trial.reports if name in report.metrics], most)
    if (best := trial.best_report) and name in best.metrics and len(reports) == most:
        by_step = {report.step: report for report in (*reports, best)}
        reports = [by_step[step] for step in sorted(by_step)]
    values = (report.metrics[name] for report in reports)
    return [[r.step for r in reports], [v and float(f"{v:.6g}") for v in values]]
