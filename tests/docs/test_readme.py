"""The README's commands, run as they are printed. A command that no test here runs is a failure."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from support.own_model import MY_MODEL
from support.project import Project, python_path
from sweep.cli.main import main
from sweep.config.compose.shell import compose_job

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
HYDRA_SCRIPT = """
import hydra

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    return cfg.lr

main()
"""
PLAIN_SCRIPT = """
import argparse
import sweep

parser = argparse.ArgumentParser()
parser.add_argument("--data", required=True)
parser.add_argument("--lr", type=float, required=True)
sweep.report({"val/loss": parser.parse_args().lr})
"""


def commands_in(page):
    """List the lines of a page's shell blocks, then the commands in its prose and tables."""
    fence = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
    others = ("yaml", "python", "text")
    shell = "".join(text for kind, text in fence.findall(page) if kind not in others)
    lines = shell.replace("\\\n", "").splitlines()
    spans = re.findall(r"`([^`]+)`", fence.sub("", page))
    lines += [span for span in spans if re.match(r"[\w./-]+\s", span)]
    words = (shlex.split(line, comments=True) for line in lines)
    return list(dict.fromkeys(map(shlex.join, filter(None, words))))


COMMANDS = commands_in(README)


def runs(pattern):
    """Give a test the commands that match, in their order, as lists of words."""
    commands = [shlex.split(command) for command in COMMANDS if re.search(pattern, command)]
    assert commands, f"The README has no command like {pattern}"
    return pytest.mark.parametrize("commands", [commands], ids=["readme"])


def run(words, folder, **env):
    """Run a command with this Python as `python`, and give its output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path} | env
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def scores_are_the_swept_values(folder):
    result = sweep.load(folder)
    assert (len(result.trials), result.state) == (2, "finished")
    assert [trial.score for trial in result.trials] == [t.params["lr"] for t in result.trials]


def test_every_command_is_given_to_a_test():
    tests = [test for name, test in globals().items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", [])]
    given = [mark.args[1][0] for mark in marks if mark.args[:1] == ("commands",)]
    assert set(COMMANDS) == {shlex.join(words) for commands in given for words in commands}


def test_commands_are_found_in_blocks_prose_and_tables():
    page = "Run `sweep\nlist`, not `a=1 b=2`.\n```sh\ncd \\\n  x  # why\n```\n| `make all` | `lr` |"
    assert commands_in(page) == ["cd x", "sweep list", "make all"]


@runs("^make test$")
def test_ci_runs_the_tests_by_that_command(commands):
    assert shlex.join(*commands) in (ROOT / ".ci/run").read_text().splitlines()


def test_the_overrides_to_add_are_accepted():
    overrides = re.findall(r"^\| .* \| `(\S+=.*)` \|$", README, re.MULTILINE)
    assert overrides
    for line in overrides:
        compose_job(["+experiment=quickstart", *shlex.split(line)])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["{}", "git+file://{}"], ids=["path", "git"])
@runs("^pip install PATH_OR_GIT_URL$")
def test_it_installs_with_its_experiments(commands, source, tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    clone.mkdir()
    for name in ("src", "configs", "experiments"):
        shutil.copytree(ROOT / name, clone / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for step in ("init", "add .", "commit --no-gpg-sign -m all"):
        run([*git, *step.split()], clone)
    ((*install, _),) = commands
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    run([*install, source.format(clone), *offline, f"--target={site}"], tmp_path)
    shutil.rmtree(clone)

    def python(*arguments):
        return run(["python", *arguments], tmp_path, PYTHONPATH=python_path(site))

    where = python("-c", "import sweep.experiments.fit as m; print(m.__file__)")
    assert where.startswith(str(site))
    assert "quickstart.Classifier" in python("-m", "sweep", "+experiment=quickstart", "--cfg=job")


@pytest.mark.slow
@runs(r"^python -m sweep \+experiment=quickstart$")
def test_the_quickstart_runs_in_an_empty_folder(commands, tmp_path, without_ray, monkeypatch):
    (command,) = commands
    monkeypatch.chdir(tmp_path)
    assert main([*command[3:], "sweep.trials=1", "searcher=random"]) == 0
    (folder,) = tmp_path.glob("sweeps/*")
    assert len(sweep.load(folder).best.reports) == 9


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.timeout(1200)
@runs("^make run$")
def test_make_run_beats_half_the_error_of_the_mean(commands, tmp_path):
    (command,) = commands
    subprocess.run([*command, f"ARGS=sweep.dir={tmp_path}"], cwd=ROOT, check=True)
    result = sweep.load(tmp_path)
    assert (len(result.trials), result.state) == (30, "finished")
    assert {trial.status for trial in result.trials} == {"completed", "pruned"}
    assert result.best.score < result.best.reports[0].metrics["val/mse_baseline"] / 2
    assert Path(result.best.checkpoint, "checkpoint.ckpt").exists()


@pytest.mark.ray
@pytest.mark.cluster
@runs(r"^python -m sweep .*(\+experiment=mine|\bsweeps\b)")
def test_ones_own_model_is_swept_extended_and_looked_at(commands, tmp_path):
    (config,) = re.findall(r"```yaml\n(.*?)```", README, re.DOTALL)
    project = Project(tmp_path)
    (tmp_path / "conf/experiment/mine.yaml").write_text(config)
    (tmp_path / "my_model.py").write_text(MY_MODEL)
    outputs = {words[3]: project.command(*words[3:]) for words in commands}
    result = sweep.load(tmp_path / "sweeps/mine")
    assert (len(result.trials), result.state) == (16, "finished")
    assert f"model.lr={result.best.params['model.lr']}" in outputs["best"].split()
    assert f"Score: {result.best.score} " in outputs["replay"]


@pytest.mark.ray
@pytest.mark.cluster
@runs(r"^python train\.py -m ")
def test_a_hydra_script_is_swept(commands, tmp_path):
    (command,) = commands
    (tmp_path / "train.py").write_text(HYDRA_SCRIPT)
    (tmp_path / "config.yaml").write_text("lr: 0.5")
    small = ["hydra.sweeper.trials=2", "hydra.sweeper.searcher=random", "hydra.sweep.dir=out"]
    run([*command, *small], tmp_path)
    scores_are_the_swept_values(tmp_path / "out")


@pytest.mark.ray
@pytest.mark.cluster
@runs(r"^python -m sweep .* -- python train\.py ")
def test_any_command_is_swept(commands, tmp_path):
    (command,) = commands
    (tmp_path / "train.py").write_text(PLAIN_SCRIPT)
    small = ["sweep.trials=2", "searcher=random", "sweep.dir=out"]
    run([*command[:3], *small, *command[3:]], tmp_path)
    scores_are_the_swept_values(tmp_path / "out")
