"""Turns a history into a table that a model can fit, with a final loss for each trial."""

import heapq
from collections.abc import Callable, Sequence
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
    others: np.ndarray  # a column of losses for each further objective, standardised or NaN
    excesses: np.ndarray  # a column for each constraint: broken above 0, NaN where unknown

    @property
    def inside(self) -> np.ndarray:
        """Which rows lie in the space as it is now."""
        return ~(np.abs(self.units - 0.5) > 0.5).any(1)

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
    others, excesses = side_columns(trials)
    return Evidence(
        units=np.array([units[index] for index in chosen]),
        targets=(targets - targets[known].mean()) / (targets[known].std() or 1.0),
        failed=~scored & ~running,
        steps=np.array([trial.steps[-1] if trial.steps else 0 for trial in trials]),
        seconds=np.array([trial.seconds or np.nan for trial in trials]),
        others=others,
        excesses=excesses,
    )


def side_columns(trials: Sequence[Observation]) -> tuple[np.ndarray, np.ndarray]:
    """Give the tables `others` and `excesses` of the evidence."""
    others = _columns([trial.others for trial in trials], _standardised)
    return others, _columns([trial.excesses for trial in trials], _as_ratio)


def single_target(evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
    """Fold all objectives into one by random weights, and put infeasible trials behind the rest."""
    targets = evidence.targets
    if evidence.others.size:
        losses = np.column_stack([targets, np.nan_to_num(evidence.others, nan=3.0)])
        places = losses.argsort(0).argsort(0) * rng.dirichlet(np.ones(losses.shape[1]))
        targets = np.where(evidence.known, places.max(1) + 0.05 * places.sum(1), np.nan)
    violations = np.nan_to_num(evidence.excesses).clip(0).sum(1)
    return np.where(violations > 0, np.nanmax(targets) + violations, targets)


def _columns(
    rows: list[list[float | None]], warp: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows))), np.nan)
    for at, row in enumerate(rows):
        table[at, : len(row)] = np.array(row, float)
    for column in table.T:
        if (known := ~np.isnan(column)).any():
            column[known] = warp(column[known])
    return table


def _standardised(losses: np.ndarray) -> np.ndarray:
    """Standardise losses. Those of one sign that span a wide range, as costs do, are logged."""
    sizes = np.abs(losses)
    if (losses * losses[0] > 0).all() and sizes.max() > 3 * sizes.min():
        losses = np.sign(losses) * np.log(sizes)
    losses = _compress(losses)
    return (losses - losses.mean()) / (losses.std() or 1.0)


def _as_ratio(excesses: np.ndarray) -> np.ndarray:
    """Turn excesses into the log of value over limit, where there is one. Signs stay."""
    return np.log1p(excesses) if excesses.min() > -1 else np.arcsinh(excesses)


def select(history: Sequence[Observation], most: int = MAX_FINISHED) -> list[int]:
    """Pick the running trials, and of the finished ones the best, the newest and an even spread."""
    running = [i for i, trial in enumerate(history) if trial.status == "running"]
    finished = [i for i, trial in enumerate(history) if trial.status != "running"]
    if len(finished) > most:
        quarter = most // 4
        scored = (i for i in finished if history[i].losses and history[i].status != "failed")
        best = heapq.nsmallest(2 * quarter, scored, key=lambda i: _promise(history[i]))
        if any(history[i].others for i in best):
            best[quarter:] = _front(history, finished)[: 2 * quarter]
        spread = finished[:: len(finished) // quarter][:quarter]
        finished = list({*best, *spread, *finished[-quarter:]})
    if len(running) > MAX_RUNNING:
        running = running[: MAX_RUNNING // 2] + running[-MAX_RUNNING // 2 :]
    return sorted(finished + running)


def _promise(trial: Observation) -> tuple[bool, float]:
    return any((excess or 0) > 0 for excess in trial.excesses), min(trial.losses)


def _front(history: Sequence[Observation], among: list[int]) -> list[int]:
    """Pick the trials that lead on a further objective, among all that are better on the first."""
    scored = (i for i in among if history[i].losses and None not in history[i].others)
    found: dict[int, np.ndarray] = {}
    for at in sorted(scored, key=lambda i: _promise(history[i])):
        own = np.array(history[at].others, float)
        if own.size and not any((other <= own).all() for other in found.values()):
            found[at] = own
    return list(found)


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
