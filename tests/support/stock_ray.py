"""A head started with Ray's own command line, as users start one. For use in `own_network`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweep.cluster.embedded import EmbeddedRay

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
ADDRESS = "127.0.0.1:6379"


@contextmanager
def stock_head(
    *flags: str, env: dict[str, str] | None = None, cwd: Path | None = None
) -> Iterator[None]:
    """It starts in an empty folder. Its token is in `os.environ` meanwhile."""
    with EmbeddedRay() as embedded, embedded.starting():
        home = embedded.temp_dir / "home"
        home.mkdir()
        # With this file, the dashboard does not look for a cloud.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        started = subprocess.run(
            [*RAY, "start", "--head", "--object-store-memory=100000000", *flags],
            cwd=cwd or home,
            env=os.environ | {"HOME": str(home)} | (env or {}),
            stdout=(log := (home / "start.log").open("w")),
            stderr=log,
        )
        log.close()
        assert started.returncode == 0, (home / "start.log").read_text()
        yield


@contextmanager
def autoscaling_head(folder: Path, cpus: int, max_workers: int, hidden: bool) -> Iterator[None]:
    """A head with no CPUs, under Ray's autoscaler and its provider of local nodes.

    This is what `ray.cluster_utils.AutoscalingCluster` sets up. That class runs `ray stop`, which
    ends every Ray on the machine, and reads a file that Ray's wheel does not hold.
    `hidden`: only the autoscaler can read its file, as under KubeRay.
    """
    head = "f" * 51 + "00000"
    worker = {"CPU": cpus, "object_store_memory": 100_000_000}
    config = {
        "cluster_name": "tests",
        "max_workers": max_workers,
        "idle_timeout_minutes": 10,
        "provider": {
            "type": "external",  # by its own name, it would need that file too
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": head,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "max_workers": max_workers},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for stage in ("initialization", "setup", "head_setup", "worker_setup"):
        config[f"{stage}_commands"] = []
    config["head_start_ray_commands"] = config["worker_start_ray_commands"] = []
    (folder / "autoscaler.json").write_text(json.dumps(config))
    env = {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": head,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head,
    }
    flags = ["--num-cpus=0", "--include-dashboard=false"]
    flags.append(f"--autoscaling-config={'/proc/self/cwd' if hidden else folder}/autoscaler.json")
    with stock_head(*flags, env=env, cwd=folder):
        yield
