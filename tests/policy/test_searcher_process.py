from contextlib import closing

import pytest

from support.tasks import wait_for
from sweep.config.compose.build import job_from_dict
from sweep.errors import SweepError
from sweep.policy.build import async_searcher_factory
from sweep.policy.searcher_process import SearcherProcess
from sweep.search.base import Observation

SEARCHER = """
class Mine:
    def __init__(self, space, seed): pass
    def suggest(self, history):
        print("chatter", flush=True)
        return {"x": 1 / (len(history) - 2) ** 2}
"""


@pytest.mark.slow
def test_the_searcher_runs_apart_and_its_failure_is_explained(tmp_path, capfd):
    (tmp_path / "mine.py").write_text(SEARCHER)
    config = {"searcher": {"_target_": "mine.Mine"}, "space": {"x": "interval(0, 1)"}}
    factory, answers = async_searcher_factory(job_from_dict(config, tmp_path)), []
    with closing(SearcherProcess(factory, tmp_path / "log")) as searcher:
        searcher.ask({})
        wait_for(lambda: answers.append(searcher.answer()) or answers[-1])
        assert answers[-1].params == {"x": 0.25}
        searcher.ask({0: Observation({"x": 0.25}), 1: Observation({"x": 0.5})})
        with pytest.raises(SweepError, match="(?s)The searcher failed.*ZeroDivisionError"):
            wait_for(searcher.answer)
    assert "chatter" in (tmp_path / "log").read_text()
    assert capfd.readouterr().out == ""
