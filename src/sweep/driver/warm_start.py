"""Decides what a new sweep takes from the earlier ones that `sweep.warm_start` names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from msgspec import structs

from sweep.config.changes import changed_keys
from sweep.config.job import Job
from sweep.config.settings.schema import RETURNED
from sweep.driver.inputs import written_since
from sweep.engine.decisions import created_event
from sweep.errors import UsageError
from sweep.policy import earlier
from sweep.policy.base import Start
from sweep.record import events as ev
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.state import SweepState
from sweep.search.base import Params
from sweep.search.checked import completed_points
from sweep.study.curve import DENSE
from sweep.text import count, printable, resume_command
from sweep.workdir.snapshot import is_below

MOST_LEADERS = 5
_NAMED = 3  # differences


@dataclass(frozen=True)
class WarmStart:
    events: list[ev.Event]
    lines: list[str]  # for the plan

    @property
    def has_leaders(self) -> bool:
        return any(isinstance(event, ev.PriorAdded) for event in self.events)


def read_earlier(job: Job) -> dict[str, SweepState]:
    """Load the sweeps that a job names, by folder."""
    states = {}
    for location in job.settings.sweep.warm_start:
        try:
            states[location] = load_state(open_folder(location), secrets=True)
        except UsageError as error:
            raise UsageError(f"{job.setting_name('sweep.warm_start')}: {error}") from None
        if states[location].questions:
            raise UsageError(
                f"The sweep in {location} has stopped to ask, so its trials have no ranking to "
                f"learn from.\nAnswer it first:  {resume_command(location)}"
            )
    return states


def warm_start(
    job: Job,
    states: dict[str, SweepState],
    code: dict[str, str],
    inputs: dict[str, str],
    now: float,
) -> WarmStart:
    """Pool the results of the same experiment. Of any other, run the leaders and make a prior."""
    options = job.settings.sweep
    events: list[ev.Event] = []
    lines, rankings, pooled = [], list[list[Params]](), dict[str, ev.WarmStarted]()
    modelled = job.settings.searcher.name in ("auto", "gp", "hebo")
    directions = set()
    for location, state in states.items():
        name = printable(location)
        found = list(dict.fromkeys(_differences(job, state, code, inputs)))
        if options.direction != "auto" and found == ["sweep.direction"]:
            # The same numbers, which were read the wrong way.
            state.study.rescore(replace(state.objective, direction=options.direction))
        results = earlier.results(state, means=options.runs == 1, now=now)
        inside = [] if found else [each for each in results if job.space.contains(each.params)]
        if inside:
            pooled |= {repr(each.params): each for each in inside}
            lines.append(
                f"Warm start: {name} has the same config, code and inputs. The searcher knows its "
                f"{count(len(inside), 'result')} in this space, and tries none again."
            )
        elif scores := earlier.scores(state, results, job.space):
            events += [ev.PriorAdded(len(rankings), *each, time=now) for each in scores]
            rankings.append(earlier.leaders(state, job.space, options.seed))
            more = f" and {len(found) - _NAMED} more" * (len(found) > _NAMED)
            what = printable(", ".join(found[:_NAMED] or ["its ranges"])) + more
            prior = f", and its {count(len(scores), 'score')} serve only as a prior" * modelled
            lines.append(f"Warm start: {name} differs in {what}. Its leaders run first{prior}.")
        else:
            lines.append(f"Warm start: {name} has no score for any key swept here. It is unused.")
            continue
        # What another task returns may be better the other way.
        if state.objective.metric == (options.metric or RETURNED) and (
            state.objective.metric != RETURNED or not found
        ):
            directions.add(state.objective.direction)
    if options.direction == "auto" and len(directions) == 1:
        events.append(ev.Settled({options.metric or RETURNED: directions.pop()}, time=now))
    known = [each.params for each in pooled.values()]
    first = _first_trials(job, rankings, known, 2 if modelled else 3, now)
    return WarmStart([*pooled.values(), *events, *first], lines)


def _first_trials(
    job: Job, rankings: Sequence[list[Params]], known: list[Params], fewest: int, now: float
) -> list[ev.Event]:
    """Create trials at the user's first points, then at each earlier sweep's leaders in turn."""
    if not rankings:
        return []
    options = job.settings.sweep
    wanted = min(max(len(rankings), fewest), MOST_LEADERS)
    own = completed_points(job.space, options.seed, options.first_points)
    points: list[Params] = []
    for point in chain(own, *zip_longest(*rankings)):
        if point is not None and point not in points and point not in known:
            points.append(point)
    given = sum(point in own for point in points)
    return [
        structs.replace(created_event(job, number, Start(point), now), leader=number >= given)
        for number, point in enumerate(points[: min(given + wanted, options.trials)])
    ]


def _differences(
    job: Job, state: SweepState, code: dict[str, str], inputs: dict[str, str]
) -> Iterator[str]:
    """Name what may make an earlier sweep's scores mean something else than this one's will."""
    stored, options, theirs = Job.from_dict(state.driver.job), job.settings.sweep, state.objective
    one_fit = not state.most_fits and theirs.score == "best"
    # An `auto` agrees with what it came to there, or would have come to.
    agrees = {
        "space": True,
        "sweep.direction": options.direction in ("auto", theirs.direction),
        "sweep.score": options.score == theirs.score
        or (options.score == "auto" and (theirs.inferred or one_fit)),
        "sweep.smooth": {options.smooth, theirs.smooth} <= {1, "auto"} and state.longest < DENSE,
        "sweep.switches": not options.command,
    }
    keys = changed_keys(stored, job, [key for key, same in agrees.items() if same])
    yield from [*keys, *sorted(stored.spec.keys() ^ job.spec.keys())]
    if not agrees["sweep.direction"]:
        yield "sweep.direction"
    if any(driver.code != code for driver in state.drivers):
        yield "the code"
    before = state.driver.inputs
    for name in before | inputs:
        neutral = any(is_below(name, each) for each in options.neutral_keys)
        if before.get(name) != inputs.get(name) and not neutral:
            yield name
    yield from written_since(job, code, state.updated)
