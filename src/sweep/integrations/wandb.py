"""Turns a command's W&B runs into reports, and gives a W&B script its point.

The first run that a trial opens is the sweep's own, and its values are the trial's steps. Other
runs are folds. They count only if the own run is one of them, or never gives the metric.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import psutil
import wrapt

from sweep import patching
from sweep.config import files
from sweep.config.settings import Direction
from sweep.errors import UsageError
from sweep.integrations.logs import Logs, numbers_in
from sweep.trial.aggregate import KINDS
from sweep.trial.messages import DirectionHint
from sweep.trial.metrics import plain_numbers
from sweep.trial.session import Session, active_session

SOURCE = "wandb"
POINT_FILE = "WANDB_SWEEP_PARAM_PATH"  # as W&B's own agent names it
# Names a folder that the trial's processes share. K-fold recipes delete every WANDB_* variable.
_FOLDER = "SWEEP_WANDB_DIR"
_GOALS: dict[str, Direction] = {"min": "min", "max": "max"}  # by a goal's first letters
Method = Callable[..., Any]


class _Entry(NamedTuple):
    """A line of the trial's list of runs: a run was opened, or has logged a metric of the sweep."""

    run: str  # its id; empty for a process that has reported in another way
    pids: list[int]  # of its process, and then of that one's ancestors
    values: dict[str, float]
    reported: bool
    kind: str | None  # of the metric's summary


def prepare(folder: Path, point: Mapping[str, Any] | None) -> None:
    """Set up a command's environment. Given a point, hand it over as W&B's agent does."""
    os.environ[_FOLDER] = str(folder)
    _list_file().write_text("")
    if point is not None:
        _point_file().write_text(point_text(point), "utf-8")
        os.environ[POINT_FILE] = str(_point_file())
        os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")


def point_text(point: Mapping[str, Any]) -> str:
    """Write a point as the file that `POINT_FILE` names."""
    return files.dump({key: {"value": value} for key, value in point.items()})


