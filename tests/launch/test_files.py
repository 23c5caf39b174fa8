"""What `launch` writes, and what `doctor FILE` says about users' files."""

import os
import shlex
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from sweep.cli.main import main
from sweep.config.compose.build import job_from_dict
from sweep.config.compose.shell import compose_job
from sweep.errors import UsageError
from sweep.launch import aws, kuberay, slurm
from sweep.launch.cluster_file import review
from sweep.launch.request import Launch
from sweep.placement.packing import required_labels

AWKWARD = ["task=os.getenv", "+x=interval(0,1)", """+note='a "b"  $HOME `id` ; \\' *'"""]
SINFO = """\
cpu* 9 1 64000 (null)
big 2 16 10000 gpu:a100:4
bare 1 2 1 (null)
mixed 1 64 500000 gpu:nvidia_a100_80gb:8(S:0-1,3),shard:64
mixed 3 32 200000 gpu:a10:2(S:0),gpu:v100:1
mixed 40 8 64000 (null)
plain 4 12 500000 gpu:8"""
TWO_WORKERS = {"mode": "torch_trainer", "resources": {"workers": 2, "gpus": 1}}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    monkeypatch.chdir(tmp_path / "a b")
    programs(
        tmp_path,
        monkeypatch,
        sinfo=f"echo '{SINFO}'",
    )


def programs(folder, monkeypatch, **scripts):
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def request(**config):
    job = job_from_dict(config)
    return Launch(job.settings, job.launch_dir, [])


def words(*command):
    return subprocess.check_output(command, text=True).splitlines()


def test_overrides_reach_each_kind_of_job_as_typed(tmp_path, monkeypatch):
    echo = 'printf "%s\\n" "$@"'
    programs(tmp_path, monkeypatch, srun=echo, python=echo)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "project").mkdir()
    for target in ("slurm", "aws", "kuberay"):
        assert main(["launch", target, *AWKWARD]) == 0
    entrypoint = yaml.safe_load(Path("sweep-rayjob.yaml").read_text())["spec"]["entrypoint"]
    for command in (["sweep.sbatch"], ["sweep-aws.run.sh"], ["-c", entrypoint]):
        got = words("bash", *command)
        got = got[got.index("sweep") + 1 :]
        assert got[:3] == AWKWARD
    # The default folder is fixed, so that a restart continues the sweep.
    assert compose_job(got).dir == shlex.split(got[3])[0].removeprefix("sweep.dir=")
    assert main(["launch", "slurm", *AWKWARD]) == 0
    assert Path("sweep-2.sbatch").exists()


@pytest.mark.parametrize(
    ("status", "state", "restarts", "requeued"),
    [(75, "RUNNING", 0, True), (75, "COMPLETING", 0, False), (75, "RUNNING", 20, False)]
    + [(status, "RUNNING", 0, False) for status in (0, 1, 2)],
)
def test_only_a_stopped_sweep_is_requeued(tmp_path, monkeypatch, status, state, restarts, requeued):
    programs(
        tmp_path, monkeypatch, srun=f"exit {status}", squeue=f"echo {state}", scontrol="echo $@"
    )
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts)}
    script = slurm.write(request()).text
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout == "requeue 7\n") == (status, requeued)
    assert "ray stop" not in script


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "--nodes=2 --cpus-per-task=1 --time=4:00:00"),
        (
            {"launch": {"slurm": {"partition": "big", "time": "1-02"}}},
            "--nodes=1 --gres=gpu:2 --time=26:00:00",
        ),
        (
            {**TWO_WORKERS, "sweep": {"concurrency": 6}, "launch": {"slurm": {"nodes": 3}}},
            "--nodes=3 --gres=gpu:4 --cpus-per-task=16",
        ),
        ({**TWO_WORKERS, "isolation": "spread"}, "--nodes=4 --gres=gpu:1 --exclusive"),
        (
            {"isolation": "shared", "resources": {"gpus": 0.3}, "sweep": {"concurrency": 7}},
            "--nodes=3 --gres=gpu:1 --cpus-per-task=3",
        ),
        ({"resources": {"memory": "2GiB"}, "sweep": {"trials": 1}}, "--nodes=1 --mem=6144M"),
    ],
)
def test_the_slurm_job_is_sized_from_the_sweep(config, expected):
    lines = slurm.write(request(**config)).text.splitlines()
    assert {f"#SBATCH {option}" for option in expected.split()} <= set(lines)


