"""The benchmark's tasks. A task turns a point into a curve of losses and the time of each."""

import json
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from sweep.search.base import Params
from sweep.space import parse_space

STEPS = 50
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
    space = parse_space(spec)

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
    def reference(self) -> list[float]:
        """The top loss, the median loss and the median seconds of random full trainings."""
        losses, seconds = self.predict(_random_rows())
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
    space = parse_space(spec)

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
        return self._curves[nearest].astype(float), np.arange(1.0, STEPS + 1)

    @cached_property
    def reference(self) -> list[float]:
        scores = np.where(np.isfinite(self._curves), self._curves, np.inf).min(1)
        return [float(scores.min()), float(np.median(scores)), float(STEPS)]


Task = LcBench | TaskSet


def load(data: Path, suite: str) -> list[Task]:
    if suite == "taskset":
        with np.load(data / "taskset" / "taskset.npz") as archive:
            return [TaskSet(data, str(name)) for name in archive["tasks"]]
    return [LcBench(data, name) for name in DEVELOPMENT.split()]
