"""Whole sweeps of code that is unlike our examples, with real trial processes."""

import html
import itertools
from textwrap import dedent

import pytest

import sweep
from support.configs import python
from support.project import WITHOUT_RAY, Project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
_names = itertools.count()

LIGHTNING = """
import pytorch_lightning as pl, torch
from torch.utils.data import DataLoader

class Net(pl.LightningModule):
    def __init__(self, value):
        super().__init__()
        self.w, self.value = torch.nn.Parameter(torch.ones(1)), value
    def training_step(self, batch, _):
        return self.w.sum()
    def validation_step(self, batch, _):
        self.log("val/x", self.value(self.trainer), batch_size=1)
    def test_step(self, batch, _):
        self.log("test/x", 7.0, batch_size=1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def train(value, batch_size=32, **options):
    trainer = pl.Trainer(logger=False, **options)
    trainer.fit(Net(value), DataLoader([0.0] * 32, batch_size), DataLoader([0.0]))
    return trainer
"""


class Study(Project):
    def __init__(self, root, code, head=""):
        super().__init__(root)
        self.module = f"theirs_{next(_names)}"  # the driver is this process, and imports it
        self.source = root / f"{self.module}.py"
        self.source.write_text(head + dedent(code))

    def sweep(self, *overrides, status=0):
        ours = (f"task={self.module}.fit", f"sweep.dir={self.dir}", "searcher=grid")
        return self.here(*ours, "sweep.concurrency=1", *overrides, status=status)

    @property
    def result(self):
        return sweep.load(self.dir)


def test_lightning_folds_are_scored_by_their_mean_and_replay_agrees(tmp_path):
    code = """
    def fit(cfg):
        folds = [0.5 - cfg.luck, 0.5 + 2 * cfg.luck]
        trainers = [train(lambda _: x, max_epochs=1) for x in folds]
        trainers[-1].test(dataloaders=DataLoader([0.0]), verbose=False)
        return sum(t.callback_metrics.get("val/x", x) for t, x in zip(trainers, folds)) / 2
    """
    study = Study(tmp_path, code, LIGHTNING)
    output = study.sweep("+luck=0.4,0.125", "sweep.metric=val/x", "sweep.direction=min")
    best = study.result.best
    assert (best.params, best.score, best.final) == ({"luck": 0.125}, 0.5625, {"test/x": 7})
    assert "overrides the reports" in output and "Warning" not in output
    assert study.status()["trials"][1]["final"] == {"test/x": 7}
    assert list(study.result.to_dataframe()["final.test/x"]) == [7, 7]
    assert "Score: 0.5625 " in study.command("replay", study.dir, ray=False)


@pytest.mark.parametrize(
    ("swept", "options", "winner"),
    [
        ("+n=2,6,18", "max_epochs=cfg.n", 18),
        ("+n=8,1", "cfg.n, max_epochs=1, val_check_interval=2", 1),
    ],
)
def test_a_long_lightning_trial_is_not_pruned_by_a_short_one(tmp_path, swept, options, winner):
    code = f"""
    def behind_at_first(trainer):
        total = trainer.estimated_stepping_batches
        return 1 / (1 + trainer.global_step / total**0.5)

    def fit(cfg):
        train(behind_at_first, {options})
    """
    study = Study(tmp_path, code, LIGHTNING)
    study.sweep(swept, "sweep.metric=val/x", "sweep.direction=min", "pruner.grace=1")
    result = study.result
    assert (result.best.params, result.best.status) == ({"n": winner}, "completed")
    assert result.warnings == []


def test_a_checkpoint_callback_gives_the_direction(tmp_path):
    code = """
    def fit(cfg):
        keeper = pl.callbacks.ModelCheckpoint(monitor="val/x", mode="max")
        train(lambda _: cfg.x, max_epochs=1, callbacks=[keeper])
    """
    study = Study(tmp_path, code, LIGHTNING)
    study.sweep("+x=0.25,0.75", "sweep.metric=val/x")
    assert (study.result.best.score, study.result.warnings) == (0.75, [])


