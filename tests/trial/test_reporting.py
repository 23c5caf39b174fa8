import numpy as np
import pytest

import sweep
from sweep.errors import UsageError
from sweep.trial.metrics import MAX_METRICS, plain_metrics, plain_result


def test_outside_a_sweep_report_does_nothing(tmp_path):
    assert sweep.report({"val/loss": 1.0}, checkpoint=tmp_path / "absent") is None
    trial = sweep.current_trial()
    assert (trial.step, trial.checkpoint, trial.rank, trial.world_size) == (0, None, 0, 1)


def test_numbers_of_any_kind_become_floats_and_the_rest_is_left_out():
    values = {"a": np.float32(0.5), "b": 2, "c": np.nan, "d": "1", "e": np.ones(2), "f": 10**400}
    assert plain_metrics(values, "a") == {"a": 0.5, "b": 2.0, "c": None, "f": None}
    assert (plain_result(np.array([3]), None), plain_result("done", None)) == (3.0, None)


def test_a_fold_may_have_a_name():
    names = ["2", "Fold_3", "site a", "site b", "site a", "1/5", "1/6"]
    folds = [plain_metrics({"fold": name}, None)["fold"] for name in names]
    assert (folds[:2], folds[2], len(set(folds))) == ([2, 3], folds[4], 6)


def test_the_metric_itself_must_be_a_number():
    with pytest.raises(TypeError, match="a must be a single number"):
        plain_metrics({"a": [1, 2]}, "a")


@pytest.mark.parametrize("values", [dict.fromkeys(range(MAX_METRICS + 1), 0), {"n" * 251: 0}])
def test_an_oversized_report_is_refused(values):
    with pytest.raises(UsageError, match="may hold 1000 metrics"):
        plain_metrics(values, None)
