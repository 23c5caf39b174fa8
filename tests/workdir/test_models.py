"""The winner's model can be had, and the losers' do not fill the disk."""

import json

import pytest

import sweep

pytestmark = pytest.mark.slow
SAVES = """#!/bin/bash
    x=${1#*=}; head -c 2000000 /dev/zero | tr '\\0' $x > best.dat; cp best.dat last.dat
    cp best.dat train.log; cp best.dat $SWEEP_TRIAL_DIR/also.pt; echo $x > notes.json
    echo loss $x; test $x != 4 && echo loss $x
"""


@pytest.mark.parametrize(("keep", "kept"), [("1", {1, 4}), ("all", {1, 2, 3, 4})])
def test_large_files_stay_with_the_best_and_with_those_that_may_be_retried(launch, keep, kept):
    launch.script(SAVES, "+x=1,2,3,4", f"sweep.keep_best={keep}", "sweep.first_points=[{x:2}]")
    for trial in sweep.load(launch.dir).trials:
        large = {"best.dat", "last.dat"} if trial.params["x"] in kept else set()
        assert set(launch.files(trial.number)) == {"train.log", "notes.json", *large}
        assert (launch.dir / f"trials/{trial.number:04d}/also.pt").exists() == bool(large)
    home = launch.dir / f"trials/{sweep.load(launch.dir).best.number:04d}"
    assert (home / "files/best.dat").stat().st_nlink == (3 if keep == "1" else 1)
    if keep == "1":
        assert "no checkpoint" in launch.here(
            "best", launch.dir, "--checkpoint", "--trial=0", status=1
        )


TRAINER = """
    import torch, transformers as T

    ROWS = [{"input_ids": torch.tensor([1 + n % 2, 3]), "labels": n % 2} for n in range(16)]

    def fit(cfg):
        model = T.AutoModelForSequenceClassification.from_pretrained(cfg.base)
        options = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
        arguments = T.TrainingArguments("res", learning_rate=cfg.lr, report_to=[], **options)
        T.Trainer(model, arguments, train_dataset=ROWS, eval_dataset=ROWS).train()
"""


def test_a_trainers_model_is_stored_once_and_its_copy_loads_with_a_tokenizer(launch):
    import torch
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=7, intermediate_size=8, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(launch.root / "base")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)})
    tokenizer.save_pretrained(launch.root / "base")
    settings = "+lr=0.01,0.00001", "+base=base", "sweep.metric=eval_loss", "sweep.keep_best=1"
    launch.task(TRAINER, *settings)
    assert launch.contents() == launch.before
    assert len({file.stat().st_ino for file in launch.dir.rglob("model.safetensors")}) == 1
    launch.here("best", launch.dir, "--to", launch.outside)
    assert "is not empty" in launch.here("best", launch.dir, "--to", launch.outside, status=2)
    assert transformers.AutoTokenizer.from_pretrained(launch.outside)("bad").input_ids == [2, 6, 3]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(launch.outside)
    loss = model(torch.tensor([[1, 3], [2, 3]]), labels=torch.tensor([0, 1])).loss.item()
    scores = json.loads((launch.outside / "sweep/scores.json").read_text())
    assert (scores["params"], scores["score"]) == ({"lr": 0.01}, pytest.approx(loss, abs=1e-5))
    assert "lr: 0.01" in (launch.outside / "sweep/config.yaml").read_text()
