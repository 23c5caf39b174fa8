"""Runs the searcher in a process of its own, so that no report ever waits for it."""

import os
import sys
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from sweep.config.job import Job
from sweep.errors import SweepError
from sweep.search.base import Observation, Params, Searcher
from sweep.search.registry import make_searcher
from sweep.trial.helper_process import start_helper
from sweep.trial.process_tree import ProcessTree


@dataclass(frozen=True)
class Suggestion:
    params: Params | None  # None: the space is used up
    seconds: float  # that it took


class Thinker(Protocol):
    def ask(self, changes: dict[int, Observation]) -> None:
        """Start on the next point, given what changed in the history, by position."""

    def answer(self) -> Suggestion | None:
        """The point asked for, once it is there."""


def job_searcher(job: Job) -> Searcher:
    if job.launch_dir not in sys.path:  # where the user's own searcher lives
        sys.path.insert(0, job.launch_dir)
    settings = job.settings
    return make_searcher(
        settings.searcher,
        job.space,
        settings.sweep.seed,
        settings.pruner,
        settings.sweep.first_points,
    )


class ThinkerProcess:
    def __init__(self, job: Job, log: Path) -> None:
        self._tree = ProcessTree()
        quiet = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with log.open("ab") as output, self._tree.marking():
            self._process, self._link = start_helper(
                _think, stdout=output, stderr=output, env=os.environ | quiet
            )
        self._link.send(job)

    def ask(self, changes: dict[int, Observation]) -> None:
        try:
            self._link.send(changes)
        except OSError:
            self.answer()  # raises with its last words

    def answer(self) -> Suggestion | None:
        try:
            answer = self._link.recv() if self._link.poll() else None
        except (EOFError, OSError):
            answer = SweepError(f"The searcher's process ended with status {self._process.wait()}.")
        if isinstance(answer, SweepError):
            raise answer
        return answer

    def close(self) -> None:
        self._tree.close()
        self._process.wait()


def _think(driver: Connection) -> None:
    history: list[Observation] = []
    try:
        searcher = job_searcher(driver.recv())
        while True:
            for position, observation in sorted(driver.recv().items()):
                history[position : position + 1] = [observation]
            started = time.process_time()
            driver.send(Suggestion(searcher.suggest(history), time.process_time() - started))
    except EOFError:
        pass
    except SweepError as error:
        driver.send(error)
    except Exception:
        driver.send(SweepError(f"The searcher failed.\n{traceback.format_exc().rstrip()}"))
