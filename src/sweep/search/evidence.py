"""Turns a history into a table that a model can fit, with a final loss for each trial."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sweep.search.base import Observation

MAX_FINISHED = 200  # so that a suggestion costs the same however long the sweep has run
MAX_RUNNING = 128


@dataclass(frozen=True)
class Evidence:
    units: np.ndarray
    targets: np.ndarray  # standardised; NaN for a running trial that has not reported
    failed: np.ndarray
    steps: np.ndarray
    seconds: np.ndarray  # NaN where unknown

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.targets)


def gather(history: Sequence[Observation], units: Sequence[Sequence[float]]) -> Evidence:
    chosen = select(history)
    trials = [history[index] for index in chosen]
    running = np.array([trial.status == "running" for trial in trials])
    targets = final_losses(trials)
    scored = ~np.isnan(targets)
    if scored.any():
        targets[scored] = _compress(targets[scored])
    # A trial that failed, diverged or never scored counts as worse than any other.
    targets[~scored & ~running] = targets[scored].max(initial=0.0) + 0.5
    known = ~np.isnan(targets)
    return Evidence(
        units=np.array([units[index] for index in chosen]),
        targets=(targets - targets[known].mean()) / (targets[known].std() or 1.0),
        failed=~scored & ~running,
        steps=np.array([trial.steps[-1] if trial.steps else 0 for trial in trials]),
        seconds=np.array([trial.seconds or np.nan for trial in trials]),
    )


def select(history: Sequence[Observation], most: int = MAX_FINISHED) -> list[int]:
    """Pick the running trials, and of the finished ones the best, the newest and an even spread."""
    running = [i for i, trial in enumerate(history) if trial.status == "running"]
    finished = [i for i, trial in enumerate(history) if trial.status != "running"]
    if len(finished) > most:
        quarter = most // 4
        scored = (i for i in finished if history[i].losses and history[i].status != "failed")
        best = heapq.nsmallest(2 * quarter, scored, key=lambda i: min(history[i].losses))
        spread = finished[:: len(finished) // quarter][:quarter]
        finished = list({*best, *spread, *finished[-quarter:]})
    if len(running) > MAX_RUNNING:
        running = running[: MAX_RUNNING // 2] + running[-MAX_RUNNING // 2 :]
    return sorted(finished + running)


def final_losses(trials: Sequence[Observation]) -> np.ndarray:
    """Estimate final losses: a trial's best, plus what others gained past its last step."""
    finals = np.full(len(trials), np.nan)
    scored = [i for i, trial in enumerate(trials) if trial.losses and trial.status != "failed"]
    if not scored:
        return finals
    lasts = np.array([max(trials[i].steps[-1], 1) for i in scored])
    knots = np.union1d(lasts, 2 ** np.arange(int(lasts.max()).bit_length()))
    curves = np.empty((len(scored), len(knots)))
    for row, i in enumerate(scored):
        bests = np.minimum.accumulate(np.clip(trials[i].losses, -1e100, 1e100))
        curves[row] = bests[np.maximum(np.searchsorted(trials[i].steps, knots, "right") - 1, 0)]
    gains = [
        np.median((curves[:, k] - curves[:, k - 1])[lasts >= knots[k]])
        for k in range(1, len(knots))
    ]
    to_come = np.cumsum([0.0, *gains[::-1]])[::-1][np.searchsorted(knots, lasts)]
    cut_short = np.array([trials[i].status != "completed" for i in scored])
    finals[scored] = curves[:, -1] + cut_short * to_come
    return finals


def _compress(losses: np.ndarray) -> np.ndarray:
    """Scale losses, and cut off the bad tail, which is no use."""
    return np.minimum(around_median(losses), 3)


def around_median(losses: np.ndarray) -> np.ndarray:
    """Scale the best loss to -1 and the median to 0. NaN stays NaN."""
    known = losses[~np.isnan(losses)]
    median = np.median(known)
    return (losses - median) / (median - known.min() or known.max() - median or 1.0)
