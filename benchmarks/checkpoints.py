"""How long training stands still for the checkpoints of a 300 MB model with 2 s epochs.

    python benchmarks/checkpoints.py

With Adam's moments a checkpoint has 900 MB. Every epoch is the best so far, so each is needed.
"""

import tempfile
from pathlib import Path

from lightning_trial import large
from omegaconf import OmegaConf
from workloads import notes, run_sweep

MODEL = {"megabytes": 300, "epochs": 10}


def standing(log: str) -> str:
    starts, ends = ([n["time"] for n in notes(log, event)] for event in ("epoch", "validated"))
    trained = sum(end - start for start, end in zip(starts, ends, strict=True))
    between, whole = ends[-1] - starts[0], notes(log, "fitted")[0]["time"] - starts[0]
    begun, ended = notes(log, "epoch")[1:], notes(log, "validated")
    worked = sum(after["cpu"] - before["cpu"] for before, after in zip(ended, begun, strict=False))
    return (
        f"{1 - trained / between:4.0%} between epochs, {1 - trained / whole:4.0%} with the last; "
        f"the training thread works for {worked:.1f} s of {between - trained:.1f} s"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        for label, own in (("sweep", None), ("sweep with a ModelCheckpoint", f"{name}/own")):
            log = run_sweep(
                Path(name),
                task="lightning_trial.large",
                searcher="random",
                sweep={"trials": 1},
                x=0,
                space={"x": "interval(0, 1)"},
                own=own,
                **MODEL,
            )
            print(f"{label:<36}{standing(log)}", flush=True)
        log = f"{name}/alone.jsonl"
        large(OmegaConf.create({"log": log, "own": f"{name}/alone", **MODEL}))
        print(f"{'Lightning with a ModelCheckpoint':<36}{standing(log)}")


if __name__ == "__main__":
    main()
