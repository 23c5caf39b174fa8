"""Other people's training scripts, unedited. Each is killed once in mid-training, and resumed."""

import csv
import json
import runpy
import shutil
import signal
import sys
from pathlib import Path

import pytest

import sweep
from support.tasks import wait_for

PROGRAMS = Path(__file__).parents[3] / "shared/programs"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.cluster,
    pytest.mark.long,
    pytest.mark.skipif(not PROGRAMS.is_dir(), reason="needs ../shared/programs"),
]


def swept(launch, program, *arguments, kill_at):
    """Give the result, and the first trial's log from its second attempt on."""
    shutil.copytree(PROGRAMS / program, launch.root, dirs_exist_ok=True, copy_function=shutil.copy)
    before, journal = launch.contents(), launch.dir / "journal.jsonl"
    ours = f"sweep.dir={launch.dir}", "searcher=grid", "sweep.concurrency=1", "sweep.keep_best=1"
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(launch.outside / "cache")}
    with launch.started(*ours, *arguments, ray=False, env=env) as driver:
        mark = f'"trial":0,"step":{kill_at},"metrics"'
        wait_for(
            lambda: driver.poll() is not None or (journal.exists() and mark in journal.read_text()),
        )
        if "--checkpointing_steps" in arguments:  # it saves after it reports, and this file last
            wait_for(lambda: any(launch.dir.rglob(f"epoch_{kill_at - 1}/random_states_0.pkl")))
        driver.send_signal(signal.SIGKILL)
        assert driver.wait() == -signal.SIGKILL, driver.stdout.read()
    launch.dir = launch.dir.rename(launch.dir.with_name("moved"))
    launch.command("resume", launch.dir, ray=False, env=env)
    assert launch.contents() == before
    launch.here("best", launch.dir, "--to", launch.outside / "model")
    log = (launch.dir / "trials/0000/output.log").read_text()
    return sweep.load(launch.dir), log.partition("attempt 2")[2]


def test_nanogpt(launch):
    import torch

    points = "+learning_rate=0.01,0.0001", "sweep.first_points=[{learning_rate:0.01}]"
    settings = r"sweep.pattern=val loss (\S+)", "sweep.resume_args=[--init_from=resume]"
    command = sys.executable, "train.py", "tiny.py", "--max_iters=240", "--eval_interval=30"
    command += ("--always_save_checkpoint=False", "--decay_lr=False")
    result, log = swept(launch, "nanogpt", *points, *settings, "--", *command, kill_at=5)
    assert "Resuming training" in log and "step 60:" not in log
    assert (result.best.number, len(result.best.reports)) in [(0, 9), (0, 10), (0, 11)]
    saved = torch.load(launch.outside / "model/out/ckpt.pt")
    assert saved["config"]["learning_rate"] == 0.01
    assert saved["best_val_loss"] == pytest.approx(result.best.score, abs=1e-4)
    nano = runpy.run_path(str(PROGRAMS / "nanogpt/model.py"))
    nano["GPT"](nano["GPTConfig"](**saved["model_args"])).load_state_dict(saved["model"])
    assert len(list(launch.dir.rglob("ckpt.pt"))) == 1


FILES = "--model_name_or_path tiny --train_file train.csv --validation_file val.csv"
GLUE = {
    "run_glue.py": (
        ["sweep.metric=eval_accuracy"],
        "--do_train --do_eval --max_seq_length 12 --eval_strategy epoch",
    ),
    "run_glue_no_trainer.py": (
        ["sweep.metric=glue.accuracy", "sweep.resume_args=[--resume_from_checkpoint,res/epoch_*]"],
        "--max_length 12 --with_tracking --report_to tensorboard --checkpointing_steps epoch",
    ),
}


@pytest.mark.parametrize("script", GLUE)
def test_glue(launch, script):
    import transformers

    settings, options = GLUE[script]
    points = "+learning_rate=0.005,0.00001", "sweep.first_points=[{learning_rate:0.005}]"
    words = f"{script} {FILES} --num_train_epochs 8 --output_dir res {options}".split()
    result, log = swept(launch, "glue", *points, *settings, "--", sys.executable, *words, kill_at=4)
    assert (result.best.number, len(result.best.reports)) == (0, 8) and result.best.score > 0.8
    assert "epoch 1:" not in log and "'epoch': '1'" not in log and "attempt 3" not in log
    place = launch.outside / "model"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(place)
    with (PROGRAMS / "glue/val.csv").open() as file:
        rows = list(csv.DictReader(file))
    texts = [next(text for name, text in row.items() if name != "label") for row in rows]
    options = {"padding": True, "truncation": True, "max_length": 12, "return_tensors": "pt"}
    found = model(**transformers.AutoTokenizer.from_pretrained(place)(texts, **options)).logits
    labels = sorted({row["label"] for row in rows})
    right = sum(labels[n] == row["label"] for n, row in zip(found.argmax(1), rows, strict=True))
    assert right / len(rows) == pytest.approx(result.best.score)
    assert json.loads((place / "sweep/scores.json").read_text())["score"] == result.best.score
