"""What is particular to `transformers.Trainer`. `test_contract.py` has the rest."""

from pathlib import Path

import pytest
import transformers

from support.project import Project

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
BEST = {"save_strategy": "epoch", "load_best_model_at_end": True, "metric_for_best_model": "score"}
ADAPTED = """
import peft, transformers
from sweep.experiments import text

def fit(cfg):
    build = text.build
    def adapted(*arguments):
        tokenizer, model = build(*arguments)
        return tokenizer, peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))
    text.build = adapted
    text.fit(cfg)
"""


def project_with(root, points=(0.1, 0.9), metric="eval_score", direction="min", **config):
    options = {"concurrency": 1, "trials": len(points), "first_points": [{"x": x} for x in points]}
    options |= {"metric": metric, "direction": direction} if metric else {}
    return Project(root, task="support.loops.transformers", sweep=options, **config)


def values(trial, name="eval_score"):
    return [report["metrics"].get(name) for report in trial["reports"]]


def test_the_example_learns_and_its_winner_loads(tmp_path, without_ray):
    project = Project(tmp_path)
    small = [
        "sweep.trials=1",
        "training.learning_rate=3e-3",
        "training.per_device_train_batch_size=32",
    ]
    project.here("+experiment=text", *small, "training.num_train_epochs=4", "sweep.dir=out")
    best = project.status()["best"]
    classify = transformers.pipeline("text-classification", best["checkpoint"], device="cpu")
    said = classify(
        ["the plot is dull but the music is good", "the pace is good but the plot is weak"]
    )
    assert [answer["label"] for answer in said] == ["LABEL_1", "LABEL_0"]


def test_under_peft_the_checkpoint_holds_the_adapter(tmp_path, without_ray):
    (tmp_path / "adapted.py").write_text(ADAPTED)
    project = Project(tmp_path)
    small = ["sweep.trials=1", "reviews=64", "training.num_train_epochs=2", "sweep.dir=out"]
    project.here("+experiment=text", "task=adapted.fit", *small)
    names = {path.name for path in Path(project.status()["best"]["checkpoint"]).iterdir()}
    assert {"adapter_config.json", "adapter_model.safetensors"} <= names
    assert "model.safetensors" not in names


@pytest.mark.parametrize(
    ("after", "metric"), [("returns", "eval_score"), ("returns_other", "val/loss")]
)
def test_a_returned_score_counts_as_without_the_integration(tmp_path, without_ray, after, metric):
    project = project_with(tmp_path, after=after, metric=metric)
    project.run_here()
    trials = project.status()["trials"]
    expected = [values(t)[-1] for t in trials] if after == "returns" else [1.4, 0.6]
    assert [trial["score"] for trial in trials] == pytest.approx(expected)


def test_the_tasks_own_report_takes_over_even_from_a_pruning(tmp_path, without_ray):
    acts = {"0:4": "wait_for_gate", "2:1": "open_gate"}
    project = project_with(tmp_path, (0.1, 0.9, 0.2), after="reports", pruner="asha", acts=acts)
    project.run_here("sweep.concurrency=2", "pruner.grace=2")
    status = project.status()
    assert [values(t) for t in status["trials"]] == [pytest.approx([x]) for x in (1.4, 0.6, 1.3)]
    assert status["best"]["number"] == 1


def test_without_an_eval_strategy_a_last_evaluation_is_the_score(tmp_path, without_ray):
    project = project_with(tmp_path, [0.1], after="evaluates", training={"eval_strategy": "no"})
    project.run_here()
    status = project.status()
    assert [value is None for value in values(status["trials"][0])] == [True, True, True, False]
    assert Path(status["best"]["checkpoint"], "model.safetensors").exists()
    assert "test_score" in status["trials"][0]["final"]


def test_the_trainers_choice_of_metric_is_evidence(tmp_path, without_ray):
    project = project_with(tmp_path, direction="auto", training=BEST)
    project.run_here()
    status = project.status()
    assert status["best"]["score"] == max(max(values(trial)) for trial in status["trials"])
    unnamed = project_with(tmp_path / "unnamed", metric=None, training=BEST)
    assert "sweep.metric=eval_score sweep.direction=max" in unnamed.run_here(status=1)


@pytest.mark.parametrize(("workdir", "place"), [("own", "files/shared"), ("launch", "shared")])
def test_trials_keep_their_output_apart(tmp_path, without_ray, workdir, place):
    project = project_with(tmp_path, after="saves", training=BEST | {"greater_is_better": False})
    project.run_here("sweep.concurrency=2", f"sweep.workdir={workdir}")
    folders = list(project.dir.glob(f"trials/*/{place}"))
    assert len(folders) == 2 and not (tmp_path / "shared").exists()
    assert all(len(list(folder.glob("checkpoint-*"))) == 4 for folder in folders)
    assert project.status()["warnings"] == []


@pytest.mark.parametrize(
    ("config", "steps"),
    [
        (
            {
                "training": {"eval_strategy": "steps", "eval_steps": 3, "max_steps": 15},
                "acts": {"0:3": "killed_once"},
            },
            5,
        ),
        ({"training": BEST | {"greater_is_better": False}, "patience": 1, "after": "dies"}, 3),
        (
            {
                "training": {"metric_for_best_model": "score"},
                "patience": 2,
                "acts": {"0:3": "killed_once"},
            },
            3,
        ),
    ],
    ids=["inside an epoch", "after an early stop", "with a callback's count"],
)
def test_it_resumes_exactly(tmp_path, without_ray, config, steps):
    broken = project_with(tmp_path / "broken", [0.1], **config)
    whole = project_with(tmp_path / "whole", [0.1], **config | {"acts": {}, "after": None})
    broken.run_here(), whole.run_here()
    (resumed,), (unbroken,) = broken.status()["trials"], whole.status()["trials"]
    assert (len(resumed["attempts"]), len(resumed["reports"])) == (2, steps)
    assert values(resumed) == values(unbroken)
