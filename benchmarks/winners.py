"""How often a small sweep names the right winner by default: python -m benchmarks.winners

Each sweep pairs a kind of curve with a way of reporting it. The truth is worked out here, from the
whole curves of the sweep's own points, with no code of the product's.
"""

import argparse
import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, product

import numpy as np
from benchmarks.replay.plain import Script, run_sweep
from threadpoolctl import threadpool_limits

from sweep.errors import Question, SweepError
from sweep.trial.messages import Assignment, Step

TOLERANCE = 0.05  # of the way from the median to the best of 200 random points
FOLDS, BATCHES, CAP = 3, 300, 200.0
EPOCH_NOISE, FOLD_NOISE, BATCH_NOISE = 0.003, 0.03, 0.1  # the last as a share of the loss


def _fall(t: np.ndarray, rate: float, floor: float) -> np.ndarray:
    return floor + (1.5 - floor) * np.exp(-rate * t.clip(0))


# The loss at the shares `t` of a training. `x` shapes the curve, and `floor` follows another key.
CURVES: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "fast starters win": lambda t, x, floor: _fall(t, 3 + 9 * x, floor),
    "slow starters win": lambda t, x, floor: _fall(t, 30 * 0.03**x, floor + 0.5 * 0.03 ** (x / 2)),
    "warm-up": lambda t, x, floor: _fall(t * np.minimum(t / (0.4 * x + 0.01), 1), 8, floor - x / 6),
    "noise first": lambda t, x, floor: _fall(t - 0.4, 4 + 4 * x, floor),
    "overfitting": lambda t, x, floor: _fall(t, 4 + 12 * x, floor) + 0.5 * x * t**2,
    # The higher the plateau, the further the drop, as when a high rate is cut.
    "plateau": lambda t, x, floor: _fall(t, 12, floor + 0.1) + np.where(t < 0.6, x, -x) * 0.1,
    "divergence": lambda t, x, floor: np.where(t > 4 * (1 - x), np.nan, _fall(t, 3 + 9 * x, floor)),
    "swept length": lambda t, x, floor: _fall(t, 3 + 6 * x, floor),
    "early stopping": lambda t, x, floor: _fall(t, 4 + 20 * x, floor) + 0.5 * x * t**2,
}


