"""`doctor --gpus`, with a played NVML, played GPUs, logical ones and real ones."""

import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from types import SimpleNamespace

import pynvml
import pytest

from support import fake_nvml
from support.fake_gpu import fake_gpus
from support.fake_nvml import GIB, Gpu
from support.lightning_trials import whole_and_resumed
from support.project import TESTS, python_path
from sweep.cli.main import main
from sweep.cluster import nvml, private
from sweep.config.compose.build import job_from_dict
from sweep.execute.gpu_meter import handle_of
from sweep.launch.gpu_doctor import isolation, program, run
from sweep.launch.gpu_doctor.isolation import Status
from sweep.launch.gpu_doctor.machine import examine

CUDA = "CUDA_VISIBLE_DEVICES"


@pytest.fixture(autouse=True)
def own_temp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(*gpus, **variables):
        monkeypatch.setattr(private, "installed_gpus", lambda: (len(gpus), CUDA))
        for name in (CUDA, "SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return fake_nvml.Machine(tmp_path / "nvml", *gpus).install(monkeypatch)

    handle_of.cache_clear()
    yield install
    handle_of.cache_clear()


def doctor(capsys, *arguments):
    """Give the exit status, each row's result, and all that was printed."""
    status, said = main(["doctor", "--gpus", *arguments]), "".join(capsys.readouterr())
    print(said)
    return status, re.findall(rf"^.{{23}}({'|'.join(Status)})", said, re.MULTILINE), said


@pytest.mark.parametrize(
    ("seen", "status", "detail"),
    [
        ([("0", 10), ("1", 11)], Status.PASSED, "by process id"),
        ([("0", 10), ("0", 11)], Status.FAILED, "given GPU 1 is on GPU 0"),
        ([("0", 10), ("1", 11), ("1", 10)], Status.FAILED, "given GPU 0 is on GPU 1"),
        ([("0", 10), ("1", 11), ("0", 7)], Status.FAILED, "7, which trains nothing"),
        ([("0", 10), ("1", 11), ("2", 8)], Status.PASSED, "by process id"),  # someone else's
        ([("0", 900), ("1", 901), ("1", 60)], Status.PASSED, "by the count"),
        ([("0", 900), ("1", 901), ("3", 51)], Status.UNCHECKED, "other people's"),
        ([("0", 900), ("1", 901)], Status.PASSED, "by the count"),
        ([("0", 11), ("1", 901)], Status.PASSED, "by the count"),  # the host's 11 is not ours
        ([("0", 1), ("1", 1)], Status.PASSED, "by the count"),
        ([("0", 900), ("0", 901)], Status.FAILED, "2 for 1 on GPU 0, 0 for 1 on GPU 1"),
        ([("0", 900), ("1", 901), ("2", 901)], Status.FAILED, "1 for 0 on GPU 2"),
        ([("0", 900)], Status.UNCHECKED, "too few"),
        ([], Status.UNCHECKED, "no process"),
    ],
)
def test_ranks_are_found_by_their_ids_or_else_counted(seen, status, detail):
    others = Counter([("3", 50)])
    sighting = isolation.Sighting(others, Counter(seen) + others, Counter([("1", 60)]), {7})
    result = isolation.judge({10: "0", 11: "1"}, sighting)
    assert (result.status, detail in result.detail) == (status, True)


def test_a_peer_that_holds_no_memory_is_not_on_the_gpu(machine):
    machine(Gpu(), Gpu(), Gpu(lost=True), Gpu())
    for gpu, memory in {0: GIB, 1: 0}.items():
        fake_nvml.hold(memory, gpu=gpu)
    assert [device.label for device in nvml.devices()] == ["0", "1", "3"]
    assert isolation.listing(nvml.devices()) == Counter([("0", os.getpid())])


@pytest.mark.parametrize(
    ("variables", "labels", "team"),
    [
        ({}, {"0": "0", "1": "1", "2": "2"}, 3),
        ({CUDA: "2,0"}, {"2": "2", "0": "0"}, 2),
        ({CUDA: "GPU-1"}, {"GPU-1": "1"}, 1),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "1,2"}, {"1": "1", "2": "2"}, 2),
    ],
)
def test_only_the_gpus_that_were_granted_are_tried(machine, variables, labels, team):
    machine(Gpu(), Gpu(), Gpu(), **variables)
    found = examine(job_from_dict({}).settings.cluster)
    assert ({name: gpu.label for name, gpu in found.gpus.items()}, len(found.team)) == (
        labels,
        team,
    )


