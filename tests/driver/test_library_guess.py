import pytest

from sweep.config.compose.build import job_from_dict
from sweep.driver.library_guess import guess_libraries

TORCH = ("torch", "torch._dynamo")


@pytest.mark.parametrize(
    ("source", "config", "heavy", "libraries"),
    [
        ("import os, ray", {}, False, ()),
        ("import net", {}, True, (*TORCH, "lightning.pytorch")),
        ("try:\n from torch import nn\nexcept ImportError: ...", {}, True, TORCH),
        ("def fit(cfg):\n import torch", {}, False, ()),
        ("", {"model": {"_target_": "net.Net"}}, False, (*TORCH, "lightning.pytorch")),
        ("", {"model": {"_target_": "torch.nn.Linear"}}, False, TORCH),
        ("import os\nos.environ['HF_HOME']='x'\nimport transformers", {}, True, ()),
        ("import os, numpy\nHOME = os.environ['HOME']", {}, True, ("numpy",)),
        ("import torch, (", {}, False, ()),
    ],
)
def test_it_reads_what_an_import_would_load(tmp_path, source, config, heavy, libraries):
    (tmp_path / "guessed.py").write_text(source)
    (tmp_path / "net.py").write_text("import lightning as L")
    job = job_from_dict({"task": "guessed.fit", "space": {"x": [1, 2]}, "x": 1, **config}, tmp_path)
    assert guess_libraries(job) == (heavy, libraries)


def test_it_reads_our_own_experiments(tmp_path):
    model = {"_target_": "sweep.experiments.quickstart.Classifier", "lr": 1}
    config = {"task": "sweep.experiments.fit.fit", "model": model, "space": {"model.lr": [1, 2]}}
    assert guess_libraries(job_from_dict(config, tmp_path)) == (
        False,
        (*TORCH, "pytorch_lightning"),
    )
