"""A real Slurm with the nodes `alpha` and `beta`, both on this machine. Needs root."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support.network import own_network, require
from support.tasks import wait_for
from sweep.cluster.embedded import environment
from sweep.processes.tree import ProcessTree

NODES = ("alpha", "beta")


def ask(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def job_field(job: str, name: str) -> str:
    return ask("scontrol", "show", "job", job).partition(f" {name}=")[2].split()[0]


@contextmanager
def two_node_slurm() -> Iterator[None]:
    require("munged", "slurmctld", "slurmd", "sbatch")
    if os.geteuid():
        pytest.skip("needs root")
    with (
        own_network(),
        tempfile.TemporaryDirectory(dir="/tmp") as name,
        environment({"SLURM_CONF": f"{name}/slurm.conf"}),
        closing(ProcessTree()) as tree,
    ):
        root = Path(name)
        (root / "slurm.conf").write_text(_configuration(root))
        (root / "key").touch(0o600)
        (root / "key").write_bytes(os.urandom(128))
        daemons = []

        def start(*command: str) -> None:
            with tree.marking(), open(root / "daemons.log", "a") as log:
                daemons.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=root))

        def running() -> bool:
            assert all(d.poll() is None for d in daemons), (root / "daemons.log").read_text()
            return True

        try:
            files = [f"--{kind}-file={root}/{kind}" for kind in ("key", "pid", "seed")]
            start("munged", "--foreground", "--force", f"--socket={root}/munge", *files)
            wait_for(lambda: running() and (root / "munge").exists())
            start("slurmctld", "-D")
            for node in NODES:
                start("slurmd", "-D", "-N", node)
            wait_for(lambda: running() and ask("sinfo", "-h", "-t", "idle", "-o", "%D") == "2")
            yield
        finally:
            tree.close()
            for daemon in daemons:
                daemon.wait()


def _configuration(root: Path) -> str:
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        # A requeued job waits for its old credential to expire.
        "AuthInfo": f"socket={root}/munge,cred_expire=10",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "ProctrackType": "proctrack/linuxproc",  # which signals every process of a step
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "StateSaveLocation": root,
        "SlurmdSpoolDir": f"{root}/%n",
        "SlurmctldPidFile": f"{root}/controller.pid",
        "SlurmdPidFile": f"{root}/%n.pid",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    for port, node in enumerate(NODES, start=6820):
        (root / node).mkdir()
        lines.append(f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=2")
    return "\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES\n"])
