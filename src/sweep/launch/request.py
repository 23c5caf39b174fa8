"""Works out what a launch file must ask for, and the command that it runs."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from sweep.config.compose.shell import split_command
from sweep.config.overrides import spell
from sweep.config.settings import Settings
from sweep.config.tree import literal
from sweep.errors import UsageError
from sweep.placement.model import Shape
from sweep.placement.policy import conflict
from sweep.placement.wording import describe_shape, fix_lines
from sweep.text import count

DEFAULT_CONCURRENCY = 2
CPUS_FOR_A_GPU = 4
_MOST_GPUS_ON_A_NODE = 8


@dataclass(frozen=True)
class Launch:
    settings: Settings
    launch_dir: str
    arguments: list[str]  # as typed

    def pinned_arguments(self, *overrides: str) -> list[str]:
        """Give the typed arguments with the folder fixed, so that a restart continues."""
        ours, command = split_command(self.arguments)
        typed = [word for word in ours if word.lstrip("+").startswith("sweep.dir=")]
        if typed and "${" not in typed[-1]:
            return [*ours, *overrides, *command]
        location = spell(literal(self.settings.sweep.dir))
        return [*ours, f"sweep.dir={location}", *overrides, *command]


@dataclass(frozen=True)
class LaunchFile:
    """A launch file, and what to tell the user about it."""

    text: str
    summary: str
    warnings: list[str] = field(default_factory=list)
    script: str | None = None  # a second file, where the command does not fit in the first


@dataclass(frozen=True)
class Need:
    """The sweep's request with every `auto` settled, though there is no cluster to look at."""

    shape: Shape
    concurrency: int
    span: int  # the nodes of one trial
    exclusive: bool

    def on_a_node(self, trials: int = 1) -> Shape:
        """Add up what that many trials need on one node."""
        workers = self.shape.workers // self.span * trials
        cpus, gpus = math.ceil(workers * self.shape.cpus), 0
        if self.shape.gpus:
            whole = self.shape.gpus >= 1
            gpus = int(workers * self.shape.gpus) if whole else -(-workers // self._sharers)
        return Shape(workers, cpus, gpus, workers * self.shape.memory)

    @property
    def least_trials_on_a_node(self) -> int:
        """1, or more where trials share a GPU, which cannot be had in parts."""
        return min(self._sharers, self.concurrency) if 0 < self.shape.gpus < 1 else 1

    def nodes(self, trials_on_a_node: int) -> int:
        return math.ceil(self.concurrency / trials_on_a_node) * self.span

    def describe(self) -> str:
        return f"{count(self.concurrency, 'trial')} at once, each with {describe_shape(self.shape)}"

    def overrides(self, settings: Settings) -> list[str]:
        """List overrides that pin each `auto`.

        For a cluster that starts with no worker, from which `auto` could learn nothing.
        """
        asked = {**vars(settings.resources), "concurrency": settings.sweep.concurrency}
        settled = {
            "resources.workers": self.shape.workers,
            "resources.cpus": self.shape.cpus,
            "resources.gpus": self.shape.gpus,
            "sweep.concurrency": self.concurrency,
        }
        if settings.resources.following:  # a smaller trial gets less, and more of them fit
            asked |= dict.fromkeys([*settings.resources.following, "cpus", "concurrency"])
        return [f"{k}={v:g}" for k, v in settled.items() if asked[k.partition(".")[2]] == "auto"]

    @property
    def _sharers(self) -> int:
        return int(1 / self.shape.gpus + 1e-9)


def need(settings: Settings, has_gpus: bool, concurrency: int = DEFAULT_CONCURRENCY) -> Need:
    """Size the request. `has_gpus` and `concurrency` are what `auto` stands for."""
    if clash := conflict(settings):
        raise UsageError("\n".join([clash.problem, *fix_lines(list(clash.fixes.items()))]))
    asked, isolation = settings.resources, settings.isolation
    gpus = (0.5 if isolation == "shared" else int(has_gpus)) if asked.gpus == "auto" else asked.gpus
    cpus = max(1, int(CPUS_FOR_A_GPU * gpus)) if asked.cpus == "auto" else asked.cpus
    several = settings.mode == "torch_trainer" and isolation != "shared"
    workers = (2 if several else 1) if asked.workers == "auto" else asked.workers
    span = 1
    if isolation == "spread":
        even = (n for n in range(2, workers) if workers % n == 0)
        span = next((n for n in even if workers / n * gpus <= _MOST_GPUS_ON_A_NODE), workers)
    if settings.sweep.concurrency != "auto":
        concurrency = settings.sweep.concurrency
    return Need(
        Shape(workers, cpus, gpus, asked.memory or 0),
        min(concurrency, settings.sweep.trials),
        span,
        exclusive=isolation in ("node", "spread"),
    )


def shell_lines(start: str, words: Sequence[str]) -> str:
    """Write a command with each word quoted, on a line of its own."""
    return " \\\n    ".join([start, *map(shlex.quote, words)])
