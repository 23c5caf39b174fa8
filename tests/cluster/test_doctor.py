"""`doctor` and the quick checks, on a real Ray whose second node is set up differently."""

import os
import re
import shutil

import pytest
import ray

from support.cluster import local_cluster
from support.project import TESTS, Project, python_path
from sweep.cluster import checks, private
from sweep.cluster.connection import connect, on_node
from sweep.cluster.embedded import environment
from sweep.config.compose.build import job_from_dict
from sweep.errors import UsageError
from sweep.placement.model import Node
from sweep.workdir.scan import freeze

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Only `rich` has the module `only_here`."""
    library = tmp_path_factory.mktemp("library")
    (library / "only_here.py").write_text("def fit(cfg): ...")
    with local_cluster({"name": "poor"}) as cluster:
        with environment({"PYTHONPATH": python_path(library)}):
            cluster.add_node(name="rich")
        cluster.library = library
        yield cluster


def test_a_healthy_cluster_and_its_all_reduce(cluster, tmp_path):
    project = Project(tmp_path, mode="torch_trainer", isolation="spread", resources={"workers": 2})
    address = f"cluster.address={cluster.address}"
    output = project.command("doctor", "--all-reduce", *project.arguments(address))
    assert re.search(r"rich +3\.\d+ +2\.\S+ +2\.\S+ +0 +imports +shared", output)
    assert re.search(r"2 workers on (poor and rich|rich and poor) \(gloo\): [\d.]+ ms", output)
    assert not project.dir.exists()
    assert not list(tmp_path.glob(".probe*"))


def test_each_fault_names_its_node(cluster, tmp_path, monkeypatch):
    old_torch = cluster.library / "torch-1.0.dist-info"
    old_torch.mkdir()
    (old_torch / "METADATA").write_text("Name: torch\nVersion: 1.0\n")
    monkeypatch.chdir(tmp_path)
    job = job_from_dict(
        {
            "task": "only_here.fit",
            "cluster": {"address": cluster.address, "interface": "nope0"},
            # A path that exists everywhere, and is another folder for each process.
            "sweep": {"dir": "/proc/self/cwd/out"},
        }
    )
    monkeypatch.setattr(checks, "LOW_DISK", 2**62)
    with connect(job.settings, tmp_path / "logs") as joined:
        assert not joined.guesses_nodes
        findings = checks.examine(job, joined.nodes(), freeze(job), thorough=True)
    shutil.rmtree(old_torch)
    with pytest.raises(UsageError) as caught:
        checks.raise_faults(findings)
    message, both = str(caught.value), "On (poor, rich|rich, poor): "
    assert "On rich: torch is 1.0, but the driver has 2." in message
    assert "On poor: the task does not import." in message
    assert re.search(both + "sweep.dir is not storage that it shares", message)
    assert re.search(both + r"cluster.interface=nope0, but its interfaces are .*\blo\b", message)
    assert all("is free in" in finding.warnings[0] for finding in findings)


def test_a_node_without_the_launch_folder_gets_the_code(cluster, tmp_path, monkeypatch):
    app = tmp_path / "app"
    app.mkdir()
    (app / "uninstalled.py").write_text("def fit(cfg): ...")
    monkeypatch.setenv("LAB_NAME", "west")
    config = {"task": "uninstalled.fit", "lab": "${oc.env:LAB_NAME}"}
    config |= {"cluster": {"address": cluster.address}, "sweep": {"dir": str(tmp_path / "out")}}
    job = job_from_dict(config, app)
    with connect(job.settings, tmp_path / "logs", job.environment_names) as joined:
        code = freeze(job)
        shutil.rmtree(app)
        assert on_node(cluster.node_ids[1], os.getenv, "LAB_NAME") == "west"
        findings = checks.examine(job, joined.nodes(), code, thorough=False)
    assert {(f.probe.shipped, f.probe.task_tried, *f.faults) for f in findings} == {(True, True)}


def test_a_node_that_has_died_since_it_was_listed_stops_nothing(cluster, tmp_path, monkeypatch):
    config = {"task": "support.tasks.curve", "cluster": {"address": cluster.address}}
    job, notices = job_from_dict(config | {"sweep": {"dir": str(tmp_path / "out")}}, TESTS), []
    with connect(job.settings, tmp_path / "logs") as joined:
        dead = Node("ab" * 28, "dead", 1, 0)
        checks.preflight(job, joined, [*joined.nodes(), dead], freeze(job), notices.append)
        live = ray.nodes()[0] | {"Resources": {"GPU": 1}}
        monkeypatch.setattr(ray, "nodes", lambda: [live | {"NodeID": dead.id}, live])
        assert joined.logical_gpus != bool(private.installed_gpus()[0])
    assert "On dead: the node has left the cluster, and is not used." in notices


def test_a_connection_of_the_users_is_used_only_on_request_and_left_open(cluster, tmp_path):
    with cluster.connected():
        with (
            pytest.raises(UsageError, match=r"cluster\.address=auto"),
            connect(job_from_dict({}).settings, tmp_path),
        ):
            pass
        with connect(job_from_dict({"cluster": {"address": "auto"}}).settings, tmp_path) as joined:
            pass
        assert len(joined.nodes()) == 2


def test_a_wrong_token_is_explained(cluster, tmp_path):
    address = f"cluster.address={cluster.address}"
    output = Project(tmp_path).command("doctor", address, env={"RAY_AUTH_TOKEN": "old"}, status=2)
    assert "needs its token" in output
    assert "Traceback" not in output
