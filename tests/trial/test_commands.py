"""Commands in the place of a task, in real trial processes."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from support.project import Project, is_gone
from sweep import run

pytestmark = pytest.mark.slow
HEAD = """
import argparse, json, os, sys
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float)
x = parser.parse_known_args()[0].x
side = os.path.normpath(os.environ["SWEEP_TRIAL_DIR"] + "/../../../side.jsonl")
def note(**facts):
    with open(side, "a") as file:
        print(json.dumps({"event": "seen", "x": x, "pid": os.getpid(), **facts}), file=file)
"""
LOOP = """
for epoch in range(3):
    note(epoch=epoch)
    loss = x + 1 / (epoch + 1)
    {}
"""
GRID = ["+x=0.1,0.9", "searcher=grid", "sweep.first_points=[{x:0.1}]", "sweep.concurrency=1"]
GRID += ["pruner.grace=1"]


def sweep(root, script, *arguments, command=(sys.executable, "train.py"), status=0):
    project = Project(root)
    (root / "train.py").write_text(HEAD + script)
    project.output = project.here("sweep.dir=out", *arguments, "--", *command, status=status)
    return project


def curves(project, metric="val/loss"):
    trials = project.status()["trials"]
    return [[round(r["metrics"][metric], 2) for r in trial["reports"]] for trial in trials]


WAYS = {
    "report": ("import sweep", "sweep.report({'val/loss': loss})", "val/loss"),
    "wandb": (
        "import wandb; wandb.init(mode='offline')",
        "wandb.log({'train': 1}); wandb.log({'val': {'loss': loss}})",
        "val.loss",
    ),
    "mlflow": (
        "import mlflow; mlflow.set_tracking_uri('sqlite:///runs.db')",
        "mlflow.log_metric('loss', loss, step=epoch)",
        "loss",
    ),
    "tensorboard": (
        "from torch.utils.tensorboard import SummaryWriter; writer = SummaryWriter(f'tb{x}')",
        "writer.add_scalars('loss', {'train': 1, 'val': loss}, epoch)",
        "loss.val",
    ),
    "two trackers": (
        "import tensorboardX, wandb; run = wandb.init(mode='disabled')\n"
        "writer = tensorboardX.SummaryWriter(f'tb{x}')",
        "writer.add_scalar('loss', loss, epoch); run.log({'loss': loss})",
        "loss",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_scripts_calls_become_reports_and_it_is_pruned(tmp_path, without_ray, way):
    setup, call, metric = WAYS[way]
    project = sweep(tmp_path, setup + LOOP.format(call), *GRID, f"sweep.metric={metric}")
    assert curves(project, metric) == [[1.1, 0.6, 0.43], [1.9]]
    assert [line["epoch"] for line in project.side("seen", x=0.9)] == [0]
    assert "train.py --x=0.1\n" in project.output


def test_so_do_those_of_a_process_that_a_shell_script_starts(tmp_path, without_ray):
    shell = f'{sys.executable} train.py "$@" && sleep 1 && touch "$SWEEP_TRIAL_DIR/after$1"'
    setup, call, metric = WAYS["wandb"]
    arguments = *GRID, f"sweep.metric={metric}"
    project = sweep(
        tmp_path, setup + LOOP.format(call), *arguments, command=["sh", "-c", shell, "sh"]
    )
    assert curves(project, metric) == [[1.1, 0.6, 0.43], [1.9]]
    assert [path.name for path in project.dir.glob("trials/*/after*")] == ["after--x=0.1"]
    assert "Traceback" not in (project.dir / "trials/0001/output.log").read_text()


def test_a_pattern_reads_any_program_and_ends_it(tmp_path, without_ray):
    shell = """x=${1#*=}; sleep 600 & echo $! > "$SWEEP_TRIAL_DIR/pid"
    for i in 3 2 1; do printf 'bar\\repoch 1 \\033[1mloss: %s\\033[0m\\n' "$i${x#0}" >&2
    [ "$x" = 0.9 ] && sleep 600; done; true"""
    pattern = r"sweep.pattern=epoch (?:\d+) loss: (\S+)"
    project = sweep(tmp_path, "", *GRID, pattern, command=["sh", "-c", shell, "sh"])
    assert curves(project, "score") == [[3.1, 2.1, 1.1], [3.9]]
    for pid in (int((project.dir / f"trials/000{n}/pid").read_text()) for n in (0, 1)):
        assert not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))


def test_a_pattern_is_the_one_source_of_reports(tmp_path, without_ray):
    script = "import sweep" + LOOP.format("sweep.report({'score': -1}); print(f'acc={loss}, ok')")
    project = sweep(tmp_path, script, "+x=0.1,0.9", "pruner=none", r"sweep.pattern=acc=(\S+)")
    assert sorted(curves(project, "score")) == [[1.1, 0.6, 0.43], [1.9, 1.4, 1.23]]


OPTIONS = """
import sweep
parser.add_argument("--batch-size", type=int)
parser.add_argument("--mode")
parser.add_argument("--text")
parser.add_argument("--fixed")
parser.add_argument("--none")
parser.add_argument("--sizes", type=float, nargs="+")
parser.add_argument("--switch", action="store_true")
parser.add_argument("--either", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--typed", type=bool, default=True)
parser.add_argument("--worded", type=lambda text: text == "True", default=True)
note(given=vars(parser.parse_args()))
sweep.report({"val/loss": 1})
"""


@pytest.mark.parametrize("style", ["flags", "spaced"])
def test_argparse_gets_each_kind_of_value(tmp_path, without_ray, style):
    text = "-a b; $(touch ran) 'c' é"
    same = [f"+{name}=${{switch}}" for name in ("either", "typed", "worded")]
    values = ["+batch-size=8", "+mode_=fast", f'+text="{text}"', "+none=null", "+x=-1e-5"]
    values += ["+sizes=[1,-2e-7]", "+switch=true,false", f"sweep.args={style}"]
    command = [sys.executable, "train.py", "--fixed", "${HOME} --help"]
    project = sweep(tmp_path, OPTIONS, *values, *same, command=command)
    fixed = {"batch_size": 8, "mode": "fast", "text": text, "none": None, "x": -1e-5}
    fixed |= {"sizes": [1, -2e-7], "fixed": "${HOME} --help"}
    given = sorted((line["given"] for line in project.side("seen")), key=lambda g: g["switch"])
    flags = ("switch", "either", "typed", "worded")
    assert given == [fixed | dict.fromkeys(flags, value) for value in (False, True)]


@pytest.mark.parametrize(
    ("style", "words"), [("hydra", ["a.b=[1,x]", "a=sgd", "on=true"]), ("none", [])]
)
def test_the_other_styles(tmp_path, without_ray, style, words):
    script = "note(words=sys.argv[1:]); print('1')"
    arguments = [
        "+a.b=choice([1,x])",
        "+a=choice(sgd)",
        "+on=true",
        f"sweep.args={style}",
        "sweep.pattern=(1)",
        "sweep.direction=min",
    ]
    assert sweep(tmp_path, script, *arguments).side("seen")[0]["words"] == words


def test_a_hydra_script_and_one_that_sets_variables_run_as_alone(tmp_path, without_ray):
    script = """
import hydra, sweep
@hydra.main(version_base=None, config_path=".", config_name="own")
def main(cfg):
    note(early="numpy" in sys.modules)
    import numpy
    sweep.report({"val/loss": cfg.lr * cfg.scale})
main()
"""
    arguments = "+lr=1,2", "searcher=grid", "sweep.args=hydra", "sweep.concurrency=1"
    for name, start in {"plain": "", "variable": "os.environ['A'] = 'b'"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "own.yaml").write_text("{lr: 0, scale: 3}")
        project = sweep(tmp_path / name, start + script, *arguments)
        assert curves(project) == [[3], [6]]
    assert [line["early"] for line in project.side("seen")] == [False, False]


def test_sweep_run_takes_a_command(tmp_path, without_ray):
    options = {"command": "echo", "args": "spaced", "pattern": r"--x (\d)", "dir": tmp_path / "out"}
    assert run(space={"x": [2, 1]}, direction="min", **options).best.score == 1


def test_it_resumes_from_the_checkpoint_in_its_environment(tmp_path, without_ray):
    script = """
import pathlib, signal, tempfile, sweep
note(**{name: value for name, value in os.environ.items() if name.startswith("SWEEP_")})
for step in range(int(os.environ["SWEEP_STEP"]), 2):
    if step and "SWEEP_CHECKPOINT" not in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)
    with tempfile.TemporaryDirectory() as folder:
        sweep.report({"val/loss": 2 - step}, folder)
"""
    project = sweep(tmp_path, script, "+x=choice(1)", command=["env", sys.executable, "train.py"])
    first, second = project.side("seen")
    assert (first["SWEEP_TRIAL"], first["SWEEP_TRIAL_DIR"]) == ("0", f"{project.dir}/trials/0000")
    assert Path(second["SWEEP_CHECKPOINT"]).name == "step-1.1"
    assert curves(project) == [[2, 1]]


CHILD = "[sys.executable, 'train.py']"


@pytest.mark.parametrize(
    "wrapper",
    [
        ["sh", "-c", f"{sys.executable} train.py; exit"],
        [sys.executable, "-c", f"import subprocess, sys; sys.exit(subprocess.call({CHILD}))"],
        [sys.executable, "-c", f"import subprocess, sys; subprocess.check_call({CHILD})"],
    ],
    ids=["a shell", "its status", "an exception"],
)
def test_a_wrapped_program_that_is_killed_before_it_reports_is_retried(
    tmp_path, without_ray, wrapper
):
    script = """
import signal, sweep
if not os.path.exists(mark := os.environ["SWEEP_TRIAL_DIR"] + "/killed"):
    open(mark, "w").close()
    os.kill(os.getpid(), signal.SIGKILL)
sweep.report({"val/loss": 1})
"""
    assert curves(sweep(tmp_path, script, "+x=choice(1)", command=wrapper)) == [[1]]


@pytest.mark.parametrize(
    ("script", "arguments", "told"),
    [
        (
            "print('all done')",
            [],
            ["reported nothing", "  all done", "sweep.pattern=", "sweep.report"],
        ),
        ("print('a')", ["sweep.pattern=b(.)"], ["no line matches b(.)", "  a\n"]),
        ("import wandb; wandb.init(mode='disabled').log({'val_loss': 1})", [], ["mean val_loss?"]),
        ("parser.parse_args()", ["+y=1"], ["status 2", "unrecognized arguments: --y=1"]),
    ],
)
def test_a_command_without_a_score_is_explained(tmp_path, without_ray, script, arguments, told):
    output = sweep(tmp_path, script, "+x=interval(0,1)", *arguments, status=1).output
    assert [text for text in told if text not in output] == []
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--"], "No command follows"),
        (["--", "pyton", "train.py"], "pyton, which is no program"),
        (["--", "python", "trian.py"], "trian.py, which is not in"),
        (["task=a.b", "--", "true"], "Both task=a.b and a command"),
        (["sweep.pattern=loss", "--", "true"], "with the score in brackets"),
        (["sweep.pattern=loss(", "--", "true"], "missing )"),
        (["--", "accelerate", "launch", "--gpu_ids=0", "a.py"], "Drop --gpu_ids"),
        (["--", "echo", "${sweep:dir}"], "There are ${sweep:trial}"),
        (["mode=torch_trainer", "--", "torchrun", "a.py"], "starts the ranks itself"),
    ],
)
def test_a_bad_command_is_refused_before_any_trial(tmp_path, without_ray, arguments, told):
    assert told in Project(tmp_path).here("+x=1,2", *arguments, status=2)
    assert not (tmp_path / "sweeps").exists()


RANKS = """
import torch, torch.distributed as dist, sweep
dist.init_process_group("gloo")
for epoch in range(3):
    total = torch.tensor(x)
    dist.all_reduce(total)
    note(epoch=epoch)
    sweep.report({"val/loss": total + 1 / (epoch + 1)})
"""


@pytest.mark.parametrize(
    ("mode", "launcher"),
    [
        (["mode=torch_trainer", "resources.workers=2"], [sys.executable]),
        pytest.param([], ["torchrun", "--nproc-per-node=2"], marks=pytest.mark.cluster),
    ],
)
def test_a_script_forms_its_own_group(tmp_path, without_ray, monkeypatch, mode, launcher):
    project = sweep(tmp_path, RANKS, *GRID, *mode, command=[*launcher, "train.py"])
    assert curves(project) == [[1.2, 0.7, 0.53], [2.8]]
    assert [line["epoch"] for line in project.side("seen", x=0.9)] == [0, 0]


@pytest.mark.cluster
@pytest.mark.long
def test_a_trainer_under_accelerate_launch_has_its_ranks_and_checkpoint(tmp_path, without_ray):
    script = """
from omegaconf import OmegaConf
from support import loops
loops.transformers(OmegaConf.create({"x": x, "acts": {}, "side_log": side}))
"""
    launcher = ["accelerate", "launch", "--cpu", "train.py"]
    objective = "sweep.metric=eval/score", "sweep.direction=min"
    project = sweep(tmp_path, script, "+x=choice(0.1)", *objective, command=launcher)
    best = project.status()["best"]
    state = json.loads(Path(best["checkpoint"], "trainer_state.json").read_text())
    assert (best["step"], state["epoch"]) == (2, 2)


@pytest.mark.cluster
@pytest.mark.long
def test_lightning_with_a_wandb_logger_counts_each_step_once(tmp_path, without_ray):
    script = """
import pytorch_lightning as pl
from support.lightning_trials import regression
logger = pl.loggers.WandbLogger(mode="disabled")
pl.Trainer(max_epochs=3, logger=logger).fit(regression(pl)())
"""
    project = sweep(tmp_path, script, "+x=choice(1)")
    assert list(map(len, curves(project))) == [3]
    assert Path(project.status()["best"]["checkpoint"], "checkpoint.ckpt").exists()
    assert "Score: " in project.command("replay", "out")
