"""The live view: one frame that fits the terminal."""

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from sweep.record.budget import points_without_gain
from sweep.record.state import Trial
from sweep.study.objective import Objective
from sweep.text import duration, number, params_text, printable
from sweep.views import lines
from sweep.views.progress import Progress
from sweep.views.table import short_keys

BAR = 24


def frame(progress: Progress, now: float, width: int, height: int, unicode: bool = True) -> Text:
    """Draw at most `height` lines of `width` cells. What matters least is dropped first."""
    best = progress.state.best
    tally = "; ".join(filter(None, [lines.counts_text(progress), lines.usage_text(progress, now)]))
    rows = [
        _bar(progress, unicode).append(f" {lines.clock_text(progress, now)}"),
        Text(tally),
        Text(lines.best_text(progress), style="bold green" if best else "dim"),
    ]
    if best and best.params:
        fits = cell_len(params_text(best.params)) + 2 <= width
        keys = {} if fits else short_keys(best.params)
        params = {keys.get(key, key): value for key, value in best.params.items()}
        rows.append(Text(f"  {params_text(params)}", style="green"))
    rows += _running_table(progress, now, height - len(rows))
    for row in rows:
        row.truncate(width, overflow="ellipsis" if unicode else "crop")
    return Text("\n", no_wrap=True).join(rows[: max(height, 1)])


def _bar(progress: Progress, unicode: bool) -> Text:
    driver = progress.state.driver
    share = progress.done / progress.planned if progress.planned else 0.0
    if driver.max_time:
        share = max(share, progress.state.time_used / driver.max_time)
    if driver.patience:
        share = max(share, points_without_gain(progress.state, driver.patience) / driver.patience)
    filled = int(BAR * min(share, 1))
    full, empty = "━─" if unicode else "#-"
    return Text.assemble((full * filled, "cyan"), (empty * (BAR - filled), "dim"))


def _running_table(progress: Progress, now: float, height: int) -> list[Text]:
    running = progress.running
    if not running or height < 2:
        return []
    shown = running if len(running) < height else running[: height - 2]
    names = lines.node_names(progress.state)
    header = _row("trial", "node", "GPU", "step", "latest", "best", "time")
    rows = [Text(header, style="dim")]
    for trial in shown:
        attempt = trial.attempts[-1]
        node, gpus = lines.place(attempt.workers, names)
        step, latest = str(lines.last_step(trial)), _latest(trial, progress.state.objective)
        cells = (step, latest, number(trial.score), duration(now - attempt.started))
        rows.append(Text(_row(str(trial.number), node, gpus or "-", *cells)))
    if len(shown) < len(running):
        rows.append(Text(f"{'':6} and {len(running) - len(shown)} more", style="dim"))
    return rows


def _latest(trial: Trial, objective: Objective) -> str:
    return number(objective.value(trial.reports[-1]) if trial.reports else None)


def _row(trial: str, node: str, gpus: str, step: str, latest: str, best: str, time: str) -> str:
    place = f"{set_cell_size(printable(node), 22)} {set_cell_size(gpus, 8)}"
    return f"{trial:>6} {place} {step:>7} {latest:>11} {best:>11} {time:>7}"
