"""The same search runs in our API and in Optuna's, and is accepted by Tune's."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[2] / "docs/coming-from.md").read_text()
OURS, TUNE, OPTUNA = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
TRAIN = "def train(lr):\n    yield from (lr + 1, lr)\n"


def run(code):
    names = {"__name__": "__main__"}
    exec(TRAIN + code.replace("trials=20", "trials=3"), names)
    return names


def test_ours_finds_the_lowest_loss(without_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(OURS.replace("trials=20", "trials=20, searcher='random'"))["result"]
    assert result.best.score == min(trial.params["lr"] for trial in result.trials)


def test_optunas_finds_the_lowest_loss():
    study = run(OPTUNA)["study"]
    assert study.best_value == min(trial.params["lr"] for trial in study.trials)


def test_tune_accepts_its_arguments():
    with patch("ray.tune.Tuner", autospec=True) as tuner:  # a real one would start a stock Ray
        run(TUNE)
    assert tuner.call_args.kwargs["tune_config"].num_samples == 20
    tuner.return_value.fit.assert_called_once()
