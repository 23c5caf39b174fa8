"""What the report's charts and table are drawn from."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sweep.config.job import Job
from sweep.config.point import trial_overrides
from sweep.config.settings import PrunerSettings
from sweep.policy.earned_rungs import EarnedRungs
from sweep.policy.rungs import rungs
from sweep.record.folder import Folder
from sweep.record.state import Attempt, SweepState, Trial
from sweep.study.names import listed_direction
from sweep.text import clip, command, printable, shell_words
from sweep.views import lines
from sweep.views.html.axes import Axis
from sweep.views.html.repeats import Lead, repeat_fields, runner_up
from sweep.views.html.timeline import Clock, timeline
from sweep.views.html.trial_files import trial_files
from sweep.views.sampling import evenly

CURVE_POINTS = 150_000  # for the objectives, and as many for all other metrics
SHORT_CURVE, FULL_CURVE = 8, 500
LEADERS = 20
MOST_RUNGS = 12


class Sweep(NamedTuple):
    name: str
    folder: Folder
    state: SweepState
    job: Job
    leads: dict[int, Lead]


def page_data(sweeps: Sequence[Sweep]) -> dict[str, Any]:
    trials = [trial for sweep in sweeps for trial in sweep.state.trials]
    points, spaces = [trial.params for trial in trials], [s.job.space.dimensions for s in sweeps]
    keys = dict.fromkeys(key for each in (*spaces, *points) for key in each)
    axes = [Axis(key, [space[key] for space in spaces if key in space], points) for key in keys]
    logged: set[str] = set()
    for trial in trials:
        logged.update(trial.final, *(report.metrics for report in trial.reports))
    objectives = [each for sweep in sweeps for each in sweep.state.objective.each]
    metrics = list(dict.fromkeys([*(each.metric for each in objectives), *sorted(logged)]))
    directions = {each.metric: each.direction for each in reversed(objectives)}
    return {
        "metrics": [printable(name) for name in metrics],
        "directions": [directions.get(name) or listed_direction(name) for name in metrics],
        "axes": [axis.layout for axis in axes],
        "sweeps": [_sweep(sweep, axes, metrics, CURVE_POINTS // len(sweeps)) for sweep in sweeps],
    }


def _sweep(sweep: Sweep, axes: list[Axis], metrics: list[str], room: int) -> dict[str, Any]:
    name, folder, state, job, leads = sweep
    objective, clock, nodes = state.objective, Clock(state), lines.node_names(state)
    ranks = {trial.number: rank for rank, trial in enumerate(state.study.ranking(), 1)}
    front = {trial.number for trial in state.study.front()}
    values = [_values(state, trial, metrics) for trial in state.trials]
    config, files = trial_files(folder, state)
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
            "origins": dict(_origins(trial, metrics, values[trial.number])),
            "overrides": shell_words(trial_overrides(job, trial.params)),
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
            **(repeat_fields(state, job, trial, values) if repeated else {}),
            **({"lead": leads[trial.number].text} if trial.number in leads else {}),
            **files.get(trial.number, {}),
        }

    return {
        "name": name,
        "state": state.state,
        "objectives": [(metrics.index(each.metric), each.direction) for each in objective.each],
        "measured": [metrics.index(name) for name in objective.measured if name in metrics],
        "best": state.best and state.best.number,
        "runnerUp": lead.point if (lead := runner_up(state, leads)) else None,
        "replay": command("replay", folder.location),
        "logs": command("logs", folder.location),
        "rungs": _rungs(state),
        "config": list(config.items()),
        "trials": [row(trial) for trial in state.trials],
        "timeline": timeline(state, clock),
    }


def _rungs(state: SweepState) -> list[int]:
    pruner = PrunerSettings(**state.driver.pruner)
    if pruner.name in ("none", "adaptive"):  # the latter chooses its steps as the sweep goes on
        return []
    if pruner.grace == "auto":
        return EarnedRungs(pruner).steps(state, MOST_RUNGS)
    # A rung that trials were pruned at is one, even if none has gone further.
    reach = max((lines.last_step(t) + (t.status != "completed") for t in state.trials), default=1)
    return rungs(pruner, max(reach, 1), MOST_RUNGS)


def _values(state: SweepState, trial: Trial, metrics: list[str]) -> list[float | None]:
    """Give each metric as it was after training, or at the score's step, or when last reported."""
    values: dict[str, float | None] = {}
    for report in trial.reports:
        values.update(report.metrics)
    if trial.best_report:
        values.update(trial.best_report.metrics)
    values |= trial.final | trial.values()
    return [values.get(name) for name in metrics]


def _origins(
    trial: Trial, metrics: list[str], values: list[float | None]
) -> Iterator[tuple[int, str]]:
    """Say where each of a trial's values is from, unless it was reported at the score's step."""
    scored = best.metrics if (best := trial.best_report) else {}
    for index, (name, value) in enumerate(zip(metrics, values, strict=True)):
        if value is None:
            continue
        if trial.final.get(name) == value:
            yield index, lines.final_weights(trial, name) or "after training"
        elif scored.get(name) != value:
            steps = (r.step for r in reversed(trial.reports) if r.metrics.get(name) == value)
            yield index, next((f"at step {step}" for step in steps), "as scored")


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
