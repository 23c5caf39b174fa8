"""The benchmark's tasks. A task turns a point into a curve of losses and the time of each."""

import json
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from sweep.search.base import Params
from sweep.search.encoding import Encoding
from sweep.space import parse_space

STEPS = 50
STEP_SECONDS = 10.0  # where the data has no costs
DRAWN = 300  # curves of a pool that is not a recorded one
# With their budgets.
SUITES = {
    "lcbench": 6.0,
    "taskset": 6.0,
    "quicktune": 3.0,
    "nmt": 3.0,
    "opda": 6.0,
    "arlbench": 6.0,
    "slow starters win": 6.0,
    "first reports are noise": 6.0,
}
DEVELOPMENT = (
    "3945 34539 126026 146212 167149 167161 167181 167185 167200 168329 168331 168868 168910 "
    "189862 189866 189905 189908"
)


class LcBench:
    """An MLP on one OpenML task. The loss is the validation accuracy, negated."""

    spec = {
        "batch_size": "tag(log, int(interval(16, 512)))",
        "learning_rate": "tag(log, interval(1e-4, 0.1))",
        "momentum": "interval(0.1, 0.99)",
        "weight_decay": "interval(1e-5, 0.1)",
        "layers": "int(interval(1, 5))",
        "units": "tag(log, int(interval(64, 1024)))",
        "dropout": "interval(0, 1)",
    }
    space, steps, planned = parse_space(spec), STEPS, True

    def __init__(self, data: Path, name: str) -> None:
        self.name = name
        self._folder = data / "lcbench"
        encoding = json.loads((self._folder / "encoding.json").read_text())
        self._code = encoding["OpenML_task_id"][name]

    def predict(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Losses and cumulative seconds for rows of an epoch and the parameters."""
        codes = np.full((len(rows), 1), self._code, np.int32)
        inputs = {"x_cat": codes, "x_cont": rows.astype(np.float32)}
        output = _surrogate(self._folder).run(None, inputs)[0].astype(float)
        return -output[:, 1], output[:, 0]

    def curve(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        point = [params[key] for key in self.space.dimensions]
        losses, seconds = self.predict(np.array([[epoch + 2, *point] for epoch in range(STEPS)]))
        return losses, np.maximum.accumulate(seconds)

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The losses and the seconds of random full trainings."""
        return self.predict(_random_rows())

    @cached_property
    def reference(self) -> list[float]:
        """The sample's top loss, median loss and median seconds."""
        losses, seconds = self.sample
        return [float(x) for x in (losses.min(), np.median(losses), np.median(seconds))]


@cache
def _surrogate(folder: Path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(folder / "model.onnx"), options)


@cache
def _random_rows() -> np.ndarray:
    units = np.random.default_rng(0).random((20_000, len(LcBench.space.dimensions)))
    return np.array([[STEPS + 1, *LcBench.space.from_unit(row).values()] for row in units])


class TaskSet:
    """An RNN on IMDB. A point gets the curve of the nearest of 1,000 recorded ones."""

    spec = {
        "learning_rate": "tag(log, interval(1e-8, 10))",
        "one_minus_beta1": "tag(log, interval(1e-4, 1))",
        "one_minus_beta2": "tag(log, interval(1e-6, 1))",
        "epsilon": "tag(log, interval(1e-10, 1e3))",
        "l1": "tag(log, interval(1e-8, 10))",
        "l2": "tag(log, interval(1e-8, 10))",
        "linear_decay": "tag(log, interval(1e-7, 1e-4))",
        "exponential_decay": "tag(log, interval(1e-6, 1e-3))",
    }
    space, steps, planned = parse_space(spec), STEPS, True

    def __init__(self, data: Path, name: str) -> None:
        self.name = name
        with np.load(data / "taskset" / "taskset.npz") as archive:
            points = archive["hp"].astype(float)
            curves = archive["val_loss"][list(archive["tasks"]).index(name), :, 1:]
        self.losses = list(curves.astype(float))
        points[:, 1:3] = 1 - points[:, 1:3]
        keys = list(self.space.dimensions)
        self._units = np.array(
            [self.space.to_unit(dict(zip(keys, p, strict=True))) for p in points]
        )

    def curve(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        nearest = np.square(self._units - self.space.to_unit(params)).sum(1).argmin()
        return self.losses[nearest], STEP_SECONDS * np.arange(1, STEPS + 1)

    @cached_property
    def reference(self) -> list[float]:
        return [*_top_and_median(self.losses), STEP_SECONDS * STEPS]


def _top_and_median(curves: list[np.ndarray]) -> tuple[float, float]:
    scores = [np.min(curve, where=np.isfinite(curve), initial=np.inf) for curve in curves]
    return float(min(scores)), float(np.median(scores))


class Pool:
    """Recorded configurations. A proposed point gives way to the nearest unused one."""

    def __init__(
        self,
        name: str,
        rows: np.ndarray,
        categorical: np.ndarray,
        curves: list[tuple[np.ndarray, np.ndarray]],
        planned: bool = True,
        seeds: np.ndarray | None = None,
    ) -> None:
        self.planned = planned  # a run knows its length from the start
        self.seeds = seeds  # the losses by point, seed and step, where several were recorded
        self.name, self.spec, self.size, self._curves = name, {}, len(rows), curves
        self._points: list[Params] = [{} for _ in rows]
        for index, column in enumerate(rows.T):
            values, ranks = np.unique(column, return_inverse=True)
            if len(values) == 1:
                continue
            key, words = f"x{index}", [f"v{rank}" for rank in range(len(values))]
            self.spec[key] = words if categorical[index] else "interval(0, 1)"
            for point, rank in zip(self._points, ranks.tolist(), strict=True):
                point[key] = words[rank] if categorical[index] else rank / (len(values) - 1)
        self.space = parse_space(self.spec)
        self._encoding = Encoding(self.space)
        self._features = self._encode(self._points)
        self.losses = [losses for losses, _ in curves]
        lengths = set(map(len, self.losses))
        self.steps = lengths.pop() if len(lengths) == 1 else None  # known beforehand
        seconds = float(np.median([seconds[-1] for _, seconds in curves]))
        self.reference = [*_top_and_median(self.losses), seconds]

    def nearest(self, params: Params, used: list[Params]) -> Params | None:
        order = np.square(self._features - self._encode([params])).sum(1).argsort()
        return next((self._points[at] for at in order if self._points[at] not in used), None)

    def curve(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        return self._curves[self.row(params)]

    def row(self, params: Params) -> int:
        return self._points.index({key: params[key] for key in self.spec})

    def _encode(self, points: list[Params]) -> np.ndarray:
        return self._encoding.features(np.array([self.space.to_unit(point) for point in points]))


def _quicktune(data: Path) -> list[Pool]:
    """Vision models being fine-tuned: the development tasks that have 70 whole curves."""
    z, pools = dict(np.load(data / "quicktune" / "quicktune.npz")), []
    for at in range(0, len(z["tasks"]), 2):
        if (whole := z["length"][at] == STEPS).sum() >= 70:
            losses, seconds = -z["val_acc"][at][whole], z["seconds"][at][whole].cumsum(1)
            curves = list(zip(losses.astype(float), seconds.astype(float), strict=True))
            pools.append(Pool(str(z["tasks"][at]), z["hp"][at][whole], z["hp_categorical"], curves))
    return pools


def _nmt(data: Path) -> list[Pool]:
    """Language models being fine-tuned with LoRA, until they stop early. The loss is -BLEU."""
    z, pools = dict(np.load(data / "nmt" / "nmt_lora.npz")), []
    for name, rows, bleus, lengths in zip(
        z["tasks"], z["hp"], z["val_bleu"], z["length"], strict=True
    ):
        curves = [
            (-bleu[:length].astype(float), STEP_SECONDS * np.arange(1, length + 1))
            for bleu, length in zip(bleus, lengths, strict=True)
            if length
        ]
        pools.append(Pool(str(name), rows[lengths > 0], z["hp_categorical"], curves, planned=False))
    return pools


def _opda(data: Path) -> list[Pool]:
    """DeBERTa on MultiNLI, and two models on ImageNet. The loss is the accuracy, negated."""
    pools = []
    for file in ("opda_deberta.npz", "opda_imagenet.npz"):
        z = dict(np.load(data / "opda" / file))
        for at, name in enumerate(z["tasks"]):
            hp = dict(zip(z["hp_names"], z["hp"][at].T, strict=True))
            if "diverged" in z:  # such a run has NaN for the rest of its planned epochs
                lengths, epochs = hp["epochs"].astype(int), z["seconds"][at]
                seconds = np.nan_to_num(epochs, nan=np.nanmedian(epochs)).cumsum(1)
            else:  # no costs are recorded, so 1,000 examples take a second
                lengths, seconds = z["length"][at], z["steps"][at] * hp["batch_size"][:, None] / 1e3
            curves = _cut(-z["val_acc"][at], seconds, lengths)
            pools.append(Pool(str(name), z["hp"][at], z["hp_categorical"], curves))
    return pools


def _arlbench(data: Path) -> list[Pool]:
    """Reinforcement learning, by each algorithm there. The loss is the first seed's -reward."""
    pools = []
    for path in sorted((data / "arlbench").glob("arlbench_*.npz")):
        z, algorithm = dict(np.load(path)), path.stem.removeprefix("arlbench_")
        for at, name in enumerate(z["tasks"]):
            losses = -z["reward"][at, :, 0]
            curves = _cut(losses, np.full(losses.shape, STEP_SECONDS).cumsum(1), z["length"][at])
            rows = np.nan_to_num(z["hp"][at], nan=-np.inf)  # a key that is not in use ranks first
            name, seeds = f"{algorithm}-{name}", -z["reward"][at].astype(float)
            pools.append(Pool(name, rows, z["hp_categorical"], curves, seeds=seeds))
    return pools


def _cut(
    losses: np.ndarray, seconds: np.ndarray, lengths: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = zip(losses.astype(float), seconds.astype(float), lengths, strict=True)
    return [(curve[:length], times[:length]) for curve, times, length in rows]


def _slow_starters(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The lower a point's rate, the longer it takes, and the lower the loss that it settles at."""
    rate = 0.03 ** rng.random((DRAWN, 1))
    return rate, 0.3 * np.sqrt(rate) + np.exp(-rate * np.arange(1, 31))


def _noise_first(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """No point learns anything in the first four of its ten reports."""
    skill = rng.random((DRAWN, 1))
    learnt = skill * np.linspace(-0.5, 1, 10).clip(0)
    return skill, 1 - learnt + rng.normal(0, 0.02, learnt.shape)


HARD = {"slow starters win": _slow_starters, "first reports are noise": _noise_first}


def _made_up(kind: str) -> list[Pool]:
    """The same curves twice: one of three keys decides a point's curve, or none says anything."""
    rng = np.random.default_rng(0)
    cause, losses = HARD[kind](rng)
    curves = [(curve, STEP_SECONDS * np.arange(1, len(curve) + 1)) for curve in losses]
    idle = rng.random((DRAWN, 3))
    keys = {"keyed": np.hstack([cause, idle[:, 1:]]), "blind": idle}
    return [Pool(f"{kind}, {name}", rows, np.zeros(3, bool), curves) for name, rows in keys.items()]


Task = LcBench | TaskSet | Pool
_POOLS = {"quicktune": _quicktune, "nmt": _nmt, "opda": _opda, "arlbench": _arlbench}


def load(data: Path, suite: str, only: list[str] | None = None) -> list[Task]:
    """Load a suite's development tasks, or those named. Raises KeyError for an unknown name."""
    if suite == "lcbench":
        return [LcBench(data, name) for name in only or DEVELOPMENT.split()]
    if suite == "taskset":
        with np.load(data / "taskset" / "taskset.npz") as archive:
            found = [TaskSet(data, str(name)) for name in archive["tasks"]]
    else:
        found = _made_up(suite) if suite in HARD else _POOLS[suite](data)
    named = {task.name: task for task in found}
    return [named[name] for name in only or named]
