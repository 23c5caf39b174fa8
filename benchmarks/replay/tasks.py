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
SUITES = {"lcbench": 6.0, "taskset": 6.0, "quicktune": 3.0, "nmt": 3.0}  # with their budgets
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
    space, steps = parse_space(spec), STEPS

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
    space, steps = parse_space(spec), STEPS

    def __init__(self, data: Path, name: str) -> None:
        self.name = name
        with np.load(data / "taskset" / "taskset.npz") as archive:
            points = archive["hp"].astype(float)
            self._curves = archive["val_loss"][list(archive["tasks"]).index(name), :, 1:]
        points[:, 1:3] = 1 - points[:, 1:3]
        keys = list(self.space.dimensions)
        self._units = np.array(
            [self.space.to_unit(dict(zip(keys, p, strict=True))) for p in points]
        )

    def curve(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        nearest = np.square(self._units - self.space.to_unit(params)).sum(1).argmin()
        return self._curves[nearest].astype(float), STEP_SECONDS * np.arange(1, STEPS + 1)

    @cached_property
    def reference(self) -> list[float]:
        scores = np.where(np.isfinite(self._curves), self._curves, np.inf).min(1)
        return [float(scores.min()), float(np.median(scores)), STEP_SECONDS * STEPS]


class Pool:
    """A few recorded configurations. A proposed point gives way to the nearest unused one."""

    def __init__(
        self,
        name: str,
        rows: np.ndarray,
        categorical: np.ndarray,
        curves: list[tuple[np.ndarray, np.ndarray]],
    ) -> None:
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
        lengths = {len(losses) for losses, _ in curves}
        self.steps = lengths.pop() if len(lengths) == 1 else None  # known beforehand
        scores, seconds = [np.nanmin(losses) for losses, _ in curves], [s[-1] for _, s in curves]
        self.reference = [float(x) for x in (min(scores), np.median(scores), np.median(seconds))]

    def nearest(self, params: Params, used: list[Params]) -> Params | None:
        order = np.square(self._features - self._encode([params])).sum(1).argsort()
        return next((self._points[at] for at in order if self._points[at] not in used), None)

    def curve(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        return self._curves[self._points.index(params)]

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
        pools.append(Pool(str(name), rows[lengths > 0], z["hp_categorical"], curves))
    return pools


Task = LcBench | TaskSet | Pool


def load(data: Path, suite: str, only: list[str] | None = None) -> list[Task]:
    """Load a suite's development tasks, or those named. Raises KeyError for an unknown name."""
    if suite == "lcbench":
        return [LcBench(data, name) for name in only or DEVELOPMENT.split()]
    if suite == "taskset":
        with np.load(data / "taskset" / "taskset.npz") as archive:
            found = [TaskSet(data, str(name)) for name in archive["tasks"]]
    else:
        found = _quicktune(data) if suite == "quicktune" else _nmt(data)
    named = {task.name: task for task in found}
    return [named[name] for name in only or named]
