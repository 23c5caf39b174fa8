"""The manual's Lightning and plain PyTorch examples, each run as one trial."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support.lightning_trials import attempt
from support.own_model import MY_MODEL
from sweep.config.compose.shell import compose_job
from sweep.config.task import call_task

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
ROOT = Path(__file__).parents[2]


def example(page, pattern):
    (found,) = set(re.findall(pattern, (ROOT / page).read_text(), re.DOTALL))
    return found


@pytest.fixture
def task_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(command, params):
        job = compose_job(shlex.split(command)[3:])
        return lambda: call_task(job, params, number=0, output_dir=tmp_path / "trial")

    yield make
    for name in ("my_model", "train"):
        sys.modules.pop(name, None)


def test_a_lightning_model_needs_one_short_file(task_of, tmp_path):
    config = example("README.md", r"```yaml\n(.*?)```")
    command = example("README.md", r"`(python -m sweep --config-dir .*?)`")
    assert len(config.splitlines()) <= 15
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(config)
    (tmp_path / "my_model.py").write_text(MY_MODEL)
    run = attempt(task_of(command, {"model.lr": 0.01, "model.width": 16}), tmp_path)
    assert len(run.steps) == 9
    assert run.curve()[-1] < run.curve()[0]


def test_the_plain_pytorch_task_resumes(task_of, tmp_path):
    (tmp_path / "train.py").write_text(example("docs/your-model.md", r"```python\n(.*?)```"))
    task = task_of(example("docs/your-model.md", r"`(python -m sweep .*?)`"), {"lr": 0.1})
    whole = attempt(task, tmp_path)
    assert len(whole.steps) == 9
    assert attempt(task, tmp_path, after=whole.reports[2]).curve() == whole.curve()[3:]
