"""Checks the cluster that a sweep would run on, node by node."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from sweep.config.job import Job
from sweep.errors import UsageError
from sweep.placement.model import Plan, Refusal
from sweep.placement.planner import plan as make_plan
from sweep.placement.wording import amount, listing, size
from sweep.text import count
from sweep.workdir.scan import freeze

if TYPE_CHECKING:
    from sweep.cluster.checks import Finding


def examine_cluster(job: Job, all_reduce: bool) -> int:
    asked = job.settings.resources.workers
    if all_reduce and (job.settings.mode == "single" or asked == 1):
        raise UsageError(
            "--all-reduce times the workers of one trial, but a trial has one worker.\n"
            "Give it several:  mode=torch_trainer resources.workers=2"
        )
    from sweep.cluster import checks
    from sweep.cluster.connection import connect

    code = freeze(job)
    with (
        tempfile.TemporaryDirectory() as logs,
        connect(job.settings, Path(logs), job.environment_names) as cluster,
    ):
        nodes = cluster.nodes()
        findings = checks.examine(job, nodes, code, thorough=True)
        _print_table(findings)
        for warning in checks.by_message(findings, lambda finding: finding.warnings):
            print(warning)
        if absent := sum(not node.live for node in nodes):
            print(f"Not checked: {count(absent, 'node')} that the autoscaler has not started.")
        faults = checks.by_message(findings, lambda finding: finding.faults)
        plan = make_plan(nodes, job.settings)
        if isinstance(plan, Refusal):
            faults.append(plan.message)
        if faults or isinstance(plan, Refusal):
            raise UsageError("\n".join(faults))
        if all_reduce:
            _time_slots(job, plan)
    print("All checks passed.")
    return 0


def _print_table(findings: list["Finding"]) -> None:
    columns = ["node", "Python", "Ray", "torch", "GPUs", "task", "sweep.dir", "free", "interfaces"]
    table = Table(*columns, box=None, pad_edge=False)
    for finding in findings:
        if (probe := finding.probe) is None:
            table.add_row(finding.node.name, "no answer")
            continue
        gpus = amount(finding.node.gpus)
        if finding.node.gpus:
            gpus = f"{probe.torch_gpus} of {gpus}" if probe.installed_gpus else f"{gpus} logical"
        table.add_row(
            finding.node.name,
            *(probe.versions[name] for name in ("Python", "Ray", "torch")),
            gpus,
            "FAILS" if probe.task_error else "imports" if probe.task_tried else "not set",
            "NOT SHARED" if probe.storage_error else "shared",
            size(min(probe.free_disk.values(), default=0)),
            ",".join(probe.interfaces),
        )
    Console(width=200, markup=False, highlight=False).print(table)


def _time_slots(job: Job, plan: Plan) -> None:
    from sweep.cluster.all_reduce import BYTES, time_all_reduce

    slots = list(dict.fromkeys(plan.slots))  # each set of nodes once
    if not slots:
        raise UsageError("The all-reduce needs running nodes. Start a trial's worth of them first.")
    names = {node.id: node.name for node in plan.nodes}
    with ThreadPoolExecutor(16) as pool:
        timings = pool.map(lambda slot: time_all_reduce(plan, slot, job.settings.cluster), slots)
        for slot, timing in zip(slots, timings, strict=True):
            print(
                f"All-reduce of {size(BYTES)} among {count(plan.shape.workers, 'worker')} on "
                f"{listing([names[node] for node in slot.nodes])} ({timing.backend}): "
                f"{timing.seconds * 1000:.1f} ms"
            )
