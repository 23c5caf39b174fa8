"""What the report's charts and table are drawn from."""

from typing import Any

from msgspec import structs

from sweep.config.settings import PrunerSettings
from sweep.record.events import Reported
from sweep.record.folder import Folder, log_path
from sweep.record.state import SweepState, Trial
from sweep.schedule.rungs import rungs
from sweep.space import Dimension, Interval, Space
from sweep.space.dimensions import spell
from sweep.views import lines
from sweep.views.html.timeline import Clock, timeline
from sweep.views.sampling import evenly
from sweep.views.study import importance
from sweep.views.text import clip, command, printable, value_text

CURVE_POINTS = 150_000  # shared among all trials
FULL_CURVE = 500
LEADERS = 20
MOST_CATEGORIES = 12


def page_data(folder: Folder, state: SweepState, space: Space) -> dict[str, Any]:
    clock, names = Clock(state), lines.node_names(state)
    ranks = {trial.number: rank for rank, trial in enumerate(state.ranking(), 1)}
    axes = [_Axis(key, dimension) for key, dimension in space.dimensions.items()]
    points = min(max(CURVE_POINTS // max(len(state.trials), 1), 8), FULL_CURVE)

    def row(trial: Trial) -> dict[str, Any]:
        rank, best = ranks.get(trial.number), trial.best_report
        node, gpus = lines.place(trial.attempts[-1].workers, names) if trial.attempts else ("", "")
        return {
            "number": trial.number,
            "status": trial.status,
            "rank": rank,
            "score": trial.score,
            "bestStep": best and best.step,
            "scoredAt": best and clock(best.time),
            "steps": lines.last_step(trial),
            "seconds": round(trial.running_seconds(state.updated), 2),
            "place": f"{node}, GPU {gpus}" if gpus else node,
            "cause": clip(printable(trial.cause or ""), 500),
            "log": log_path(trial.number) if trial.attempts else None,
            "values": [axis.text(trial) for axis in axes],
            "positions": [axis.position(trial) for axis in axes],
            "curve": _curve(state, trial, FULL_CURVE if rank and rank <= LEADERS else points),
        }

    # A rung that trials were pruned at is one, even if none has gone further.
    reach = max((lines.last_step(t) + (t.status != "completed") for t in state.trials), default=1)
    return {
        "metric": printable(state.objective.metric),
        "direction": state.objective.direction,
        "folder": printable(folder.location),
        "replay": command("replay", folder.location),
        "rungs": rungs(PrunerSettings(**state.driver.pruner), max(reach, 1)),
        "records": [(clock(time), score) for time, score in _records(state)],
        "axes": [axis.layout for axis in axes],
        "importance": [[printable(k), v] for k, v in importance(state, space).items()],
        "trials": [row(trial) for trial in state.trials],
        "timeline": timeline(state, clock),
    }


def _records(state: SweepState) -> list[tuple[float, float | None]]:
    """List when the best score so far improved, and to what."""
    objective = state.objective

    def scores(trial: Trial) -> list[Reported]:
        if objective.score in ("best", "auto"):
            return objective.records(trial.reports)
        return [structs.replace(trial.reports[-1], metrics={objective.metric: trial.score})]

    bests = (report for trial in state.ranking() for report in scores(trial))
    records = objective.records(sorted(bests, key=lambda report: report.time))
    return [(r.time, objective.value(r)) for r in evenly(records, FULL_CURVE)]


def _curve(state: SweepState, trial: Trial, most: int) -> list[list[Any]]:
    """List steps and values, thinned, but never without the best one."""
    reports = evenly(trial.reports, most)
    if trial.best_report and len(reports) < len(trial.reports):
        by_step = {report.step: report for report in (*reports, trial.best_report)}
        reports = [by_step[step] for step in sorted(by_step)]
    values = map(state.objective.value, reports)
    return [[r.step for r in reports], [v and float(f"{v:.7g}") for v in values]]


class _Axis:
    """A parameter along a chart's axis: as numbers, or as one tick a choice."""

    def __init__(self, key: str, dimension: Dimension) -> None:
        self._key = key
        self._ticks: dict[str, int] = {}
        self._labels: list[str] = []
        if isinstance(dimension, Interval):
            if dimension.size and dimension.size <= MOST_CATEGORIES:
                self._list(list(dimension.values))
        elif not dimension.ordered:
            self._list(list(dimension.values))
        elif dimension.size <= MOST_CATEGORIES:
            self._list(sorted(dimension.values))
        self.layout = {"name": printable(key), "log": dimension.log, "ticks": self._labels or None}

    def _list(self, values: list[Any]) -> None:
        self._ticks = {spell(value): index for index, value in enumerate(values)}
        self._labels = [value_text(value) for value in values]
        if len(set(self._labels)) < len(values):
            self._labels = [printable(spell(value)) for value in values]

    def position(self, trial: Trial) -> float | None:
        if self._key not in trial.params:
            return None
        value = trial.params[self._key]
        return self._ticks.get(spell(value)) if self._ticks else value

    def text(self, trial: Trial) -> str | None:
        if self._key not in trial.params:
            return None
        tick = self._ticks.get(spell(trial.params[self._key])) if self._ticks else None
        return value_text(trial.params[self._key]) if tick is None else self._labels[tick]