@pytest.mark.parametrize(
    ("partition", "resources", "concurrency", "expected", "warning"),
    [
        ("big", {}, 8, "--nodes=2 --gres=gpu:4 --cpus-per-task=16", ""),
        ("big", {}, 5, "--nodes=2 --gres=gpu:3", ""),
        ("big", {}, 12, "--nodes=3 --gres=gpu:4", "needs 3 nodes, but sinfo shows 2"),
        ("big", {"memory": "2GiB"}, 4, "--nodes=2 --gres=gpu:2", ""),
        ("mixed", {}, 9, "--nodes=3 --gres=gpu:3", ""),
        ("mixed", {"accelerator": "A100"}, 8, "--nodes=1 --gres=gpu:nvidia_a100_80gb:8", ""),
        ("mixed", {"accelerator": "A10"}, 4, "--nodes=2 --gres=gpu:a10:2", ""),
        ("mixed", {"gpus": 0}, 16, "--nodes=2 --cpus-per-task=8", ""),
        ("plain", {"accelerator": "T4"}, 6, "--nodes=2 --gres=gpu:3", "no GPU type like"),
    ],
)
def test_the_slurm_job_fills_the_partitions_nodes(
    partition, resources, concurrency, expected, warning
):
    config = {"resources": resources, "sweep": {"concurrency": concurrency}}
    written = slurm.write(request(**config, launch={"slurm": {"partition": partition}}))
    assert {f"#SBATCH {option}" for option in expected.split()} <= set(written.text.splitlines())
    assert [warning in each for each in written.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        ({}, {}, ["--mem=8192M"]),
        ({}, {"partition": "big"}, ["--mem=9000M"]),
        ({}, {"partition": "bare"}, []),
        ({}, {"partition": "unseen"}, ["--mem=8192M"]),
        ({"isolation": "node"}, {}, ["--mem=0"]),
        (
            {"resources": {"memory": "2GiB"}},
            {"options": ["--mem-per-cpu=1G"]},
            ["--mem-per-cpu=1G"],
        ),
        ({}, {"options": ["--mem-bind=local"]}, ["--mem=8192M", "--mem-bind=local"]),
    ],
)
def test_the_slurm_job_asks_for_memory_that_it_can_get(config, options, expected):
    text = slurm.write(request(**config, launch={"slurm": options})).text
    assert [word for word in text.split() if word.startswith("--mem")] == expected


@pytest.mark.parametrize(
    ("config", "machine", "workers"),
    [
        ({"resources": {"cpus": 16}, "isolation": "node"}, "g4dn.4xlarge", 2),
        ({**TWO_WORKERS, "sweep": {"concurrency": 5}}, "g4dn.12xlarge", 3),
        ({**TWO_WORKERS, "isolation": "spread"}, "g4dn.xlarge", 4),
        ({"resources": {"gpus": 0}, "sweep": {"concurrency": 9}}, "m5.xlarge", 3),
        ({"resources": {"accelerator": "A10G", "memory": "30GiB"}}, "g5.4xlarge", 2),
    ],
)
def test_cloud_files_hold_the_sweep_and_pass_rays_own_check(config, machine, workers):
    from ray.autoscaler._private.util import prepare_config, validate_config

    launch = request(**config, launch={"aws": {"spot": True, "ami": "ami-1"}})
    Path("run.sh").touch()
    Path("aws.yaml").write_text(aws.write(launch, Path("run.sh")).text)
    Path("job.yaml").write_text(kuberay.write(launch).text)
    cluster = yaml.safe_load(Path("aws.yaml").read_text())
    assert cluster["available_node_types"]["worker"]["node_config"]["InstanceType"] == machine
    assert cluster["max_workers"] == workers
    validate_config(prepare_config(cluster))
    for name in ("aws.yaml", "job.yaml"):
        found = review(Path(name), launch.settings)
        assert not found.faults
        assert found.notes[0].startswith("There is room")


def test_rays_autoscaler_starts_a_worker_for_the_accelerator_and_labels():
    from ray.autoscaler._private.kuberay.autoscaling_config import _get_labels_from_group_spec
    from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil
    from ray.core.generated.common_pb2 import LabelSelectorOperator

    launch = request(resources={"accelerator": "T4", "labels": {"team": "a"}})
    wanted = required_labels(launch.settings.resources).items()
    selector = [(key, LabelSelectorOperator.LABEL_OPERATOR_IN, [value]) for key, value in wanted]
    demand = ResourceRequestUtil.make({"GPU": 1}, label_selectors=[selector])

    def started(labels):
        resources = {"GPU": 1, "accelerator_type:T4": 1}
        types = {"worker": NodeTypeConfig("worker", 0, 2, resources=resources, labels=labels)}
        requests = ResourceRequestUtil.group_by_count([demand])
        question = SchedulingRequest(True, types, resource_requests=requests)
        return len(ResourceDemandScheduler().schedule(question).to_launch)

    cluster = yaml.safe_load(aws.write(launch, Path("run.sh")).text)
    job = yaml.safe_load(kuberay.write(launch).text)
    [group] = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    assert started({"team": "a"}) == 0
    assert started(cluster["available_node_types"]["worker"]["labels"]) == 1
    assert started(_get_labels_from_group_spec(group)) == 1
    assert "labels" not in group["rayStartParams"]


def test_the_drivers_log_outlives_the_rayjob(capsys):
    assert main(["launch", "kuberay", "task=os.getenv", "launch.kuberay.namespace=n"]) == 0
    spec, said = yaml.safe_load(Path("sweep-rayjob.yaml").read_text())["spec"], capsys.readouterr()
    assert spec["ttlSecondsAfterFinished"] == 24 * 3600
    assert f"sweep-head-svc -n n -c ray-head -- ray job logs --follow {spec['jobId']}" in said.out
    assert "KubeRay 1.5.1" in said.out


