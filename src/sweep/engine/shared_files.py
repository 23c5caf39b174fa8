"""Notices files that two trials write while both run."""

from collections.abc import Iterable

from sweep.config.job import Job
from sweep.trial.messages import File


class SharedFiles:
    """Remembers what a trial wrote for as long as any trial that it overlapped still runs."""

    def __init__(self) -> None:
        self._files: dict[int, set[File]] = {}  # by running trial
        self._neighbours: dict[int, list[tuple[int, set[File]]]] = {}
        self._told: set[str] = set()

    def start(self, trial: int) -> None:
        files: set[File] = set()
        for neighbours in self._neighbours.values():
            neighbours.append((trial, files))
        self._neighbours[trial], self._files[trial] = list(self._files.items()), files

    def end(self, trial: int) -> None:
        self._files.pop(trial, None)
        self._neighbours.pop(trial, None)

    def add(self, trial: int, files: Iterable[File]) -> list[tuple[int, str]]:
        """Note a trial's writes. Lists each path newly found to be shared, with the other trial."""
        new, found = set(files), []
        self._files[trial] |= new
        for other, theirs in self._neighbours[trial]:
            paths = {path for _, path in new & theirs} - self._told
            self._told |= paths
            found += [(other, path) for path in sorted(paths)]
        return found


def shared_file_warning(job: Job, path: str, trials: Iterable[int]) -> str:
    first, second = sorted(trials)
    fix = "write it in sweep.current_trial().dir"
    if not job.native:
        fix = "write it in ${hydra:runtime.output_dir}"
    return (
        f"Trials {first} and {second} both wrote {path} while they ran, so one may have read the "
        f"other's results. Give each trial its own folder: {fix}, or for a relative path say "
        "hydra.job.chdir=true."
    )
