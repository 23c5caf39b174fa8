"""Checks the settings that name keys of the user's: constraints, `repeat_key`, `neutral_keys`."""

import random
from collections.abc import Iterator

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.settings.keys import ROOTS
from sweep.config.settings.read import refuse
from sweep.errors import did_you_mean

_DRAWS = 20_000


def check_named_keys(job: Job) -> None:
    """Refuse what cannot work as written."""
    refuse([*_repeat_key(job), *_neutral_keys(job), *_unmeetable(job)])


def _repeat_key(job: Job) -> Iterator[str]:
    options = job.settings.sweep
    if not (key := options.repeat_key):
        return
    if key in job.spec:
        yield f"sweep.repeat_key is {key}, which is swept too. Take it out of the space."
    elif job.native and key.split(".")[0] in ROOTS:
        yield f"sweep.repeat_key is {key}, a setting. Name your own key, or none to vary the seed."
    elif job.config and not options.command and tree.lookup(job.config, key) is tree.ABSENT:
        hint = did_you_mean(key, sorted(tree.keys(job.config))) or f" To add it, write +{key}=0"
        yield f"sweep.repeat_key is {key}, which is not in the config.{hint}"


def _neutral_keys(job: Job) -> Iterator[str]:
    for key in job.settings.sweep.neutral_keys:
        ours = key.split(".")[0] in ((*ROOTS, "space") if job.native else ("sweep",))
        if ours and key != "sweep.command":
            yield f"sweep.neutral_keys has {key}, a setting of the sweep. List only keys of yours."
        elif key in job.spec:
            yield f"sweep.neutral_keys has {key}, which is swept. Take it out of one of the two."


def _unmeetable(job: Job) -> Iterator[str]:
    space, rng = job.space, random.Random(0)
    for each in job.constraints:
        if set(each.names) <= set(job.pinned) and (each.excess({}, {}) or 0) > 0:
            yield f"The overrides break {each.text}, of sweep.constraints. Change one of the two."
    if not space.constraints:
        return
    drawn = (space.from_unit([rng.random() for _ in space.dimensions]) for _ in range(_DRAWS))
    if not (space.size is not None and 0 < space.size <= _DRAWS) and not any(
        map(space.allows, drawn)
    ):
        texts = " and ".join(each.text for each in space.constraints)
        yield (
            f"No point of the space was found that meets {texts}. Ease sweep.constraints, or "
            "move the ranges to where they hold."
        )
