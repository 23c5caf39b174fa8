"""What the nodes of `launch aws` install, and what they are allowed."""

import json
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
import yaml

from sweep.config.compose.build import job_from_dict
from sweep.launch import aws, install
from sweep.launch.cluster_file import review
from sweep.launch.request import Launch

RAY = f"ray=={metadata.version('ray')}"
GIT = {"url": "https://host/repo", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


def written(**config):
    settings = job_from_dict(config).settings
    return settings, aws.write(Launch(settings, "/code", []), Path("run.sh"))


def shell(functions, command):
    script = f"HOME=/home; {functions}; {command}"
    return subprocess.check_output(["bash", "-c", script], text=True).splitlines()


def pip_arguments(file):
    commands = yaml.safe_load(file.text)["setup_commands"]
    return shell('pip() { shift; printf "%s\\n" "$@"; }', "; ".join(commands))


def installed(monkeypatch, origin, packages=()):
    kind = type(metadata.distribution("ray"))  # the backport's, once something has imported it
    read_text = kind.read_text
    monkeypatch.setattr(
        kind,
        "read_text",
        lambda self, name: json.dumps(origin) if "direct_url" in name else read_text(self, name),
    )
    monkeypatch.setattr(install, "_has", lambda name: name in packages)


def test_sweep_is_never_installed_by_its_name(monkeypatch):
    installed(monkeypatch, {})
    _, file = written(searcher="gp")
    assert pip_arguments(file) == [RAY]
    assert "launch.setup=" in file.warnings[0]


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({"url": "file:///code"}, "/home/project[wandb,wav2vec]"),
        ({"url": "file:///elsewhere"}, "/home/hydra-ray-sweep[wandb,wav2vec]"),
        (GIT, "hydra-ray-sweep[wandb,wav2vec] @ git+https://host/repo@abc"),
    ],
)
def test_the_nodes_get_the_trackers_extra_and_those_installed_here(
    monkeypatch, origin, requirement
):
    installed(monkeypatch, origin, ["filelock", "soundfile", "transformers"])
    assert pip_arguments(written(searcher="gp", tracker="wandb")[1]) == [RAY, requirement]


@pytest.mark.parametrize("here", ["hebo", "gp"])
def test_auto_is_the_same_searcher_there(monkeypatch, here):
    installed(monkeypatch, {"url": "file:///code"}, ["filelock"])
    monkeypatch.setattr(install, "resolve_name", lambda _: here)
    arguments = pip_arguments(written()[1])
    assert arguments[1] == "/home/project"
    assert ("hebo==0.3.6" in arguments) == (here == "hebo")


@pytest.mark.parametrize(
    ("config", "profile"),
    [
        ({"sweep": {"dir": "s3://bucket/a"}}, "ray-autoscaler-v1"),
        ({"launch": {"aws": {"instance_profile": "mine"}}}, "mine"),
    ],
)
def test_the_head_is_allowed_to_pass_the_workers_role(tmp_path, config, profile):
    settings, file = written(**config)
    up, grant, run, _ = aws.steps(settings, "file")
    fake = 'aws() { [[ $2 == get-* ]] && echo "role-of-$4" || printf "%s\\n" "$@"; }'
    *words, policy = shell(fake, grant)
    assert (up, run[:8]) == ("ray up file", "ray exec")  # the role exists only after `ray up`
    assert words[:4] == ["iam", "put-role-policy", "--role-name", "ray-autoscaler-v1"]
    allowed = {"Effect": "Allow", "Action": "iam:PassRole", "Resource": f"role-of-{profile}"}
    assert json.loads(policy)["Statement"] == [allowed]
    (tmp_path / "file").write_text(file.text)
    assert grant in review(tmp_path / "file", settings).notes[0]


def test_workers_without_a_profile_need_no_grant():
    assert not any("iam" in step for step in aws.steps(written()[0], "file"))