def apply(wandb: ModuleType) -> None:
    def init(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        if not (session := active_session()) or _FOLDER not in os.environ:
            return wrapped(*args, **kwargs)
        before, disabled = dict(vars(wandb)), kwargs | {"mode": "disabled"}
        try:
            run = wrapped(*args, **disabled if _point_file().exists() else kwargs)
        except wandb.errors.UsageError as error:
            if "login" not in str(error):
                raise
            print("W&B has no login here, so this run is sent nowhere.", file=sys.stderr)
            run = wrapped(*args, **disabled)
        runs, reinit = session.part(_Runs), run.settings.reinit
        active = [each for each in runs.here() if not each.finished]
        if any(each.run is run for each in active):
            return run
        if reinit in (True, "finish_previous"):
            for each in active:
                each.finish()
        elif active and run.disabled:  # W&B ignores `reinit` for a disabled run
            vars(wandb).update(before)
            if reinit != "create_new":
                return active[-1].run
        _lock_point(run, kwargs.get("config"))
        if run.disabled:
            _equip(run, session.trial.dir)
        runs.all.append(_Run(session, runs, run, kwargs.get("id") or run.id))
        if wandb.run is run:
            vars(wandb).update(log=run.log, define_metric=run.define_metric, summary=run.summary)
            vars(wandb).update(use_artifact=run.use_artifact)
        return run

    def without_server(instead: Method) -> Method:
        def call(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
            offline = active_session() and _FOLDER in os.environ and _point_file().exists()
            return (instead if offline else wrapped)(*args, **kwargs)

        return call

    def agent(sweep_id: str, function: Method | None = None, *_: Any, **__: Any) -> None:
        if function:  # once, for this trial's point
            function()

    patching.wrap(wandb, "init", init)
    patching.wrap(wandb, "login", without_server(lambda *_, **__: True))
    patching.wrap(wandb, "sweep", without_server(lambda *_, **__: "local"))
    patching.wrap(wandb, "agent", without_server(agent))


def _equip(run: Any, folder: Path) -> None:
    """Give a disabled run what scripts count on: a folder, and a word on artifacts."""
    patching.require(run, "_settings").root_dir = str(folder)
    os.makedirs(run.dir, exist_ok=True)
    for name in ("use_artifact", "use_model"):
        patching.replace(run, name, _NoArtifact)


class _NoArtifact:
    """Fails once it is used, since a script may name an artifact only to record its lineage."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._why = (
            f"use_artifact({next(iter([*args, *kwargs.values()]), '')!r}) needs W&B's server, but "
            "this run is disabled: it has no login, or belongs to a W&B file's sweep. Fetch the "
            "files once with `wandb artifact get NAME`, and give the script their path."
        )
        print(self._why, file=sys.stderr)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError(self._why)

    def __fspath__(self) -> NoReturn:
        raise UsageError(self._why)


def finish_runs(session: Session) -> None:
    """Report what is left in the summaries of this process's runs, as it ends."""
    for run in reversed(session.part(_Runs).here()):
        run.finish()
    if session.source not in (None, SOURCE):  # tell `report_folds`, which may run elsewhere
        _append(_Entry("", [os.getpid()], {}, True, None))


def report_folds(session: Session) -> None:
    """Once the command has ended, report its runs as folds, unless a parent run has reported."""
    entries = [entry for entry in _read_list() if entry.values or entry.reported]
    if not all(entry.run for entry in entries):  # the trial has another source of reports
        return
    reporters = {entry.pids[0] for entry in entries if entry.reported}
    unreported = [entry for entry in entries if not entry.reported]
    if not unreported or any(reporters.intersection(entry.pids) for entry in unreported):
        return
    if not session.claim(SOURCE):
        return
    folds: dict[str, list[dict[str, float]]] = {}
    for entry in entries:
        rows = folds.setdefault(entry.run, [{}])
        if rows[-1].keys() & entry.values.keys() & session.watched:
            rows.append({})
        rows[-1] |= entry.values
        session.aggregate.notice(entry.values)
    session.aggregate.kind = entries[-1].kind
    session.overheard, session.steps_done = {}, 0
    for fit, rows in enumerate(folds.values()):
        for row in rows:  # each is `last`, since pruning could save nothing now
            session.report(row, last=True, source=SOURCE, fit=fit or None)


class _Runs:
    """The runs that this process has opened, or has inherited by a fork."""

    def __init__(self, session: Session) -> None:
        self.all: list[_Run] = []
        self.folds_have_reported = False
        self.defined_by_name = False  # which a glob does not override

    def here(self) -> list["_Run"]:
        return [run for run in self.all if run.pids[0] == os.getpid()]


class _Run:
    """Watches what a script does with one run."""

    def __init__(self, session: Session, runs: _Runs, run: Any, name: str) -> None:
        self._session, self._runs, self._logs = session, runs, session.part(Logs)
        self.run, self._name = run, name
        self.pids = [os.getpid(), *(parent.pid for parent in psutil.Process().parents())]
        self.finished = self.scored = False
        self._written: dict[str, Any] = {}  # to the summary, and not logged since
        self._add_to_list({}, False)
        self.own = not session.trial.rank and _read_list()[0].run == name
        # After an own run that gave the metric and ended, this one is the next fold.
        earlier = [each for each in runs.here() if each.own]
        is_next = any(r.scored for r in earlier) and all(r.finished for r in earlier)
        self._reports = (self.own or is_next) and os.getpid() == session.pid
        if self.own:
            session.summaries.append(self._written)
        patching.replace(run, "summary", _Summary(run.summary, self._written))
        patching.wrap(run, "log", self._log)
        patching.wrap(run, "define_metric", self._define_metric)
        for method in ("finish", "_finish"):  # `with run:` calls only the second
            patching.wrap(run, method, self._finish)

    def finish(self) -> None:
        """Report a value that the script has put in the summary, since W&B ranks by it."""
        session, values = self._session, numbers_in(self._written)
        self.finished = True
        if session.stopped or session.fit is not None or not self._is_recorded():
            return
        if session.metric not in values and session.awaited not in values:
            return
        source = session.source or SOURCE
        if source != SOURCE and (source == "pattern" or not _point_file().exists()):
            return
        self._logs.flush()
        if session.metric in values:
            session.aggregate.notice(values)
            session.aggregate.kind = "last"
        if source != SOURCE and session.metric in values and self.own:
            # As a return value, it outranks a trainer's folds and finds its checkpoint.
            session.returned = plain_numbers(values, None)
        elif self._accept(values) and os.getpid() == session.pid:
            self._logs.conclude(source, values)
        self._written.clear()

    def _is_recorded(self) -> bool:
        return self.pids[0] == os.getpid() and not self._session.trial.rank

    def _finish(self, wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        result = wrapped(*args, **kwargs)
        self.finish()
        return result

    def _log(self, wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        if not self._is_recorded():
            return wrapped(*args, **kwargs)
        given = dict(zip(("data", "step"), args, strict=False)) | kwargs
        data = given.get("data", {})
        with self._logs.recording(SOURCE, data, given.get("step"), self._accept):
            result = wrapped(*args, **kwargs)
            for name in data:
                self._written.pop(name, None)
        return result

    def _accept(self, values: dict[str, float]) -> bool:
        """Say whether logged values count now. A fold's are kept for `report_folds`."""
        session, runs = self._session, self._runs
        if session.fit is not None or session.watched.isdisjoint(values):
            return True
        has_metric = session.metric in values or session.awaited in values
        if session.source not in (None, SOURCE):
            if self.own and has_metric and not all(run.own for run in runs.all):
                self._written |= values  # the mean of folds that a trainer has reported
            return self._reports
        if self._reports and has_metric and not self.scored:
            if not self.own:
                self._logs.next_fit()
            elif runs.folds_have_reported:  # the own run was resumed, to be given their mean
                self._logs.start_again()
            runs.folds_have_reported = not self.own
        self.scored |= has_metric
        if self.scored or not self.own:
            self._add_to_list(values, self._reports)
        return self._reports

    def _define_metric(self, wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
        given = (
            dict(zip(("name", "step", "sync", "hidden", "summary"), args, strict=False)) | kwargs
        )
        aggregate, name = self._session.aggregate, str(given.get("name"))
        exact = name == aggregate.logged
        globbed = name.endswith("*") and aggregate.logged.startswith(name[:-1])
        if exact or (globbed and not self._runs.defined_by_name):
            kinds = [k for k in str(given.get("summary")).lower().split(",") if k in KINDS]
            if goal := _GOALS.get(str(given.get("goal")).lower()[:3]):
                hint = DirectionHint(aggregate.logged, goal, "wandb.define_metric")
                self._session.directions.add(hint)
                kinds = [goal] if goal in kinds or "best" in kinds else kinds
            if len(kinds) == 1 and not aggregate.is_alias:
                aggregate.kind = kinds[0]
            self._runs.defined_by_name |= exact and bool(kinds or goal)
        return wrapped(*args, **kwargs)

    def _add_to_list(self, values: dict[str, float], reported: bool) -> None:
        if self._is_recorded():
            _append(_Entry(self._name, self.pids, values, reported, self._session.aggregate.kind))


class _Summary(wrapt.ObjectProxy):
    """A run's summary, which notes what is written to it. To read a live one asks W&B's service."""

    def __init__(self, summary: Any, written: dict[str, Any]) -> None:
        super().__init__(summary)
        self._self_written = written

    def update(self, d: Any = (), **more: Any) -> None:
        values = dict(d, **more)
        self.__wrapped__.update(values)
        self._self_written.update(values)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self.update({name: value})


def _lock_point(run: Any, defaults: Any) -> None:
    if not (path := os.environ.get(POINT_FILE)):
        return
    point = {k: entry["value"] for k, entry in files.undump(Path(path).read_text("utf-8")).items()}
    # A disabled run neither merges nested defaults with the point, nor keeps the script off it.
    with suppress(TypeError, ValueError):
        nested = {k: v for k, v in dict(defaults).items() if isinstance(v, dict) and k in point}
        run.config.update(nested, allow_val_change=True)
    patching.require(run.config, "merge_locked")(point, "sweep", True)


def _point_file() -> Path:
    """Give the file with the point, which exists only in the sweep of a W&B file."""
    return Path(os.environ[_FOLDER], "config.yaml")


def _list_file() -> Path:
    return Path(os.environ[_FOLDER], "wandb-runs.jsonl")


def _append(entry: _Entry) -> None:
    with _list_file().open("ab", buffering=0) as file:  # one write, beside other processes'
        file.write(json.dumps(entry).encode() + b"\n")


def _read_list() -> list[_Entry]:
    *lines, _ = _list_file().read_text().split("\n")  # the last may be half written
    return [_Entry(*json.loads(line)) for line in lines]
