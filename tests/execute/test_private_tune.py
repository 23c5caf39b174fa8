from unittest.mock import Mock

import pytest
import ray
from ray.exceptions import OutOfMemoryError
from ray.tune.experiment import Trial

from sweep.execute.private_tune import surviving_any_death


def test_an_actor_killed_before_its_first_answer_does_not_end_the_sweep(monkeypatch):
    monkeypatch.setattr(ray, "get", Mock(side_effect=OutOfMemoryError("killed")))
    trial = Trial("any", stub=True, trial_id="a")
    trial._default_result_or_future = Mock(spec=ray.ObjectRef)
    with pytest.raises(OutOfMemoryError):
        print(trial.last_result)
    with surviving_any_death():
        assert trial.last_result == {"trial_id": "a"}