def test_the_rayjob_passes_kuberays_schema():
    if not (path := os.environ.get("KUBERAY_RAYJOB_CRD")):
        pytest.skip("set KUBERAY_RAYJOB_CRD to the absolute path of KubeRay's ray.io_rayjobs.yaml")
    versions = yaml.load(Path(path).read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = next(v for v in versions if v["name"] == "v1")["schema"]["openAPIV3Schema"]

    def close(part):  # as kubectl's strict validation does
        if "properties" in part:
            part["additionalProperties"] = False
        for child in [*part.get("properties", {}).values(), *filter(None, [part.get("items")])]:
            close(child)

    close(schema)
    options = {"namespace": "n", "workdir": "/app", "volume_claim": "c", "service_account": "s"}
    launch = request(resources={"labels": {"a": "b"}}, launch={"kuberay": options})
    job = yaml.safe_load(kuberay.write(launch).text)
    jsonschema.Draft4Validator(schema).validate(job)
    job["spec"]["rayClusterSpec"]["workerGroupSpec"] = []
    assert not jsonschema.Draft4Validator(schema).is_valid(job)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("slrum", "Did you mean slurm?"),
        ("slurm launch.slurm.time=30", "A bare number is seconds"),
        ("slurm launch.slurm.nodes=0 launch.name=A_b", "launch.slurm.nodes is 0"),
        ("slurm launch.slurm.nodes=1 isolation=node sweep.concurrency=2", "take 2 nodes"),
        ("slurm cluster.address=auto", "cluster.address=null"),
        ("slurm --output missing/job", "Cannot write missing/job"),
        ("aws resources.gpus=2 launch.aws.instance_type=g5.xlarge", "has 4 CPUs and 1 GPU"),
        ("kuberay --submit", "Leave it out"),
    ],
)
def test_bad_requests_name_the_fix(capsys, arguments, message):
    assert main(["launch", *arguments.split(), "task=os.getenv"]) == 2
    assert message in capsys.readouterr().err
    assert not os.listdir()


CLUSTER = """\
cluster_name: mine
max_workers: {most}
provider: {{type: aws, region: eu-west-1}}
head_node_type: head
available_node_types:
  head: {{node_config: {{InstanceType: m5.large}}}}
  gpu: {{node_config: {{InstanceType: g5.2xlarge}}, resources: {{}}}}
file_mounts:
  {remote}: {local}
"""


def faults(config=None, most=2, remote="~/code", local=".", extra="", encoding="utf-8"):
    text = CLUSTER.format(most=most, remote=remote, local=local) + extra
    Path("cluster.yaml").write_text(text, encoding=encoding)
    return "\n".join(review(Path("cluster.yaml"), job_from_dict(config or {}).settings).faults)


@pytest.mark.parametrize(
    "remote", ["~", "~/", "'~/.'", "/home/ubuntu/", "/root", "$HOME", "/home", "/", "~/.ssh", "."]
)
def test_a_mount_over_the_home_folder_is_found(remote):
    assert "overwrites the node's SSH keys" in faults(remote=remote)


def test_the_other_traps_are_found():
    assert faults() == faults(remote="/home/ubuntu/code", encoding="utf-16") == ""
    assert "copies gone to ~/code, but there is no such path" in faults(local="gone")
    assert "Did you mean setup_commands?" in faults(extra="setup_command: []")
    assert "room for 2 trials at once" in faults({"sweep": {"concurrency": 3}})
    assert "too few nodes for even one trial" in faults({"resources": {"gpus": 1}}, most=0)
    assert "too few nodes" in faults({**TWO_WORKERS, "isolation": "spread"}, most=1)
    assert "too small for a trial" in faults(TWO_WORKERS)


def test_labels_that_the_autoscaler_or_kuberay_would_miss_are_found():
    assert "starts no node of gpu for" in faults({"resources": {"accelerator": "A10G"}})
    assert "starts no node" not in faults({"resources": {"accelerator": "T4"}})
    launch = request(resources={"accelerator": "T4"})
    job = yaml.safe_load(kuberay.write(launch).text)
    [group] = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    del group["labels"]
    group["rayStartParams"]["labels"] = "a=b"
    Path("job.yaml").write_text(yaml.safe_dump(job))
    rejected, unlabelled = review(Path("job.yaml"), launch.settings).faults
    assert "labels: {'a': 'b'}" in rejected
    assert "labels: {ray.io/accelerator-type: T4}" in unlabelled


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("provider:\n\ttype: aws", "(?s)line 2.*no tabs"),
        ("```yaml\nprovider: {}\n```", "Remove the ``` lines"),
        ("", "neither a Ray cluster file"),
        ("kind: RayJob\nspec: {}", "'rayClusterSpec' is missing"),
    ],
)
def test_an_unreadable_file_is_explained(text, message):
    Path("cluster.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        review(Path("cluster.yaml"), job_from_dict({}).settings)
