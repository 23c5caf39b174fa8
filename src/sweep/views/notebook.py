"""Shows a sweep in a Jupyter notebook: its progress in place, and its result as HTML."""

import sys
from collections.abc import Callable
from importlib.resources import files

from sweep import text
from sweep.record.state import SweepState
from sweep.views import lines
from sweep.views.progress import Progress
from sweep.views.sampling import evenly

LEADERS, MOST_DOTS = 10, 500
# Set in a fork of the kernel, whose own messages would not reach the notebook.
relay: Callable[[str], None] | None = None


def output_area() -> Callable[[str], None] | None:
    """Open an area in the running cell, and give a way to replace its text. None: no notebook."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return None
    if relay:
        return relay
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    return lambda shown: handle.update({"text/plain": shown}, raw=True)


def result_html(state: SweepState) -> str:
    """Tabulate the leaders, and plot each trial's score with the best so far."""
    from jinja2 import Environment, StrictUndefined

    ranking, progress = state.study.ranking(), Progress().update(state)
    scored = sorted(evenly(ranking, MOST_DOTS), key=lambda trial: trial.number)
    scores = [trial.score or 0.0 for trial in scored]
    low, high = min(scores, default=0), max(scores, default=0)
    dots, best = [], None
    line: list[tuple[float, float]] = []
    for trial, score in zip(scored, scores, strict=True):
        x = round(90 + 400 * trial.number / max(len(state.trials) - 1, 1), 1)
        y = round(160 - 145 * ((score - low) / (high - low) if high > low else 0.5), 1)
        dots.append((x, y, trial))
        line += [(x, best[1])] if best else []
        if best is None or state.objective.loss(score) < best[0]:
            best = state.objective.loss(score), y
        line.append((x, best[1]))
    template = (files(__package__) / "html/result.html").read_text("utf-8")
    return (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            text=text,
            state=state,
            head=f"{lines.headline(state)}: {lines.counts_text(progress)}. "
            + lines.best_text(progress),
            leaders=ranking[:LEADERS],
            keys=list(dict.fromkeys(key for trial in ranking[:LEADERS] for key in trial.params)),
            dots=dots,
            line=" ".join(f"{x},{y}" for x, y in line),
            ends={15: high, 160: low},
        )
    )
