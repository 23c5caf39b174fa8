"""The tutorial, typed into a shell from its own text. It must print what the page shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import sweep
from support.project import WITHOUT_RAY

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
BY_CHANCE = re.compile("pruned|goes on after|Warning|lies at its")  # these depend on the run
NUMBER = r"\d[\d.e-]*(?:s|m\d+s)?"


def shape(line):
    """Give a line without its numbers and its spacing."""
    return " ".join(re.sub(NUMBER, "N", line).split())


def not_printed(block, output):
    """List the lines that a block shows and the output lacks."""
    shown = [line for line in COMMAND.sub("", block).splitlines() if not BY_CHANCE.search(line)]
    return [line for line in shown if shape(line) not in shape(output)]


def typed(commands, folder):
    """Run commands in one shell, and give their output without the folder's path."""
    script = "\n".join(["set -e", *commands])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=300)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    print(script, output, sep="\n")
    assert shell.returncode == 0
    return output.replace(f"{folder}/", "")


@pytest.mark.cluster
@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "ray",
    [
        pytest.param(True, marks=pytest.mark.ray, id="on_ray"),
        pytest.param(False, marks=pytest.mark.slow, id="without_ray"),
    ],
)
def test_the_tutorial_prints_what_it_shows(ray, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (script,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (folder / "train.py").write_text(script)
    # As on the page: two cores, and the searcher that a plain install has.
    page = PAGE.replace("sweep.trials=8", "sweep.trials=8 searcher=gp cluster.cpus=2")
    page = page.replace("resources.workers=2", "resources.workers=2 cluster.cpus=2")
    if not ray:
        page = page.replace("$ python -m sweep", f"$ python {WITHOUT_RAY} -m sweep")
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        printed = typed(COMMAND.findall(block), folder)
        assert not_printed(block, printed) == []

    result = sweep.load(folder / "sweeps/digits")
    assert (result.state, len({trial.point for trial in result.trials})) == ("finished", 16)
    assert {trial.status for trial in result.trials} <= {"completed", "pruned"}
    assert result.best.params["lr"] > 3e-3 and result.best.error is not None
    assert (folder / "sweeps/digits/report.html").exists()