@dataclass
class Case:
    """One sweep. What its curve and its way leave open is drawn from its seed."""

    curve: str
    way: str
    seed: int

    def __post_init__(self) -> None:
        rng = random.Random(f"{self.curve} {self.way} {self.seed}")
        self.progress, self.accuracy = rng.random() < 0.5, rng.random() < 0.5
        self.grid, self.workers = rng.random() < 0.25, rng.choice([1, 4])
        self.epochs, self.best_y = rng.choice([6, 12, 30]), rng.random()
        self.search_seed = rng.randrange(2**31)
        self.metric = WAYS[self.way].metric or ("val_acc" if self.accuracy else "val_loss")

    def config(self) -> dict:
        space = dict.fromkeys("xy", [0.0, 0.4, 0.8] if self.grid else "interval(0, 1)")
        if self.curve == "swept length":
            space["epochs"] = [self.epochs // 2, self.epochs * 2]
        options = {"metric": self.metric, "seed": self.search_seed} | WAYS[self.way].options
        # What `auto` comes to depends on what is installed, and HEBO is slow.
        return {"space": space, "sweep": options, "searcher": "grid" if self.grid else "gp"}

    def losses(self, point: dict, fold: int | None = None, dense: bool = False) -> np.ndarray:
        """Train a point alone. A `dense` curve has no noise, as its way adds that."""
        epochs, rng = point.get("epochs", self.epochs), self.noise(point, fold)
        steps = epochs * BATCHES // self.epochs if dense else epochs
        t = np.linspace(0, epochs / self.epochs, steps + 1)[1:]
        losses = CURVES[self.curve](t, point["x"], 0.3 + 0.6 * abs(point["y"] - self.best_y))
        if fold is not None:  # each is hard in its own measure, and suits some points better
            losses = losses + 0.1 * fold + rng.normal(0, FOLD_NOISE)
        if not dense:
            losses = losses + rng.normal(0, EPOCH_NOISE, steps)
        if self.curve == "early stopping":
            losses = losses[: losses.argmin() + 1 + max(steps // 10, 2)]
        return losses

    def noise(self, point: dict, part: object) -> np.random.Generator:
        about = self.search_seed, point["x"], point["y"], point.get("epochs"), part
        return np.random.default_rng(zlib.crc32(repr(about).encode()))

    def fit(self, losses: np.ndarray, planned: int = 0, **more: float) -> Iterator[dict]:
        """Give the reports of one fit: each has its progress, or else its epoch."""
        planned = planned or (self.epochs if self.curve == "early stopping" else len(losses))
        for epoch, loss in enumerate(losses.tolist(), 1):
            place = {"progress": epoch / planned} if self.progress else {"epoch": epoch}
            yield {self.metric: self.shown(loss)} | place | more

    def shown(self, loss: float) -> float | None:
        value = float(1 - loss / 2 if self.metric == "val_acc" else loss)
        return None if np.isnan(value) else value

    def train(self, work: Assignment) -> Script:
        reports = WAYS[self.way].reports(self, work.params)
        for step in count(1):
            try:
                metrics = next(reports)
            except StopIteration as end:
                return end.value
            given = {key: metrics.pop(key, None) for key in ("progress", "fit", "summary")}
            yield Step(step, metrics, None, False, **given)

    def truth(self, point: dict) -> float:
        """Lower is better. A point that diverges, or breaks the constraint, is infinitely bad."""
        return np.nan_to_num(WAYS[self.way].truth(self, point), nan=np.inf, posinf=np.inf)

    def tolerance(self) -> float:
        rng, lengths = random.Random(0), self.config()["space"].get("epochs", [self.epochs])
        points = (
            {"x": rng.random(), "y": rng.random(), "epochs": rng.choice(lengths)}
            for _ in range(200)
        )
        scores = [score for score in map(self.truth, points) if score < np.inf]
        return TOLERANCE * (np.median(scores) - min(scores))


def _plain(case: Case, point: dict, **more: object) -> Iterator[dict]:
    return case.fit(case.losses(point, point.get("fold")), **more)


def _evaluated_first(case: Case, point: dict) -> Iterator[dict]:
    untrained = case.shown(1.5 + case.noise(point, "start").normal(0, 0.02))
    yield {case.metric: untrained} | ({"progress": 0.0} if case.progress else {"epoch": 0})
    yield from _plain(case, point)


def _folds(
    case: Case, point: dict, key: str | None = None, returns: bool = False, marked: bool = True
) -> Iterator[dict]:
    for fold in range(FOLDS):
        for report in case.fit(case.losses(point, fold), **{key: fold} if key else {}):
            yield report if marked else {case.metric: report[case.metric]}
    return case.shown(_mean_of_folds(case, point)) if returns else None


def _stages(case: Case, point: dict) -> Iterator[dict]:
    for losses in np.array_split(case.losses(point), 2):
        yield from case.fit(losses, len(losses))


def _tested_last(case: Case, point: dict) -> Iterator[dict]:
    yield from _plain(case, point)
    loss = case.losses(point)[-1] + case.noise(point, "test").normal(0, 0.1)
    yield {case.metric.replace("val", "test"): case.shown(loss), "epoch": 0}


def _stream(case: Case, point: dict, capped: bool = False) -> Iterator[dict]:
    losses = case.losses(point, dense=True)
    noisy = losses * case.noise(point, "batch").normal(1, BATCH_NOISE, len(losses))
    planned = BATCHES if case.curve == "early stopping" else len(losses)
    return case.fit(_returns(noisy) if capped else noisy, planned)


def _returns(losses: np.ndarray) -> np.ndarray:
    return np.minimum(CAP * (1.5 - losses) / 1.15, CAP)


def _best(case: Case, point: dict) -> float:
    return case.losses(point).min()


def _mean_of_folds(case: Case, point: dict) -> float:
    return float(np.mean([case.losses(point, fold).min() for fold in range(FOLDS)]))


@dataclass
class Way:
    reports: Callable[[Case, dict], Iterator[dict]]
    truth: Callable[[Case, dict], float] = _best
    options: dict = field(default_factory=dict)  # under `sweep`
    metric: str | None = None


WAYS = {
    "each epoch": Way(_plain),
    "an evaluation before training": Way(_evaluated_first),
    "a closing test report": Way(_tested_last),
    "stages": Way(_stages),
    "folds, as an integration's fits": Way(partial(_folds, key="fit"), _mean_of_folds),
    "folds with a key": Way(partial(_folds, key="fold"), _mean_of_folds),
    "folds with a key, mean returned": Way(
        partial(_folds, key="fold", returns=True), _mean_of_folds
    ),
    "folds with no key": Way(_folds, _mean_of_folds),
    "folds with no key, mean returned": Way(partial(_folds, returns=True), _mean_of_folds),
    "folds with no key or counter": Way(partial(_folds, marked=False), _mean_of_folds),
    "repeats": Way(_plain, _mean_of_folds, {"repeats": FOLDS, "repeat_key": "fold"}),
    "batch losses": Way(_stream, lambda case, p: case.losses(p, dense=True).min(), metric="loss"),
    "capped episode returns": Way(
        partial(_stream, capped=True),
        lambda case, point: -_returns(case.losses(point, dense=True)).max(),
        metric="episode_return",
    ),
    "W&B's last value": Way(partial(_plain, summary="last"), lambda case, p: case.losses(p)[-1]),
    "a constraint": Way(
        lambda case, point: _plain(case, point, size=point["x"] + point["y"]),
        lambda case, point: _best(case, point) if point["x"] + point["y"] <= 1 else np.inf,
        {"constraints": ["size <= 1"]},
    ),
}
OUTCOMES = ("right", "best was cut", "misranked", "asked", "error")


def outcome(case: Case, **settings: object) -> str:
    try:
        state = run_sweep(case.config() | settings, case.train, case.workers)
    except SweepError as error:
        return "asked" if isinstance(error, Question) else "error"
    bar = min(case.truth(trial.params) for trial in state.trials) + case.tolerance()
    if case.truth(state.best.params) <= bar:
        return "right"
    cut = {trial.point for trial in state.trials if trial.status == "pruned"}
    whole = (t for t in state.trials if t.point not in cut and t.point not in state.study.dropped)
    return (
        "misranked" if any(case.truth(trial.params) <= bar for trial in whole) else "best was cut"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.winners", description=__doc__)
    parser.add_argument("--seeds", type=int, default=4, help="for each curve and way")
    parser.add_argument("--curves", nargs="+", choices=CURVES, default=list(CURVES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    args = parser.parse_args(argv)
    rows = defaultdict[tuple[int, str], Counter](Counter)
    for curve, way, seed in product(args.curves, args.ways, range(args.seeds)):
        case = Case(curve, way, seed)
        with threadpool_limits(1):
            result = outcome(case)
        space, progress = (
            "grid" if case.grid else "sampled",
            "no " * (not case.progress) + "progress",
        )
        for row in enumerate(
            ("all", curve, way, space, progress, case.metric, f"{case.workers} at once")
        ):
            rows[row][result] += 1
    print("| Kind | Sweeps | Right, of those that did not ask |", " | ".join(OUTCOMES[1:]), "|")
    print("| --- " * (2 + len(OUTCOMES)) + "|")
    for (_, kind), counts in sorted(rows.items(), key=lambda row: row[0][0]):
        rate = counts["right"] / max(counts.total() - counts["asked"], 1)
        others = " | ".join(str(counts[each]) for each in OUTCOMES[1:])
        print(f"| {kind} | {counts.total()} | {rate:.1%} | {others} |")


if __name__ == "__main__":
    main()
