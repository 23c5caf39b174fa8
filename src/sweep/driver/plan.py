"""Makes and shows the plan of a run: its placement, its search and its files."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from sweep.config.job import Job
from sweep.config.secrets.streams import masked_output
from sweep.config.sizes import Sizes
from sweep.driver import connecting, inputs
from sweep.driver.checks import check_task, settled
from sweep.driver.describe_files import describe_files
from sweep.driver.describe_search import describe_search
from sweep.driver.neighbours import suggest_warm_start
from sweep.driver.signals import Signals
from sweep.driver.task_host import TaskHost
from sweep.driver.warm_start import WarmStart, read_earlier, warm_start
from sweep.errors import UsageError
from sweep.placement.describe import describe_plan
from sweep.placement.model import Plan, Refusal
from sweep.placement.planner import plan_sizes
from sweep.placement.sharing import is_measured, sharers_now
from sweep.record.journal import holds_sweep, load_state, to_stderr
from sweep.record.location import open_folder
from sweep.record.state import SweepState
from sweep.workdir.scan import freeze
from sweep.workdir.snapshot import Code

if TYPE_CHECKING:
    from sweep.cluster.connection import Cluster


def plan_job(job: Job, then: Callable[[Plan], int] = lambda plan: 0) -> int:
    """Show the plan, and hand it on once the cluster is released."""
    with masked_output(job):
        plan = _shown_plan(job)
    return then(plan)


def _shown_plan(job: Job) -> Plan:
    folder = open_folder(job.settings.sweep.dir)
    state = load_state(folder, secrets=True) if holds_sweep(folder) else SweepState()
    job = settled(job, state)
    with TaskHost() as host:
        libraries = check_task(job, state, host)
    fingerprints, code = inputs.fingerprints(job, state, folder), freeze(job)
    earlier = {} if state.drivers else read_earlier(job)
    start = plan_start(job, earlier, code, fingerprints, not state.drivers)

    with (
        connecting.log_folder(None) as logs,
        connecting.connected(job, logs, ExitStack(), Signals()) as cluster,
    ):
        plan = place(job, state, cluster, code, libraries)
        show_plan(job, state, cluster, code, plan, start)
    return plan


def place(
    job: Job, state: SweepState, cluster: "Cluster", code: Code, libraries: tuple[str, ...]
) -> Plan:
    from sweep.cluster.checks import preflight

    sizes, sharers = Sizes(job), sharers_now(job.settings, state, cluster.logical_gpus)
    plan = plan_sizes(cluster.nodes(), job.settings, sizes.examples if sizes.vary else {}, sharers)
    if cluster.guesses_nodes:
        to_stderr(
            "This cluster's autoscaler does not show its node types. Nodes to come are taken to be "
            "like the running ones, or of a trial's size if resources.gpus is a number."
        )
    if isinstance(plan, Refusal):
        raise UsageError(plan.message)
    preflight(job, cluster, [node for node in plan.nodes if node.live], code, to_stderr, libraries)
    return plan


def plan_start(
    job: Job, earlier: dict[str, SweepState], code: Code, named: dict[str, str], searches_anew: bool
) -> WarmStart:
    if earlier:
        return warm_start(job, earlier, code.snapshot.fingerprints, named, time.time())
    return WarmStart([], suggest_warm_start(job) if searches_anew else [])


def show_plan(
    job: Job, state: SweepState, cluster: "Cluster", code: Code, plan: Plan, start: WarmStart
) -> None:
    search = describe_search(job, start.has_leaders)
    measuring = is_measured(job.settings, cluster.logical_gpus) and state.settled.sharers is None
    print(describe_plan(plan, cluster.logical_gpus, measuring), search, *start.lines, sep="\n")
    print(describe_files(job, code.snapshot), flush=True)
