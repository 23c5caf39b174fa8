"""Runs the searcher in a process of its own, so that no report ever waits for it."""

import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sweep.errors import SweepError
from sweep.policy.suggestions import AsyncSearcher
from sweep.processes.helper import start_helper
from sweep.processes.tree import ProcessTree


class SearcherProcess:
    """An `AsyncSearcher` in a helper process, whose output goes to `log`."""

    def __init__(self, make_searcher: Callable[[], AsyncSearcher[Any, Any]], log: Path) -> None:
        self._tree = ProcessTree()
        quiet = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with log.open("ab") as output, self._tree.marking():
            self._process, self._link = start_helper(
                _serve, stdout=output, stderr=output, env=os.environ | quiet
            )
        self._link.send(make_searcher)

    def ask(self, question: Any) -> None:
        try:
            self._link.send(question)
        except OSError:
            self.answer()  # raises with its last words

    def answer(self) -> Any:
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


def _serve(driver: Connection) -> None:
    try:
        searcher = driver.recv()()
        while True:
            searcher.ask(driver.recv())
            driver.send(searcher.answer())
    except EOFError:
        pass
    except SweepError as error:
        driver.send(error)
    except Exception:
        driver.send(SweepError(f"The searcher failed.\n{traceback.format_exc().rstrip()}"))
