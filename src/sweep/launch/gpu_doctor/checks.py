"""The doctor's sweeps. Each yields a result for every row that `ROWS` gives it, in order."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.cluster import nvml
from sweep.config.overrides import spell
from sweep.config.settings import ClusterSettings
from sweep.launch.gpu_doctor import isolation
from sweep.launch.gpu_doctor.isolation import Result, Status
from sweep.launch.gpu_doctor.machine import Machine
from sweep.launch.gpu_doctor.run import Failure, Run, is_gone, wait
from sweep.record.trial import Trial
from sweep.text import count

Results = Iterator[Result]
_NO_GPU = Result(Status.UNCHECKED, "the GPUs are logical")
_LETTING_GO = 10.0  # seconds for which NVML may list a process that has ended
_CLEANING_UP = 60.0


@dataclass
class Doctor:
    machine: Machine
    settings: ClusterSettings
    home: Path
    runs: list[Run] = field(default_factory=list)

    def single(self) -> Results:
        """One trial on each GPU, then one that runs out of memory, then one more."""
        gpus = list(self.machine.gpus)
        overfills = None if self.machine.logical else len(gpus)
        options = _task(len(gpus) + 2 * bool(overfills), range(len(gpus)), overfills)
        run, alone = self._watched("single", gpus, len(gpus), options, may_fail=overfills)
        yield Result(Status.PASSED, f"{count(len(gpus), 'trial')} at once")
        yield alone
        if overfills is None:
            yield _NO_GPU
        elif not (cause := run.trials()[overfills].cause or "no error").startswith("Out of memory"):
            yield Result(Status.FAILED, f"it was taken for: {cause}")
        else:
            yield Result(Status.PASSED, "named as such, and the sweep went on")

    def torch_trainer(self) -> Results:
        team = self.machine.team
        options = [*_task(1, [0]), "mode=torch_trainer", f"resources.workers={len(team)}"]
        _, alone = self._watched("torch_trainer", team, len(team), options)
        yield Result(Status.PASSED, f"a trial of {count(len(team), 'worker')}")
        yield alone
        if self.machine.logical:
            yield _NO_GPU
        elif len(team) == 1:
            yield Result(Status.NEEDLESS, "it takes two whole GPUs")
        else:
            yield Result(Status.PASSED, f"the weights are the same on {len(team)} GPUs")

    def launcher(self) -> Results:
        """Two trials where there is room, since one alone could not collide with another."""
        team = self.machine.team
        each = min(len(team), 2)
        trials = min(len(team) // each, 2)
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={each}"]
        options = [f"sweep.trials={trials}", f"resources.gpus={each}", "--", *command, "program.py"]
        _, alone = self._watched("launcher", team[-each * trials :], each * trials, options)
        yield Result(Status.PASSED, f"{count(trials, 'trial')} of {count(each, 'rank')}")
        yield alone

    def sharing(self) -> Results:
        open_to_two = [name for name, gpu in self.machine.gpus.items() if not _is_exclusive(gpu)]
        if not open_to_two:
            yield from [Result(Status.NEEDLESS, "in exclusive mode a GPU admits one process")] * 3
            return
        options = [*_task(2, [0, 1], share=0.5), "isolation=shared", "resources.gpus=0.5"]
        run, alone = self._watched("sharing", open_to_two[-1:], 2, options, shared=True)
        yield Result(Status.PASSED, "2 trials on one GPU")
        yield alone
        capped = {note["capped"] for note in run.notes("ready")}
        if False in capped:
            yield Result(Status.FAILED, "a trial with half a GPU was given 55% of its memory")
        elif True in capped:
            yield Result(Status.PASSED, "a trial is refused more than its half")
        else:
            full = Result(Status.UNCHECKED, "too little of the GPU's memory is free")
            yield _NO_GPU if self.machine.logical else full

    def resume(self) -> Results:
        """Two equal trials, one after the other. The driver is killed during the second."""
        run, common = self._new_run("resume", list(self.machine.gpus)[-1:])
        with run.driving([*common, *_task(2, [1])]):
            (rank,) = run.until_ready(1)
            if not wait(lambda: any(report.checkpoint for report in run.trials()[1].reports)):
                raise Failure("the trial has stored no checkpoint")
            run.kill()
        if not wait(lambda: is_gone(rank["pid"]), _CLEANING_UP):
            raise Failure(f"process {rank['pid']} outlives the driver by {_CLEANING_UP:g} s")
        yield Result(Status.PASSED, "its trial ended with it")
        with run.driving(["resume", str(run.dir)]):
            whole, resumed = run.finish()
        epochs = [n["epoch"] for n in run.notes("epoch") if n["trial"] and n["pid"] != rank["pid"]]
        if not (epochs and epochs[0]):
            raise Failure("the trial began again, and not from its checkpoint")
        ours, theirs = _curves(resumed), _curves(whole)
        pairs = zip(ours, theirs, strict=False)
        if len(ours) != len(theirs) or not all(math.isclose(*p, rel_tol=1e-4) for p in pairs):
            raise Failure(f"it reports {ours[-2:]}, and an unbroken trial {theirs[-2:]}")
        yield Result(Status.PASSED, f"after epoch {epochs[0]}, to an unbroken trial's scores")

    def _new_run(self, name: str, gpus: list[str]) -> tuple[Run, list[str]]:
        """Prepare a sweep on these GPUs, and give the arguments that all sweeps have."""
        logical = self.machine.logical
        run = Run(self.home, name, {} if logical else {self.machine.variable: ",".join(gpus)})
        self.runs.append(run)
        return run, [
            *(f"sweep.dir={spell(str(run.dir))}", "sweep.metric=loss", "sweep.direction=min"),
            *("searcher=random", "pruner=none", "launch.detect=false", "+x=interval(0,1)"),
            *(f"cluster.gpus={len(gpus)}", f"cluster.cpus={self.settings.cpus}"),
            f"cluster.interface={spell(self.settings.interface)}",
        ]

    def _watched(
        self,
        name: str,
        gpus: list[str],
        ranks: int,
        options: list[str],
        shared: bool = False,
        may_fail: int | None = None,
    ) -> tuple[Run, Result]:
        """Run a sweep to its end, and say whether its first `ranks` were each on their own GPU."""
        (run, common), devices = self._new_run(name, gpus), nvml.devices()
        before = isolation.listing(devices)
        with run.driving([*common, *options]):
            notes = run.until_ready(ranks)
            during, trials = isolation.listing(devices), run.trials()
            ours = {pid for _, pid in during if run.owns(pid)}
            run.finish(may_fail)
        given = {note["pid"]: _given(trials[note["trial"]], note["rank"]) for note in notes}
        if not (shared or len(set(given.values())) == ranks):
            return run, Result(Status.FAILED, f"{ranks} ranks were given {sorted(given.values())}")
        labels = {pid: gpu.label for pid, id in given.items() if (gpu := self.machine.gpus[id])}
        if len(labels) < ranks:
            unknown = Result(Status.UNCHECKED, "NVML does not know these GPUs")
            return run, _NO_GPU if self.machine.logical else unknown
        if not labels.keys() <= ours:  # so they can only be counted, once NVML has let them go
            wait(lambda: not (during - before) & isolation.listing(devices), _LETTING_GO)
        seen = isolation.Sighting(before, during, isolation.listing(devices), ours)
        return run, isolation.judge(labels, seen)


ROWS: dict[Callable[[Doctor], Results], list[str]] = {
    Doctor.single: ["mode=single", "  each on its own GPU", "  out of memory"],
    Doctor.torch_trainer: ["mode=torch_trainer", "  each on its own GPU", "  NCCL between GPUs"],
    Doctor.launcher: ["torchrun", "  each on its own GPU"],
    Doctor.sharing: ["isolation=shared", "  both on their GPU", "  memory cap"],
    Doctor.resume: ["a killed driver", "  resume"],
}


def _task(
    trials: int, waiting: Sequence[int], overfills: int | None = None, share: float = 1
) -> list[str]:
    keys = {"waiting": list(waiting), "overfills": overfills, "share": share}
    return ["task=program.train", f"sweep.trials={trials}"] + [
        f"+{key}={spell(value)}" for key, value in keys.items()
    ]


def _given(trial: Trial, rank: int) -> str:
    """Name a rank's GPU. A launcher's ranks take those of its one worker in their order."""
    return [gpu for worker in trial.attempts[-1].workers for gpu in worker.gpus][rank]


def _is_exclusive(gpu: nvml.Device | None) -> bool:
    return bool(gpu and gpu.is_exclusive())


def _curves(trial: Trial) -> list[Any]:
    return [each.metrics.get(name) for each in trial.reports for name in ("loss", "average")]
