import os
import subprocess
import sys

import pytest
import yaml

from support.configs import python
from sweep.cli import commands
from sweep.cli.main import COMMANDS, main

MINE = ["--config-dir", "conf", "+experiment=mine"]


def test_help_fits_a_screen_and_lists_commands_and_experiments(user, capsys):
    assert main(["--config-dir=conf", "--help"]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    assert all(word in text for word in [*COMMANDS, "mine", "quickstart", "wav2vec"])


def test_help_loads_nothing_heavy(tmp_path):
    done = python("-X", "importtime", "-m", "sweep", "--help", cwd=tmp_path)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "sweep.cli.help" in loaded
    assert not loaded & {"ray", "torch", "hydra", "numpy", "omegaconf"}


def test_cfg(user, capsys):
    assert main([*MINE, "--cfg", "job", "model.layers=1,2"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["model"]["head"], shown["sweep"]["dir"]) == ("${model.latent}", None)
    assert (shown["space"]["model.layers"], "hydra" in shown) == ("1,2", False)
    assert main([*MINE, "--cfg", "job", "--resolve", "-p", "model.head"]) == 0
    assert capsys.readouterr().out == "4\n"


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ([], "usage: sweep"),
        (["stauts", "x"], "Did you mean status?"),
        (["resume"], "sweep resume DIR"),
        (["+experiment=quikstart"], "Did you mean quickstart?"),
    ],
)
def test_bad_input_gets_status_2_and_leaves_nothing(user, capsys, argv, words):
    assert main(argv) == 2
    assert words in capsys.readouterr().err
    assert not (user.path / "sweeps").exists()


def test_ctrl_c_in_an_import_is_status_130(monkeypatch, capsys):
    def interrupted(argv):
        raise ImportError("initialization failed") from KeyboardInterrupt()

    monkeypatch.setattr(commands, "run", interrupted)
    assert main(["x=1"]) == 130
    assert capsys.readouterr().err == "Interrupted.\n"


def test_closed_pipe_is_quiet():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(
        [sys.executable, "-m", "sweep", "--help"], stdout=write, stderr=subprocess.PIPE
    )
    os.close(write)
    assert done.stderr == b""
