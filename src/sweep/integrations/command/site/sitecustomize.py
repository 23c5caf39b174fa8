"""Joins each Python process of a trial's command to that trial. It is found by PYTHONPATH."""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file hides
    except ImportError:
        sys.modules[__name__] = this
    try:
        standalone: dict = {}
        with open(os.path.join(os.path.dirname(here), "standalone.py")) as file:
            exec(file.read(), standalone)
        standalone["start"]()
        from sweep.integrations.command.guest import join
    except (ImportError, SyntaxError):  # another environment, or an older Python
        return
    join()


_start()