def test_mig_slices_are_tried_each_alone(machine):
    machine(Gpu(slices=[10 * GIB] * 2))
    found = examine(job_from_dict({}).settings.cluster)
    assert ([gpu.label for gpu in found.gpus.values()], found.team) == (["0:0", "0:1"], ["MIG-0-0"])


def test_gpus_that_others_need_are_left_alone_and_do_not_pass(machine, monkeypatch, capsys):
    machine(Gpu(used=79 * GIB), Gpu())
    fake_nvml.hold(GIB, gpu=1)
    exclusive = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetComputeMode", lambda gpu: exclusive * (gpu == "GPU-1")
    )
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr("platform.platform", str)
    status, results, said = doctor(capsys)
    assert (status, set(results)) == (1, {Status.UNCHECKED})
    assert re.search("GPU 0 .*only 1 GiB is free.*\nGPU 1 .*admits one process", said)


@pytest.mark.parametrize(
    ("count", "variables", "arguments", "message"),
    [
        (0, {}, [], "There is no GPU to try."),
        (1, {CUDA: ""}, [], "CUDA_VISIBLE_DEVICES is ''"),
        (1, {"SLURM_JOB_ID": "7"}, [], "srun --gres=gpu"),
        (1, {}, ["cluster.address=auto"], "cluster.address=null"),
        (1, {}, ["--all-reduce"], "Give only one"),
    ],
)
def test_it_says_why_it_tries_nothing(machine, capsys, count, variables, arguments, message):
    machine(*[Gpu()] * count, **variables)
    status, results, said = doctor(capsys, *arguments)
    assert (status, results, message in said) == (2, [], True)


@pytest.mark.parametrize(
    ("driver", "detail"),
    [
        ("import sys; sys.exit('torch sees none')", "exit status 1: torch sees none"),
        ("import signal; signal.pause()", "0 of 1 processes were training"),
    ],
)
def test_a_sweep_that_is_refused_or_hangs_fails_and_keeps_its_log(
    machine, monkeypatch, capsys, driver, detail
):
    machine(Gpu())
    monkeypatch.setattr(run, "SWEEP", [sys.executable, "-c", driver])
    monkeypatch.setattr(run, "PATIENCE", 0.01 if "pause" in driver else 100)
    status, results, said = doctor(capsys)
    assert (status, results[0], set(results[1:])) == (1, Status.FAILED, {Status.UNCHECKED})
    assert detail in said
    assert "single.log" in os.listdir(said.split()[-1])


@pytest.mark.filterwarnings("ignore")
def test_its_trial_resumes_on_a_played_gpu_to_the_same_scores(tmp_path):
    (tmp_path / "trial").mkdir()
    cfg = SimpleNamespace(overfills=None, waiting=[], share=1)
    train = runpy.run_path(program.__file__)["train"]  # as a user's, whose objects are restored
    with fake_gpus():
        whole, rest = whole_and_resumed(lambda: train(cfg), tmp_path, "cuda:0", metric="loss")
    assert [each.metrics for each in rest.reports] == [each.metrics for each in whole.reports[1:]]
    assert whole.curve("loss") == sorted(whole.curve("loss"), reverse=True)  # so each is stored


@pytest.mark.cluster
@pytest.mark.long
def test_played_gpus_pass_beside_someone_elses_process(machine, monkeypatch, capsys):
    machine(Gpu(), Gpu(), Gpu(), CUDA_VISIBLE_DEVICES="1,2")
    fake_nvml.hold(GIB, gpu=1)
    monkeypatch.setenv("PYTHONPATH", python_path(TESTS / "support/played"))
    status, results, said = doctor(capsys)
    assert (status, set(results), said.count("by process id")) == (0, {Status.PASSED}, 4)


@pytest.mark.cluster
@pytest.mark.long
def test_logical_gpus_rehearse_every_sweep_and_prove_nothing(monkeypatch, capsys):
    if private.installed_gpus()[0]:
        pytest.skip("beside CUDA there are no logical GPUs")
    status, results, said = doctor(capsys, "cluster.gpus=2")
    assert (status, Counter(results)) == (1, {Status.PASSED: 6, Status.UNCHECKED: 7})
    assert said.count("the GPUs are logical") == 7


@pytest.mark.ray
@pytest.mark.gpu
def test_this_machines_gpus_pass(capsys):
    status, results, _ = doctor(capsys)
    assert (status, results[0]) == (0, Status.PASSED)
