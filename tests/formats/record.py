"""Has a release run the sweeps of `research/`, and keeps what it leaves when its driver is killed.

    unshare --uts python tests/formats/record.py RELEASE/src format-1

This gives format-1-cli, format-1-plugin and format-1-run, and in format-1-unbroken.json the trials
of the same sweeps when nothing stops them. It needs root, to give the host a neutral name.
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
LAUNCH = Path("/tmp/research")
SWEEPER = ["metric=val/loss", "searcher=grid", "pruner=none", "concurrency=1", "keep_best=1"]
COMMANDS = {
    "cli": "-m sweep --config-dir conf +experiment=line sweep.dir={}",
    "plugin": "app.py -m hydra/sweeper=sweep x=2,4 decay=slow,fast hydra.sweep.dir={} "
    + " ".join(f"hydra.sweeper.{setting}" for setting in SWEEPER),
    "run": "script.py {}",
}
TRIALS = """
import json, sys, sweep
curve = lambda trial: [report.metrics["val/loss"] for report in trial.reports]
print(json.dumps([[t.params, t.status, curve(t)] for t in sweep.load(sys.argv[1]).trials]))
"""


def install(source):
    """Link the release into a virtualenv, as `sweep.run` records any other import path."""
    venv.create(LAUNCH / ".venv", symlinks=True)
    [packages] = LAUNCH.glob(".venv/lib/*/site-packages")
    installed = (p for p in Path(sysconfig.get_path("purelib")).iterdir() if p.suffix != ".pth")
    for path in (*installed, *source.iterdir()):
        (packages / path.name).symlink_to(path)
    os.environ.pop("PYTHONPATH", None)
    os.environ["PYTHONWARNINGS"] = "ignore"  # Lightning's describe the machine
    os.environ["PATH"] = f"{LAUNCH}/.venv/bin:{os.environ['PATH']}"


def kill_when_held(command):
    (LAUNCH / "hold").touch()
    with subprocess.Popen(command, cwd=LAUNCH) as driver:
        while not (LAUNCH / "held").exists():
            assert driver.poll() is None
            time.sleep(0.1)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    psutil.wait_procs(family, timeout=10)
    for name in ("hold", "held"):
        (LAUNCH / name).unlink()


def main(source, prefix):
    if os.readlink("/proc/self/ns/uts") == os.readlink(f"/proc/{os.getppid()}/ns/uts"):
        sys.exit("Run this under `unshare --uts`, as it renames the host.")
    socket.sethostname("localhost")
    shutil.copytree(HERE / "research", LAUNCH)
    try:
        install(Path(source).resolve())
        unbroken = {}
        for name, line in COMMANDS.items():
            kill_when_held(["python", *line.format(name).split()])
            shutil.rmtree(LAUNCH / name / ".lock")  # it identifies the machine
            shutil.copytree(LAUNCH / name, HERE / f"{prefix}-{name}")
            whole = f"{name}-unbroken"
            subprocess.run(["python", *line.format(whole).split()], cwd=LAUNCH, check=True)
            trials = subprocess.check_output(["python", "-c", TRIALS, whole], cwd=LAUNCH)
            unbroken[name] = json.loads(trials)
        (HERE / f"{prefix}-unbroken.json").write_text(json.dumps(unbroken) + "\n")
    finally:
        shutil.rmtree(LAUNCH)


if __name__ == "__main__":
    main(*sys.argv[1:])
