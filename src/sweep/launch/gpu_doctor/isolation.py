"""Judges, from the processes that NVML listed, whether each rank was on its own GPU alone."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from sweep.cluster import nvml

Listing = Counter[tuple[str, int]]  # of a GPU's label and a process id


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    UNCHECKED = "NOT CHECKED"
    NEEDLESS = "not possible"  # no sweep on this machine can do that


class Result(NamedTuple):
    status: Status
    detail: str


def listing(devices: Iterable[nvml.Device]) -> Listing:
    return Counter((device.label, pid) for device in devices for pid in device.pids())


class Sighting(NamedTuple):
    """What NVML listed before a sweep, while its ranks waited, and after it."""

    before: Listing
    during: Listing
    after: Listing
    ours: Collection[int]  # the ids among them that the sweep's processes have here


def judge(given: Mapping[int, str], seen: Sighting) -> Result:
    """Compare the GPU that each rank was `given`, by its process id, with where it was seen."""
    if not given.keys() <= {pid for _, pid in seen.during}:
        return _by_count(Counter(given.values()), seen)
    faults = [
        f"a rank that was given GPU {given[pid]} is on GPU {gpu}"
        if pid in given
        else f"process {pid}, which trains nothing, is on GPU {gpu}"
        for gpu, pid in seen.during
        if given.get(pid) != gpu and (pid in given or pid in seen.ours)
    ]
    if faults:
        return Result(Status.FAILED, "; ".join(dict.fromkeys(faults)))
    return Result(Status.PASSED, "by process id")


def _by_count(wanted: Counter[str], seen: Sighting) -> Result:
    """Count the processes that came and went with the sweep, as NVML may have the host's ids."""
    others = seen.before | seen.after
    if not (found := Counter(gpu for gpu, _ in (seen.during - others).elements())):
        return Result(Status.UNCHECKED, "NVML lists no process of the sweep, as under WSL or MPS")
    if found == wanted:
        return Result(Status.PASSED, "by the count on each GPU, as NVML has other process ids")
    counts = ", ".join(f"{found[gpu]} for {wanted[gpu]} on GPU {gpu}" for gpu in wanted | found)
    if (found - wanted).keys() - {gpu for gpu, _ in others}:
        return Result(Status.FAILED, f"there are more processes than ranks: {counts}")
    doubt = "other people's may be among them" if found - wanted else "NVML lists too few"
    return Result(Status.UNCHECKED, f"processes for ranks: {counts}; {doubt}")
