import functools
import json
import logging
import os
from pathlib import Path


def note(cfg, event, **facts):
    """The project's own record of what happened, which the tests judge by."""
    with Path(cfg.paths.output, "notes.jsonl").open("a") as file:
        print(json.dumps({"event": event, **facts}), file=file)


def guarded(function):
    @functools.wraps(function)
    def call(cfg):
        try:
            return function(cfg)
        except Exception:
            logging.getLogger(__name__).exception("The run failed")
            raise
        finally:
            logging.getLogger(__name__).info("Output is in %s", cfg.paths.output)

    return call


def announced(main):
    """Outside @hydra.main, with no way to pass a config through and no `functools.wraps`."""

    def call():
        os.environ["ANNOUNCED"] = "yes"
        main()

    return call
