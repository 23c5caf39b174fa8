"""Saves and restores the global random states, so that a resume changes no draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def capture(device: str) -> dict[str, Any]:
    import numpy
    import torch

    return {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(),
        "torch": torch.get_rng_state().numpy(),
        "cuda": None if device == "cpu" else torch.cuda.get_rng_state(device).numpy(),
    }


def restore(state: dict[str, Any], device: str) -> None:
    import numpy
    import torch

    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    torch.set_rng_state(torch.tensor(state["torch"], device="cpu"))
    if device != "cpu" and state["cuda"] is not None:
        torch.cuda.set_rng_state(torch.tensor(state["cuda"], device="cpu"), device)


@contextmanager
def kept(device: str) -> Iterator[None]:
    """Undo the draws made inside."""
    state = capture(device)
    try:
        yield
    finally:
        restore(state, device)
