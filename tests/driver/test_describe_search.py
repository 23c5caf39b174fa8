import pytest

from sweep.config.compose.build import job_from_dict
from sweep.driver.describe_search import describe_search


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"space": {"x": [1, 2]}}, "Nothing is pruned, as the whole space is to be tried"),
        ({"space": {"x": "interval(0, 1)"}}, "rungs: 11%, 33% of a trial's training"),
        ({"epochs": 10, "pruner": {"grace": 1}}, "rungs, steps 1, 3, 9.\n  A step is one report"),
        ({"epochs": 5, "pruner": {"name": "asha", "grace": 5}}, "Warning: nothing can be pruned"),
        ({"pruner": {"name": "asha", "grace": 9, "max_steps": 4}}, "past the last step, 4"),
        ({"sweep": {"metric": None}}, "return value is the score, and nothing is pruned"),
        ({"space": {"x": "range(0.1, 0.4, 0.1)"}}, "all 3 points of the space\n  x  0.1, 0.2, 0.3"),
    ],
)
def test_the_plan_says_how_the_search_goes(config, said):
    job = job_from_dict(config)
    assert said in describe_search(job)
