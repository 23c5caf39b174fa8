"""Plans the slots for a request under a policy, or says why there are none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sweep.config.settings import Resources, Settings
from sweep.errors import UsageError
from sweep.placement.model import Node, Plan, Refusal, Shape
from sweep.placement.packing import eligible, pack
from sweep.placement.policy import conflict
from sweep.placement.refusal import refuse
from sweep.placement.sizing import resolve
from sweep.placement.wording import fix_lines


def check_policy(settings: Settings) -> None:
    """Refuse a senseless request before an embedded Ray is started for it.

    Where the fix depends on the nodes (a running cluster, or how to divide GPUs), the refusal is
    left to `plan`, which shows them.
    """
    gpus = settings.resources.gpus
    if settings.cluster.address or (gpus != "auto" and gpus % 1):
        return
    if clash := conflict(settings):
        raise UsageError("\n".join([clash.problem, *fix_lines(list(clash.fixes.items()))]))


def plan(nodes: Sequence[Node], settings: Settings, shape: Shape | None = None) -> Plan | Refusal:
    """Work out where trials fit. An earlier plan's `shape` is kept as nodes come and go."""
    shape = shape or resolve(eligible(nodes, settings.resources), settings)
    return fit(nodes, settings, shape) or refuse(nodes, settings, shape, fit)


def plan_sizes(
    nodes: Sequence[Node], settings: Settings, sizes: Mapping[str, Resources], sharers: int = 0
) -> Plan | Refusal:
    """Plan a sweep whose points ask for these `sizes`, if any. Each of them must fit."""
    matching, plans = eligible(nodes, settings.resources), {}
    for values, resources in (sizes or {"": settings.resources}).items():
        sized = replace(settings, resources=resources)
        made = plan(nodes, sized, resolve(matching, sized, sharers, mixed=bool(sizes)))
        if isinstance(made, Refusal) and values:
            return Refusal(
                f"A point with {values} fits nowhere. {made.message}\n"
                "Or take those values out of the space, or forbid them in sweep.constraints."
            )
        if isinstance(made, Refusal) or not sizes:
            return made
        plans[values] = made
    return replace(max(plans.values(), key=lambda each: each.concurrency), sizes=plans)


def fit(nodes: Sequence[Node], settings: Settings, shape: Shape | None = None) -> Plan | None:
    if conflict(settings):
        return None
    matching = eligible(nodes, settings.resources)
    shape = shape or resolve(matching, settings)
    slots, future = pack(matching, shape, settings.isolation)
    if not slots and not future:
        return None
    concurrency = min(len(slots) + len(future), settings.sweep.trials * settings.sweep.runs)
    if settings.sweep.concurrency != "auto":
        concurrency = min(concurrency, settings.sweep.concurrency)
    return Plan(shape, settings.mode, settings.isolation, matching, slots, future, concurrency)
