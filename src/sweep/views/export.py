"""`export`: the trials and their reports as CSV, Parquet and an Optuna storage."""

import csv
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sweep.config.job import Job
from sweep.record.checkpoints import best_checkpoint
from sweep.record.code_versions import CodeVersions
from sweep.record.folder import Folder, log_path
from sweep.record.state import SweepState
from sweep.space.dimensions import spell
from sweep.views import lines

Table = dict[str, list[Any]]

OPTUNA_FILE = "optuna-journal.log"
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMERAL = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_exports(
    folder: Folder, state: SweepState, formats: Collection[str], target: Folder
) -> Iterator[str]:
    """Write each file and say where it is."""
    with tempfile.TemporaryDirectory(prefix="sweep-export-") as scratch:
        for path in _files(folder, state, formats, Path(scratch)):
            target.put(path, path.name)
            yield target.uri(path.name)


def _files(
    folder: Folder, state: SweepState, formats: Collection[str], scratch: Path
) -> Iterator[Path]:
    writers = {"csv": _write_csv, "parquet": _write_parquet}
    if suffixes := [suffix for suffix in writers if suffix in formats]:
        for name, table in ("trials", trial_table(folder, state)), ("reports", report_table(state)):
            for suffix in suffixes:
                path = scratch / f"{name}.{suffix}"
                writers[suffix](table, path)
                yield path
    if "optuna" in formats:
        from sweep.views.optuna_study import write_storage

        space = Job.from_dict(state.driver.job).space
        write_storage(state, space, lines.sweep_name(folder), scratch / OPTUNA_FILE)
        yield scratch / OPTUNA_FILE


def trial_table(folder: Folder, state: SweepState) -> Table:
    """Tabulate a row a trial. Its metrics are those of its best step."""
    trials, names = state.trials, lines.node_names(state)
    ranks = {trial.number: rank for rank, trial in enumerate(state.study.ranking(), 1)}
    kept = state.study.keepers(state.driver.keep_best)
    places = [
        lines.place(t.attempts[-1].workers, names) if t.attempts else ("", "") for t in trials
    ]
    metrics = [trial.best_report.metrics if trial.best_report else {} for trial in trials]
    return {
        "number": [trial.number for trial in trials],
        "status": [trial.status for trial in trials],
        "rank": [ranks.get(trial.point) for trial in trials],
        "score": [trial.score for trial in trials],
        "best_step": [trial.best_report.step if trial.best_report else None for trial in trials],
        "last_step": [lines.last_step(trial) for trial in trials],
        **({} if state.objective.plain else _point_columns(state)),
        **_columns("param.", [trial.params for trial in trials], keep_null=True),
        **_columns("metric.", metrics),
        **_columns("final.", [trial.final for trial in trials]),
        "seconds": [round(trial.running_seconds(state.updated), 3) for trial in trials],
        "attempts": [len(trial.attempts) for trial in trials],
        "nodes": [nodes or None for nodes, _ in places],
        "gpus": [gpus or None for _, gpus in places],
        "seed": [trial.seed for trial in trials],
        "code": list(map(CodeVersions(state).of, trials)),
        "cause": [trial.cause for trial in trials],
        "checkpoint": [
            best_checkpoint(folder, t) if t.point in kept or not t.finished else None
            for t in trials
        ],
        "log": [folder.uri(log_path(t.number)) if t.attempts else None for t in trials],
    }


def _point_columns(state: SweepState) -> Table:
    """Tabulate what each trial's point came to: over its repeats, and against the constraints."""
    results = [state.study.point(trial.point) for trial in state.trials]
    front = {trial.number for trial in state.study.front()}
    return {
        "point": [trial.point for trial in state.trials],
        "repeat": [trial.repeat for trial in state.trials],
        "feasible": [result.feasibility for result in results],
        "on_front": [trial.point in front for trial in state.trials],
        "error": [result.error for result in results],
        **_columns("point.", [result.values for result in results]),
    }


def report_table(state: SweepState) -> Table:
    """Tabulate a row a step."""
    reports = [report for trial in state.trials for report in trial.reports]
    return {
        "trial": [report.trial for report in reports],
        "step": [report.step for report in reports],
        "time": [report.time for report in reports],
        **_columns("metric.", [report.metrics for report in reports]),
    }


def _columns(prefix: str, rows: list[dict[str, Any]], keep_null: bool = False) -> Table:
    """Make a column a key, each of one type. Values of mixed types become JSON text."""
    table = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        kinds = {type(row[key]) for row in rows if key in row}
        if not keep_null:
            kinds.discard(type(None))
        if kinds <= {int, float} or kinds in ({str}, {bool}):
            table[prefix + key] = [row.get(key) for row in rows]
        else:
            table[prefix + key] = [spell(row[key]) if key in row else None for row in rows]
    return table


def _cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMERAL.fullmatch(value):
        return f"'{value}"
    return value


def _write_csv(table: Table, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        writer.writerows(zip(*(map(_cell, column) for column in table.values()), strict=True))


def _write_parquet(table: Table, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(column: list[Any]) -> pa.Array:
        try:
            return pa.array(column)
        except (OverflowError, pa.ArrowInvalid):  # integers too large for the column's type
            return pa.array([None if value is None else spell(value) for value in column])

    pq.write_table(pa.table({name: array(column) for name, column in table.items()}), path)
