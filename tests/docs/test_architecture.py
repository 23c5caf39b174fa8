"""The architecture's three examples run, each as one new file and one new line."""

import re
import shutil
from pathlib import Path

import pytest

from support.project import Project, python_path

ROOT = Path(__file__).parents[2]
EXAMPLE = r"```python\n(# (\S+); in (\w+) of (\S+):\n#(.*?)\n.*?)```"
TASK = """
import toy
def fit(cfg):
    for loss in {1: [0.1, 0.5, 0.5, 0.5, 0.5], 2: [0.4, 0.3, 0.2]}[cfg.x]:
        toy.on_epoch_end[0]({"val/loss": loss})
"""


@pytest.mark.slow
def test_a_new_policy_score_and_integration_work_together(tmp_path):
    package = tmp_path / "src/sweep"
    shutil.copytree(ROOT / "src/sweep", package, ignore=shutil.ignore_patterns("experiments"))
    examples = re.findall(EXAMPLE, (ROOT / "docs/architecture.md").read_text(), re.S)
    assert len(examples) == 3
    for code, file, table, registry, line in examples:
        (package / file).write_text(code)
        text = (package / registry).read_text()
        (package / registry).write_text(re.sub(rf"(?m)^{table}\b.* = {{", rf"\g<0>\n{line}", text))
    project = Project(tmp_path, task="train.fit", searcher="grid", space={"x": [1, 2]})
    (tmp_path / "toy.py").write_text("on_epoch_end = []")
    (tmp_path / "train.py").write_text(TASK)
    path = {"PYTHONPATH": python_path(package.parent)}
    output = project.run("pruner=patience", "sweep.score=area", ray=False, env=path)
    assert "Trial 0 pruned at step 4" in output
    assert "Best: trial 1, val/loss 0.3 " in output and "the mean of all the trial's" in output
