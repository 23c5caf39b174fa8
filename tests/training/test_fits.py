"""What trials say of their fits, directions and final metrics, without a driver."""

import copy

import pytest
import torch
import transformers as hf

from support.lightning_trials import regression
from support.loops import DATA, Net, weight
from support.steps import recorded
from sweep.trial.failure import StartOver
from sweep.trial.session import TrialStopped

pytestmark = pytest.mark.slow
BEST = {"save_strategy": "epoch", "load_best_model_at_end": True, "metric_for_best_model": "score"}


def trainer(folder, model=None, model_init=None, **options):
    """Three epochs, of which the second has the highest score and the third the lowest."""
    options = {"eval_strategy": "epoch", "save_strategy": "no", "report_to": "none"} | options
    made = hf.Trainer(
        None if model_init else model or Net(),
        hf.TrainingArguments(str(folder / "out"), num_train_epochs=3, use_cpu=True, **options),
        train_dataset=DATA,
        eval_dataset=DATA,
        model_init=model_init,
        compute_metrics=lambda _: {"score": (0, 2, 3, 1)[round(made.state.epoch or 0)]},
    )
    return made


@pytest.mark.parametrize(
    ("options", "name", "direction"),
    [
        ({"metric_for_best_model": "score"}, "score", "max"),
        ({"metric_for_best_model": "score", "greater_is_better": False}, "score", "min"),
        ({"metric_for_best_model": "eval_loss"}, "loss", "min"),
    ],
)
def test_the_trainer_gives_its_direction(tmp_path, options, name, direction):
    with recorded(tmp_path, "eval_score") as (session, _):
        trainer(tmp_path, **options).train()
    hints = {hint.metric: hint.direction for hint in session.directions}
    assert hints == {f"eval_{name}": direction, f"eval/{name}": direction}


def test_a_suffix_reads_a_trainers_metric(tmp_path):
    with recorded(tmp_path, "eval/score.best") as (_, steps):
        trainer(tmp_path, metric_for_best_model="score").train()
    assert [(step.value, step.summary) for step in steps] == [(2, "max"), (3, "max"), (1, "max")]


def test_and_a_lightning_modules(tmp_path):
    import pytorch_lightning as pl

    with recorded(tmp_path, "val/loss.min") as (session, steps):
        pl.Trainer(max_epochs=2, logger=False, default_root_dir=tmp_path).fit(regression(pl)())
    assert [(step.value > 0, step.summary) for step in steps] == [(True, "min")] * 2
    assert session.unscored is None


def test_a_fit_on_trained_weights_is_a_stage(tmp_path):
    model = Net()
    initial = copy.deepcopy(model.state_dict())
    with recorded(tmp_path, "eval_score") as (_, steps):
        trainer(tmp_path, model).train()
        trainer(tmp_path, copy.deepcopy(model)).train()
        trainer(tmp_path, model := Net()).train()
        model.load_state_dict(initial)
        trainer(tmp_path, model).train()
        again = trainer(tmp_path, model_init=lambda: Net())
        again.train(), again.train()
    assert [step.fit for step in steps[::3]] == list(range(6))
    assert [step.stage for step in steps[::3]] == [False, True, False, False, False, False]


@pytest.mark.parametrize(
    ("options", "other", "step"),
    [
        ({}, None, None),
        ({}, lambda model: copy.deepcopy(model), None),
        ({}, lambda model: Net(), 0),
        (BEST, None, 5),
        (BEST | {"greater_is_better": False}, None, None),
    ],
    ids=["last", "a copy", "another model", "best", "the best is the last"],
)
def test_a_final_metric_names_the_step_of_its_weights(tmp_path, options, other, step):
    with recorded(tmp_path, "eval_score") as (session, _):
        trainer(tmp_path).train()
        (last := trainer(tmp_path, **options)).train()
        (trainer(tmp_path, other(last.model)) if other else last).predict(DATA)
    assert "test_loss" in session.final
    assert session.final_steps.get("test_loss") == step


def test_it_does_so_after_a_resume(tmp_path):
    with recorded(tmp_path, "eval_score", stop_at=2) as (_, steps), pytest.raises(TrialStopped):
        trainer(tmp_path, **BEST).train()
    with recorded(tmp_path, "eval_score", after=steps) as (session, steps):
        (resumed := trainer(tmp_path, **BEST)).train()
        resumed.predict(DATA)
    assert (len(steps), session.final_steps["test_loss"]) == (3, 2)


@pytest.fixture(params=["accelerate", "fabric"])
def library(request):
    """Builds the library's functions that prepare a model and log values."""

    def build():
        if request.param == "accelerate":
            from accelerate import Accelerator

            return (made := Accelerator(cpu=True)).prepare, made.log
        from lightning_fabric import Fabric

        return (made := Fabric(accelerator="cpu")).setup, made.log_dict

    return build


def test_a_loop_tells_its_batches_from_its_evaluations(tmp_path, library):
    with recorded(tmp_path, "loss") as (session, _):
        offers = []
        session.offer = lambda step, metrics, offer, last: offers.append(session.batch) or True
        prepare, log = library()
        model = prepare(Net())
        for training in (True, False):
            model.train(training)
            log({"loss": 1.0})
    assert offers == [True, False]


def test_a_checkpoint_that_the_trainer_cannot_load_starts_the_trial_again(tmp_path):
    with recorded(tmp_path, "eval_score", stop_at=1) as (_, steps), pytest.raises(TrialStopped):
        trainer(tmp_path).train()
    (steps[0].checkpoint / "optimizer.pt").write_bytes(b"of another version")
    with recorded(tmp_path, "eval_score", after=steps), pytest.raises(StartOver, match="resuming"):
        trainer(tmp_path).train()


def loop(library, start=(0, 0), fresh=True):
    """Two models, of three steps each. The metric is the sum of the weights."""
    (prepare, log), models = library(), [Net()]
    for fold in range(start[0], 2):
        models.append(Net() if fresh else copy.deepcopy(models[-1]))
        prepare(model := models[-1])
        for epoch in range(start[1] if fold == start[0] else 0, 3):
            model.body[0].bias.data += 1 + fold
            log({"sum": weight(model.parameters())}, step=epoch)


@pytest.mark.parametrize("fresh", [True, False])
def test_a_fresh_model_in_a_loop_is_a_fold(tmp_path, library, fresh):
    with recorded(tmp_path, "sum") as (session, steps):
        loop(library, fresh=fresh)
    assert ([step.fit for step in steps], session.fit) == ([None] * 3 + [fresh or None] * 3, None)
    kept = [weight(torch.load(step.checkpoint / "model.pt").values()) for step in steps]
    assert kept == pytest.approx([step.value for step in steps])


@pytest.mark.parametrize("start", [(0, 0), (1, 1)], ids=["starts again", "resumes itself"])
def test_an_interrupted_loop_counts_each_step_once(tmp_path, library, start):
    with recorded(tmp_path, "sum", stop_at=4) as (_, steps), pytest.raises(TrialStopped):
        loop(library)
    with recorded(tmp_path, "sum", after=steps) as (_, steps):
        loop(library, start)
    assert [step.fit for step in steps] == [None] * 3 + [1] * 3
    kept = [weight(torch.load(step.checkpoint / "model.pt").values()) for step in steps]
    assert kept == pytest.approx([step.value for step in steps])
