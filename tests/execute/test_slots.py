"""Bad GPUs, mixed sizes and growing shares on a real Ray, judged from what the trials record."""

from itertools import combinations

import pytest
import ray

from support.cluster import local_cluster
from support.project import Project
from support.tasks import wait_for

pytestmark = pytest.mark.ray
ECC = "CUDA error: uncorrectable ECC error encountered"


@pytest.fixture(scope="module")
def cluster():
    with local_cluster({"cpus": 4, "gpus": 4}) as cluster, cluster.connected():
        yield cluster


@pytest.fixture
def run(cluster, tmp_path):
    def run(*overrides, **config):
        project = Project(tmp_path, task="support.slot_tasks.fit", **config)
        output = project.run(f"cluster.address={cluster.address}", *overrides)
        assert set(project.statuses()) == {"completed"}
        wait_for(lambda: ray.available_resources().get("GPU") == 4)
        return project, output

    return run


def overlapping(project):
    """The pairs of processes, of different trials, that ran at the same time."""
    ends = {line["pid"]: line["time"] for line in project.side("end")}
    return [
        (a, b)
        for a, b in combinations(project.side("start"), 2)
        if a["trial"] != b["trial"] and a["time"] < ends[b["pid"]] and b["time"] < ends[a["pid"]]
    ]


@pytest.mark.parametrize(
    ("error", "gpus", "bad"),
    [
        (ECC, 1, 0),
        pytest.param("no such luck", 2, 1, marks=[pytest.mark.cluster, pytest.mark.long]),
    ],
)
def test_a_bad_gpu_is_named_and_held_and_costs_no_trial(run, error, gpus, bad):
    sweep = {"trials": 4, "concurrency": 1}
    project, output = run(f"resources.gpus={gpus}", bad=bad, error=error, sweep=sweep)
    assert f"GPU {bad} of node-0 was set aside" in output
    assert len(project.statuses()) == 4
    struck = [line for line in project.side("start") if str(bad) in line["gpus"]]
    assert 1 <= len(struck) <= (1 if error == ECC else 4)


@pytest.mark.parametrize(
    ("mode", "key"),
    [
        ("single", "gpus"),
        pytest.param("torch_trainer", "workers", marks=[pytest.mark.cluster, pytest.mark.long]),
    ],
)
def test_each_point_gets_its_own_number_of_gpus(run, mode, key):
    sizes = [1, 1, 4, 2, 1]
    project, output = run(
        f"mode={mode}",
        n=1,
        together=2,
        space={"x": "interval(0, 1)", "n": [1, 2, 4]},
        resources={key: "${n}"},
        sweep={"trials": 5, "first_points": [{"n": n} for n in sizes]},
    )
    assert "each sized by its point" in output
    given = {line["trial"]: len(line["gpus"]) for line in project.side("start")}
    assert given == dict(enumerate(sizes))
    assert overlapping(project)
    assert not any(set(a["gpus"]) & set(b["gpus"]) for a, b in overlapping(project))


@pytest.mark.long
def test_a_trial_that_outgrows_its_share_gets_a_whole_gpu_and_slots_stay_warm(run):
    sweep = {"trials": 6, "concurrency": 2}
    project, output = run("isolation=shared", "resources.gpus=0.25", outgrows=2, sweep=sweep)
    assert "in 0.5 of a GPU, and goes on with a whole one" in output
    whole = project.side("start", trial=0)[-1]
    assert not any(a["gpus"] == b["gpus"] for a, b in overlapping(project) if whole in (a, b))
    assert len({line["server"] for line in project.side("start") if line["trial"]}) < 5