def test_a_warning_stands_wherever_the_winner_is(tmp_path):
    code = """
    from sweep.trial.session import active_session

    def fit(cfg):
        active_session().warn("no_gpu", "a doubt about <best>")
        return cfg.x / 10
    """
    study = Study(tmp_path, code)
    output = study.sweep("+x=1,2")
    assert study.result.warnings == study.status()["warnings"] != []
    page = (study.dir / "report.html").read_text()
    assert "<best>" not in page
    views = [output.partition("Best: ")[2], html.unescape(page)]
    views += [study.here(command, study.dir) for command in ("status", "best")]
    assert all("a doubt about <best>" in view for view in views)


INSISTS = """
import os, signal, sys, tempfile
from pathlib import Path
import hydra, sweep
from hydra.core.hydra_config import HydraConfig

def fit(cfg):
    output = Path(HydraConfig.get().runtime.output_dir)
    os.makedirs(output / "code")
    for step in range(sweep.current_trial().step + 1, 4):
        print("training step", step)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "weights").touch()
            sweep.report({"val/loss": 1 / step}, checkpoint=folder)
        if step == 2:
            (output / "code/best").write_text("2")
            os.kill(os.getpid(), signal.SIGKILL)
    assert (output / "code/best").read_text() == "2"

if __name__ == "__main__":
    hydra.main(version_base=None)(fit)()
"""


@pytest.mark.parametrize("plugin", [False, True])
def test_a_script_that_insists_on_a_fresh_folder_goes_on_from_its_checkpoint(tmp_path, plugin):
    study = Study(tmp_path, INSISTS)
    if plugin:
        options = ["hydra/sweeper=sweep", "hydra.sweep.dir=out", "hydra.sweeper.metric=val/loss"]
        done = python(WITHOUT_RAY, study.source, "-m", *options, "+x=choice(1)", cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    else:
        study.sweep("+x=choice(1)")
    assert study.result.best.score == 1 / 3
    trial = study.dir / "trials/0000"
    assert (trial / "output.log").read_text().count("training step") == 3
    assert (trial / "earlier-1/code").is_dir()


def test_a_rerun_says_when_the_code_has_changed(tmp_path):
    code = """
    def fit(cfg):
        from parts import loss
        return loss.of(cfg.x)
    """
    study = Study(tmp_path, code)
    (tmp_path / "parts").mkdir()
    for text, changed in [("x / 2", False), ("(x / 2)  # half", False), ("-x / 2", True)]:
        (tmp_path / "parts/loss.py").write_text(f"def of(x): return {text}")
        (tmp_path / "plots.py").write_text(repr(text))
        assert ("between runs (parts/loss.py)" in study.sweep("+x=1,2")) == changed
    assert [doubt["kind"] for doubt in study.result.warnings] == ["code_changed"]


def test_a_pickled_task_has_changed_only_if_what_it_runs_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, trials):
        exec(source, scope := {"__name__": "__main__"})
        options = {"searcher": "random", "dir": "out", "trials": trials}
        return len(sweep.run(scope["fit"], {"x": "interval(0, 1)"}, **options).warnings)

    source = "def half(x): return x / {}\ndef fit(cfg): return half(cfg.x)"
    assert run(source.format(2), 1) == run("\n\n" + source.format(2), 2) == 0
    assert run(source.format(3), 2) == 1


def test_nested_metrics_and_progress_reach_the_journal(tmp_path):
    code = """
    import numpy, sweep

    def fit(cfg):
        for epoch in range(1, cfg.epochs + 1):
            loss = numpy.array([1 - epoch / (cfg.epochs + 1)])
            sweep.report({"val": {"loss": loss, "name": "x"}}, progress=epoch / cfg.epochs)
    """
    study = Study(tmp_path, code)
    study.sweep("+epochs=3,9", "pruner.grace=1")
    assert (study.result.best.score, study.result.warnings) == (pytest.approx(0.1), [])
