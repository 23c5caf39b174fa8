"""Habits of public training scripts, each in a few lines of our own."""

import sys

import pytest

from support.project import Project
from sweep.config import command
from sweep.config.compose.shell import compose_job
from sweep.integrations.command.ending import ending
from sweep.integrations.command.patterns import Matcher
from sweep.trial.session import CurrentTrial, Session


def swept(root, script, *arguments, status=0):
    project = Project(root)
    (root / "train.py").write_text(script)
    ours = "sweep.dir=out", "+x=choice(1)", *arguments
    project.output = project.here(*ours, "--", sys.executable, "train.py", status=status)
    return project


def curve(project, metric):
    return [report["metrics"][metric] for report in project.status()["trials"][0]["reports"]]


@pytest.mark.slow
def test_spawned_children_find_a_script_that_runs_in_the_warm_process(tmp_path, without_ray):
    script = """
import multiprocessing, os, sweep
def work(value): value.value = 0.25
if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    (child := context.Process(target=work, args=[value := context.Value("d", 9)])).start()
    child.join()
    sweep.report({"loss": value.value + (not os.path.dirname(__file__))})
"""
    assert curve(swept(tmp_path, script, "sweep.metric=loss"), "loss") == [0.25]


WRITERS = """
from tensorboardX import SummaryWriter
writers = {split: SummaryWriter(f"logs/{split}") for split in ("train", "val")}
for epoch in (1, 2):
    writers["train"].add_scalar("loss", 0.125 / epoch, epoch)
    writers["val"].add_scalar("loss", 1 / epoch, epoch)
"""


@pytest.mark.slow
def test_writers_that_share_a_tag_are_told_apart(tmp_path, without_ray):
    asked = swept(tmp_path / "a", WRITERS, "sweep.metric=loss", status=2)
    assert "sweep.metric=train/loss or sweep.metric=val/loss" in asked.output
    assert curve(swept(tmp_path / "b", WRITERS, "sweep.metric=val/loss"), "val/loss") == [1, 0.5]


@pytest.mark.slow
@pytest.mark.long
def test_a_batch_of_mlflow_metrics_gives_each_step_once(tmp_path, without_ray):
    script = """
import mlflow
metrics = [mlflow.entities.Metric("loss", x, 1, step) for step, x in enumerate([3, 1, 2])]
run = mlflow.start_run().info.run_id
for part in (metrics[:1], metrics[::-1]):
    mlflow.MlflowClient().log_batch(run, part)
"""
    assert curve(swept(tmp_path, script, "sweep.metric=loss"), "loss") == [3, 1, 2]


def test_part_of_an_evaluation_is_no_score():
    heard = []
    session = Session(CurrentTrial(), lambda _, values, *__: not heard.append(values["a"]), "a")
    lines = [
        "Test: [  0/3]  Time: 1  Acc 100",
        "Test: [  3/3]  Time: 1  Acc 80",
        "Val: [1/9] Acc 7",
    ]
    Matcher(session, r"Acc (\d+)").feed(0, "\n".join([*lines, ""]))
    assert heard == [80, 7]


@pytest.mark.parametrize(
    ("value", "word"),
    [("./o", "./o"), ("run 1", "run 1"), ("a,b", "'a,b'"), ("1e3", "'1e3'"), ("f(1)", "'f(1)'")],
)
def test_a_value_is_quoted_only_where_hydra_needs_it(value, word):
    options = compose_job(["sweep.args=hydra", "+x=1,2", "--", "yolo"]).settings.sweep
    assert command.command_line(options, {"x": value}, "").argv == ["yolo", f"x={word}"]


def test_an_option_that_a_swept_key_replaces_is_named():
    job = compose_job(["+a=1,2", "+b=1,2", "+c=1,2", "--", "x", "--a", "0", "--b=${b}"])
    assert [note.rpartition(": ")[2] for note in command.doubts(job)] == ["a."]


def test_a_boxed_error_gives_its_words_and_the_other_forms(tmp_path):
    box = "╭─ Error ─╮\n│ Unrecognized options: --lr │\n│ ─── │\n│ Run --help │\n╰─────────╯\n"
    (tmp_path / "log").write_text(f"start\n$ command\n{box}")
    outcome = ending(2, "loss", tmp_path / "log")
    assert outcome.cause.endswith("status 2: Unrecognized options: --lr")
    assert "sweep.args=hydra" in outcome.traceback
