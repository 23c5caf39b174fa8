"""Has a release run sweeps, and keeps what it leaves when its driver is killed.

    unshare --uts python tests/formats/record.py RELEASE/src format-2 [defaults | small]

The sweeps of `research/` give format-2-cli, format-2-plugin and format-2-run, and in
format-2-unbroken.json their trials when nothing stops them. Those of `defaults/` run without Ray,
and give format-2-defaults, as small_task.py gives format-2 itself. It needs root, to give the host
a neutral name.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
# The lock identifies the machine, and the report has megabytes.
UNFIT = shutil.ignore_patterns(".lock", "report.html")
BULK = shutil.ignore_patterns(".lock", "report.html", "config.yaml", "output.log")
SWEEPER = ["metric=val/loss", "searcher=grid", "pruner=none", "concurrency=1", "keep_best=1"]
COMMANDS = {
    "cli": "-m sweep --config-dir conf +experiment=line sweep.dir={}",
    "plugin": "app.py -m hydra/sweeper=sweep x=2,4 decay=slow,fast hydra.sweep.dir={} "
    + " ".join(f"hydra.sweeper.{setting}" for setting in SWEEPER),
    "run": "script.py {}",
}
SMALL = (
    "task=small_task.fit +x=choice(1,2,5,7,9) searcher=grid pruner.grace=1 pruner.factor=2 "
    "sweep.dir=small sweep.trials=5 sweep.concurrency=1 sweep.on_nan=stop "
    "sweep.first_points=[{x:2},{x:5},{x:9},{x:1}]"
)
PLAIN = "searcher=grid pruner=none +x=0,1,2 task=plain."
DEFAULTS = {
    "first-report-prunes": "searcher=grid +x=0,1,2 task=plain.slow_starter",
    "accuracy-is-minimised": f"{PLAIN}named sweep.metric=val_acc",
    "unknown-is-minimised": f"{PLAIN}named sweep.metric=wobble",
    "luckiest-fold": f"{PLAIN}folds",
    "returned": f"{PLAIN}mean_of_folds",
    "lucky-batch": f"{PLAIN}lucky_batch",
    "tie": f"{PLAIN}tie",
    "wandb": "--wandb wandb.yaml",
    "repeats": "searcher=grid +x=0,1,2,3 task=plain.limited +fold=0 sweep.repeats=2 "
    "sweep.repeat_key=fold sweep.constraints=['size<5']",
    "paused": "searcher=grid +x=0,1,2,3,4,5 task=plain.behind pruner.pause=true",
}
TRIALS = """
import json, sys, sweep
curve = lambda trial: [report.metrics["val/loss"] for report in trial.reports]
print(json.dumps([[t.params, t.status, curve(t)] for t in sweep.load(sys.argv[1]).trials]))
"""


def install(launch, source):
    """Link the release into a virtualenv, as `sweep.run` records any other import path."""
    venv.create(launch / ".venv", symlinks=True)
    [packages] = launch.glob(".venv/lib/*/site-packages")
    installed = (p for p in Path(sysconfig.get_path("purelib")).iterdir() if p.suffix != ".pth")
    for path in (*installed, *source.iterdir()):
        (packages / path.name).symlink_to(path)
    os.environ.pop("PYTHONPATH", None)
    os.environ["PYTHONWARNINGS"] = "ignore"  # Lightning's describe the machine
    os.environ["PATH"] = f"{launch}/.venv/bin:{os.environ['PATH']}"


def kill_when_held(launch, command):
    (launch / "hold").touch()
    with subprocess.Popen(command, cwd=launch) as driver:
        while not (launch / "held").exists():
            assert driver.poll() is None
            time.sleep(0.1)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    psutil.wait_procs(family, timeout=10)
    for name in ("hold", "held"):
        (launch / name).unlink()


def arguments(name, folder):
    return [*DEFAULTS[name].split(), "sweep.concurrency=1", f"sweep.dir={folder}"]


def summary(folder):
    """Say what the release that is imported reads in a sweep's folder."""
    import sweep

    result = sweep.load(folder)
    trials = [
        [t.params, t.repeat, t.status, t.score, t.step, len(t.reports)] for t in result.trials
    ]
    best = result.best
    saved = best.checkpoint and Path(best.checkpoint, "step").read_text()
    return {"state": result.state, "trials": trials, "best": [best.number, best.score, saved]}


def research(launch, prefix):
    unbroken = {}
    for name, line in COMMANDS.items():
        kill_when_held(launch, ["python", *line.format(name).split()])
        shutil.copytree(launch / name, HERE / f"{prefix}-{name}", ignore=UNFIT)
        whole = f"{name}-unbroken"
        subprocess.run(["python", *line.format(whole).split()], cwd=launch, check=True)
        trials = subprocess.check_output(["python", "-c", TRIALS, whole], cwd=launch)
        unbroken[name] = json.loads(trials)
    (HERE / f"{prefix}-unbroken.json").write_text(json.dumps(unbroken) + "\n")


def without_ray(launch):
    shutil.copy(HERE.parent / "support/without_ray.py", launch / ".venv")
    return ["python", ".venv/without_ray.py", "-m", "sweep"]


def small(launch, prefix):
    shutil.copy(HERE / "small_task.py", launch)
    kill_when_held(launch, [*without_ray(launch), *SMALL.split()])
    shutil.copytree(launch / "small", HERE / prefix, ignore=UNFIT)


def defaults(launch, prefix):
    start = without_ray(launch)
    for name in DEFAULTS:
        kill_when_held(launch, [*start, *arguments(name, name)])
        kept = shutil.copytree(launch / name, HERE / f"{prefix}-defaults" / name, ignore=BULK)
        subprocess.run([*start, *arguments(name, f"{name}-unbroken")], cwd=launch, check=True)
        expected = {"killed": summary(kept), "unbroken": summary(launch / f"{name}-unbroken")}
        kept.with_suffix(".json").write_text(json.dumps(expected) + "\n")


def main(source, prefix, kind="research"):
    if os.readlink("/proc/self/ns/uts") == os.readlink(f"/proc/{os.getppid()}/ns/uts"):
        sys.exit("Run this under `unshare --uts`, as it renames the host.")
    socket.sethostname("localhost")
    sys.path.insert(0, source)
    files = "research" if kind == "small" else kind
    launch = shutil.copytree(HERE / files, Path("/tmp", files))
    try:
        install(launch, Path(source).resolve())
        {"research": research, "defaults": defaults, "small": small}[kind](launch, prefix)
    finally:
        shutil.rmtree(launch)


if __name__ == "__main__":
    main(*sys.argv[1:])
