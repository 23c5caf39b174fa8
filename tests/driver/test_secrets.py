"""Secrets planted by each route reach the trials, and no file, tracker or terminal."""

import base64
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from support.project import WITHOUT_RAY, Project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
TASK = """
import os, subprocess, sweep
def fit(cfg):
    found = [cfg.hub, cfg.db.url, cfg.db.password, cfg.api_key, cfg.mirror, os.environ["A_TOKEN"]]
    print(cfg, found)
    for letter in cfg.hub:
        os.write(2, letter.encode())
    subprocess.run(["echo", cfg.api_key])
    if cfg.x == 1:
        raise OSError("." * 290 + " ".join(found))
    sweep.report({"val/loss": cfg.x + " ".join(found).count("PLANTED")})
"""
SCRIPT = """
import os, sys
config = open(os.environ["SWEEP_TRIAL_DIR"] + "/config.yaml").read()
print(sys.argv, config)
print("loss", str(sys.argv).count("PLANTED") + 10 * config.count("PLANTED"))
"""
APP = """
import hydra, logging
@hydra.main(".", "app", version_base="1.3")
def main(cfg):
    logging.info("with %s", cfg)
    return cfg.x
main()
"""


def holders(folder, word="PLANTED"):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [str(path.relative_to(folder)) for path in files if word.encode() in path.read_bytes()]


def scores(project):
    return [trial["score"] for trial in project.status()["trials"]]


def test_a_task_has_its_secrets_and_nothing_else_does(tmp_path, monkeypatch):
    for name in "A_TOKEN", "LOGIN":
        monkeypatch.setenv(name, f"PLANTED_{name}_FROM_OUTSIDE")
    project = Project(
        tmp_path,
        task="planted.fit",
        hub="${oc.env:A_TOKEN}",
        db={"url": "pg://me:${oc.env:LOGIN}@db/x", "password": "PLANTED it's: #1"},
        mirror="",
        label="by ${hub}",
        space={"x": [0, 1], "mirror": ["pg://me:PLANTED_swept@b/x"]},
        searcher="grid",
        tracker="tensorboard",
        sweep={"trials": 2},
    )
    (tmp_path / "planted.py").write_text(TASK.replace('"PLANTED"', '"PLAN" + "TED"'))
    shown = project.run_here("+api_key=PLANTED_shell")
    project.dir = Path(shutil.move(project.dir, tmp_path / "moved"))
    shown += project.here("add", "moved", "x=0")
    more = ["sweep.trials=4", "db.password=PLANTED_renewed", "label=choice(a)"]
    shown += project.here("resume", "moved", *more)
    assert set(scores(project)) == {6, None} and scores(project).count(6) > 1
    replayed = project.command("replay", "moved", ray=False)
    assert "Score: 6.0 " in replayed and "pg://me:***@db/x" in replayed
    for command in "export", "status", "report", "logs", "best":
        shown += project.here(
            command, "moved", *{"logs": ["0"], "best": ["--yaml"]}.get(command, [])
        )
    shown += project.here(*project.arguments("--cfg", "job", "--resolve"))
    assert "PLANTED" not in shown and "pg://me:***@db/x" in shown
    assert holders(project.dir) == ["secrets.json"] and not holders(project.dir, "_FROM_OUTSIDE")
    assert (project.dir / "secrets.json").stat().st_mode & 0o777 == 0o600
    assert (project.dir / "journal.jsonl").stat().st_mode == project.log.stat().st_mode

    (project.dir / "secrets.json").unlink()
    assert "api_key=..." in project.here("resume", "moved", status=2)
    assert "api_key=..." in project.here("replay", "moved", status=2)


@pytest.mark.parametrize("route", ["option", "file", "wandb"])
def test_a_command_has_its_secrets_and_nothing_else_does(tmp_path, route):
    project = Project(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT.replace('"PLANTED"', '"PLAN" + "TED"'))
    (tmp_path / "w.yaml").write_text(
        "program: train.py\nmethod: grid\nmetric: {name: loss, goal: minimize}\n"
        "parameters: {x: {values: [1]}, hf_token: {value: PLANTED_w}}\n"
    )
    command = ["+x=choice(1)", "--", sys.executable, "train.py"]
    arguments, score = {
        "option": ([*command, "--api-key", "PLANTED_a", "--password=PLANTED b"], 2),
        "file": (["sweep.args=none", "+token=PLANTED_c", *command], 10),
        "wandb": (["--wandb", "w.yaml"], 1),
    }[route]
    shown = project.here("run", "sweep.dir=out", r"sweep.pattern=^loss (\S+)", *arguments)
    shown += project.here("best", "out", "--command")
    assert scores(project) == [score]
    assert "PLANTED" not in shown and holders(project.dir) == ["secrets.json"]


@pytest.mark.parametrize("tracker", ["mlflow", "wandb"])
def test_no_tracker_gets_a_secret(tmp_path, monkeypatch, tracker):
    pytest.importorskip(tracker)
    quiet = {"WANDB_MODE": "offline", "DO_NOT_TRACK": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (quiet | {"A_TOKEN": "PLANTED_outside", "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    space = {"x": [0, 1], "mirror": ["pg://me:PLANTED_swept@b/x"]}
    db = {"url": "pg://me:PLANTED_url@db/x", "password": "PLANTED_file"}
    config = {"hub": "${oc.env:A_TOKEN}", "db": db, "mirror": "", "searcher": "grid"}
    project = Project(tmp_path, task="planted.fit", space=space, **config)
    (tmp_path / "planted.py").write_text(TASK.replace('"PLANTED"', '"PLAN" + "TED"'))
    project.run_here("+api_key=PLANTED_shell", f"tracker={tracker}", "tracker.wait=500")
    assert holders(project.dir / "trackers", "pg://me:__secret_")
    assert holders(project.dir) == ["secrets.json"]


@pytest.mark.parametrize("ballast", [0, 2**21])
def test_a_pickled_task_with_a_secret_is_private(tmp_path, ballast):
    api_key, data = "PLANTED_closure", bytes(ballast)

    def task(cfg):
        return cfg.x + len(api_key) + 0 * len(data)

    project = Project(tmp_path)
    sweep.run(task, {"x": [0.5, 1.5, 2.5]}, config={"x": 0}, dir=project.dir, trials=1)
    project.here("resume", project.dir, "sweep.trials=2")
    assert len(scores(project)) == 2 and set(scores(project)) < {15.5, 16.5, 17.5}
    coded = [
        file
        for file in filter(Path.is_file, project.dir.rglob("*"))
        for text in re.findall(rb"gA[\w+/]{200,}", file.read_bytes())
        if b"PLANTED" in base64.b64decode(text[: len(text) // 4 * 4])
    ]
    assert {file.stat().st_mode & 0o777 for file in coded} == {0o600}
    coded[0].unlink()
    assert "call sweep.run again" in project.here("resume", project.dir, status=2)


def test_hydras_own_files_are_masked(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "app.yaml").write_text("x: 0\npassword: PLANTED_file\n")
    line = "app.py -m hydra/sweeper=sweep x=choice(1) +hf_token=PLANTED_shell hydra.sweep.dir=out"
    subprocess.run([sys.executable, WITHOUT_RAY, *line.split()], cwd=tmp_path, check=True)
    assert holders(tmp_path / "out") == ["secrets.json"]
    assert {"0/app.log", "0/.hydra/overrides.yaml"} <= set(holders(tmp_path / "out", "***"))
