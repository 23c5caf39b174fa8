"""Reads the events of formats 1 and 2 as today's. Nothing else knows of earlier releases.

The rules that such a sweep began with are written out as settings of its job, so that it is ranked
and resumed by them. The journal itself keeps its old events.
"""

from collections import Counter
from typing import Any

from sweep.config import files, tree
from sweep.config.job import Job
from sweep.record import events as ev

_RULES = {
    "pruner.name": "asha",
    "pruner.grace": 1,
    "sweep.direction": "min",
    "sweep.equal_repeats": True,
    "sweep.smooth": 1,
    "sweep.switches": True,
    "sweep.ties": "first",
    "sweep.workdir": "launch",
}
_RULES_OF_1 = {"pruner.by": "step", "sweep.score": "best", "sweep.on_nan": "stop"}
_REASONS: dict[ev.Ending, ev.Reason] = {
    "pruned": "pruner",
    "diverged": "nan",
    "failed": "error",
    "timed_out": "timeout",
}


class Migration:
    """Takes a journal's events in order, a piece at a time."""

    def __init__(self) -> None:
        self._driver: ev.DriverStarted | None = None  # the latest, while that is an old one
        self._last: dict[int, ev.Reported] = {}  # by trial
        self._returns: Counter[tuple[float, bool]] = Counter()
        self._score: str | None = None  # as format 2 had settled `auto`

    def apply(self, events: list[ev.Event]) -> list[ev.Event]:
        migrated: list[ev.Event] = []
        for event in events:
            migrated.append(event)
            if isinstance(event, ev.DriverStarted):
                is_old = "own" in event.job and "defaults" not in event.job
                self._driver = event if is_old else None
                migrated += self._start(event) if is_old else ()
            elif self._driver is None:
                continue
            elif isinstance(event, ev.Reported):
                self._last[event.trial] = event
            elif isinstance(event, ev.TrialEnded):
                event.reason = _reason(event)
                migrated += self._end(self._driver, event)
        return migrated

    def _start(self, driver: ev.DriverStarted) -> list[ev.Event]:
        first_format = driver.job.get("rules", 1) == 1
        written = files.undump(driver.job["own"])
        rules: dict[str, Any] = dict(_RULES)
        if first_format:
            # There, `metric=None` in a program stood for the default.
            rules |= _RULES_OF_1 | {"sweep.metric": driver.metric}
            _write_out_composition(driver.job)
        elif self._score:
            rules["sweep.score"] = self._score
        if driver.pruner.get("name") == "adaptive":
            rules["pruner.pause"] = "when_cheap"
        on_nan = tree.lookup(written, "sweep.on_nan")
        driver.on_nan = on_nan if on_nan in ("stop", "skip") else rules.get("sweep.on_nan", "auto")
        driver.from_return = not first_format and tree.lookup(written, "sweep.metric") is None
        driver.pruner.setdefault("by", rules.get("pruner.by", "progress"))
        _write_out(driver.job, rules)
        sharers = 0 if driver.isolation == "shared" else None
        settled = ev.Settled(own_reports=first_format, sharers=sharers, time=driver.time)
        return [settled] if first_format or sharers == 0 else []

    def _end(self, driver: ev.DriverStarted, ended: ev.TrialEnded) -> list[ev.Event]:
        """Settle `score: auto` as format 2 did: a number that every trial returns is no score."""
        last, returned = self._last.get(ended.trial), ended.returned
        if driver.score != "auto" or ended.status != "completed" or not last:
            return []
        if returned and (last.fit or last.source):
            self._returns[returned.value, returned.named] += 1
        score = "best"
        for (value, named), times in self._returns.items():
            if named or len(self._returns) > 1 or (times == 1 and not value.is_integer()):
                score = "returned"
                break
        if score == self._score:
            return []
        _write_out(driver.job, driver.job["defaults"] | {"sweep.score": score}, "sweep.score")
        self._score = score
        return [ev.Settled(score=score, time=ended.time)]


def _reason(ended: ev.TrialEnded) -> ev.Reason | None:
    if ended.status == "completed":
        return "bad_exit" if ended.cause else None
    if ended.stopped or ended.shelved:
        return "stopped" if ended.stopped else "shelved"
    return "no_score" if ended.ran_out else _REASONS[ended.status]


def _write_out(job: dict[str, Any], rules: dict[str, Any], *replaced: str) -> None:
    """Make these rules the job's defaults, and its settings where it has left them open."""
    written = files.undump(job["own"])
    for key, value in rules.items():
        if key in replaced or tree.lookup(written, key) in ("auto", tree.ABSENT):
            tree.assign(written, key, value)
    job["own"], job["defaults"] = files.dump(written), rules


def _write_out_composition(data: dict[str, Any]) -> None:
    """Say in overrides what format 1 did unasked: swept values came last, and replaced mappings."""
    job = Job.from_dict(data)
    snapshot = job.snapshot
    if job.native or len(set(snapshot.order)) < len(snapshot.order):
        snapshot.order = []
    else:
        plain = (line.lstrip("+~").partition("=")[0] for line in snapshot.overrides)
        snapshot.order = list(dict.fromkeys([*snapshot.order, *plain, *job.spec]))
    for key, dimension in job.space.dimensions.items():
        mappings = any(isinstance(value, dict) for value in getattr(dimension, "values", ()))
        if mappings and key not in (*job.groups, *job.space.conditions):
            snapshot.overrides.append(f"++{key}=null")
            if key in snapshot.order:
                snapshot.order.insert(snapshot.order.index(key), key)
    data["recipe"] = job.to_dict()["recipe"]
