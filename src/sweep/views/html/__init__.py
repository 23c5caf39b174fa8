"""The report: one HTML file that holds its data, its style and plotly."""

import base64
import hashlib
from datetime import datetime
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined

from sweep.config.job import Job
from sweep.record.checkpoints import best_checkpoint
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState
from sweep.views import lines, text
from sweep.views.advice import advise
from sweep.views.html.data import page_data
from sweep.views.progress import Progress
from sweep.views.winner import overrides_line

NAME = "report.html"


def write_report(folder: Folder, state: SweepState, target: Folder | None = None) -> str:
    """Write the report, into the sweep's folder unless told otherwise, and say where it is."""
    target = target or folder
    target.write_bytes(NAME, _page(folder, state).encode(errors="backslashreplace"))
    return target.uri(NAME)


def _page(folder: Folder, state: SweepState) -> str:
    job, progress = Job.from_dict(state.driver.job), Progress().update(state)
    best = progress.best
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    scripts = [plotly, *map(_asset, ("charts.js", "timeline.js", "table.js", "report.js"))]
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    return environment.from_string(_asset("page.html")).render(
        text=text,
        name=lines.sweep_name(folder),
        location=folder.location,
        state=state,
        progress=progress,
        counts=lines.counts_text(progress),
        share=progress.share_in_use(state.updated),
        time_notes=lines.time_notes(progress, state.updated),
        updated=f"{datetime.fromtimestamp(state.updated).astimezone():%Y-%m-%d %H:%M %Z}",
        best=best,
        notes=best and lines.score_notes(state, best),
        final=best and lines.final_text(best, most=40),
        overrides=best and overrides_line(state, best),
        checkpoint=best and best_checkpoint(folder, best),
        config=best and folder.uri(f"{trial_path(best.number)}/config.yaml"),
        advice=advise(state, job.space, job.raw_settings["sweep"]["concurrency"]),
        # With no "<" in it, the data can neither close its script element nor open a comment.
        data=msgspec.json.encode(page_data(folder, state, job.space))
        .decode()
        .replace("<", "\\u003c"),
        style=_asset("report.css"),
        scripts=scripts,
        script_hashes=[_hash(script) for script in scripts],
    )


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
