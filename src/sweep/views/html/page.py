"""Fills the report's template, for one sweep or for a comparison of several."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from sweep import text
from sweep.config import tree
from sweep.config.job import Job
from sweep.record.checkpoints import best_checkpoint
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState
from sweep.views import lines
from sweep.views.advice import advise
from sweep.views.html.data import Sweep, page_data
from sweep.views.html.repeats import leads, runner_up
from sweep.views.progress import Progress
from sweep.views.winner import overrides_line

_SCRIPTS = (
    *("text", "model", "columns", "filter", "tooltip", "plot", "charts", "parameters", "contour"),
    *("parallel", "importance", "timeline", "table", "trial", "focus", "report"),
)


def page(sources: Sequence[tuple[Folder, SweepState]]) -> bytes:
    names = _names([folder for folder, _ in sources])
    jobs = [Job.from_dict(state.driver.job) for _, state in sources]
    sweeps = [
        Sweep(name, folder, state, job, leads(state, job))
        for name, (folder, state), job in zip(names, sources, jobs, strict=True)
    ]
    live, *scripts = _scripts()
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    html = environment.get_template("page.html").render(
        text=text,
        sweeps=[_summary(sweep) for sweep in sweeps],
        differences=_differences(sweeps),
        # With no "<" in it, the data can neither close its script element nor open a comment.
        data=msgspec.json.encode(page_data(sweeps)).decode().replace("<", "\\u003c"),
        style=_asset("report.css"),
        live=live,
        scripts=scripts,
        script_hashes=map(_hash, _scripts()),
    )
    return html.encode(errors="backslashreplace")


def _names(folders: list[Folder]) -> list[str]:
    """Name each sweep by as few of its path's last parts as tell them all apart."""
    paths = [folder.location.split("/") for folder in folders]
    for length in range(1, max(map(len, paths)) + 1):
        names = [text.printable("/".join(path[-length:])) for path in paths]
        if len(set(names)) == len(names):
            break
    return names


def _summary(sweep: Sweep) -> dict[str, Any]:
    name, folder, state, job, _ = sweep
    progress, best = Progress().update(state), state.best
    near = [] if best else list(state.study.nearest())
    result = state.study.point(best.point) if best else None
    error = "" if result is None or result.error is None else f" ± {result.error:.2g}"
    others = state.objective.measured[1:]
    return {
        "name": name,
        "location": folder.location,
        "state": state,
        "progress": progress,
        "counts": lines.counts_text(progress),
        "share": progress.share_in_use(state.updated),
        "updated": f"{datetime.fromtimestamp(state.updated).astimezone():%Y-%m-%d %H:%M:%S %Z}",
        "best": best,
        "score": text.number(best.score if best else None) + error,
        "measured": [(metric, result.values.get(metric)) for metric in others] if result else [],
        "nearest": near and near[0],
        "front": state.study.front(),
        "notes": best and lines.score_notes(state, best) + lines.baseline_notes(state, best),
        "lead": runner_up(state, sweep.leads),
        "final": best and lines.final_text(best, most=40),
        "overrides": best and overrides_line(state, best),
        "checkpoint": best and best_checkpoint(folder, best),
        "config": best and folder.uri(f"{trial_path(best.number)}/config.yaml"),
        "advice": advise(state, job.space, job.raw_settings["sweep"]["concurrency"]),
    }


def _differences(sweeps: list[Sweep]) -> list[tuple[str, list[str]]]:
    """List the ranges, settings and config keys in which the sweeps differ, as written."""
    written = [
        {key: text.value_text(value) for key, value in tree.leaves(job.raw_settings | job.config)}
        | {key: text.printable(domain) for key, domain in job.space.describe()}
        | {"pruner.name": state.driver.pruner["name"]}  # what `auto` came to
        for _, _, state, job, _ in sweeps
    ]
    keys = dict.fromkeys(key for each in written for key in each if key != "sweep.dir")
    rows = [(text.printable(key), [each.get(key, "") for each in written]) for key in keys]
    return [(key, values) for key, values in rows if len(set(values)) > 1]


@cache
def _scripts() -> list[str]:
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return [_asset("live.js"), plotly, *(_asset(f"{name}.js") for name in _SCRIPTS)]


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
