"""Finds requests that make no sense on any cluster."""

from dataclasses import dataclass

from sweep.config.settings import Settings

Change = dict[str, object]  # overrides, by their keys on the shell


@dataclass(frozen=True)
class Conflict:
    problem: str
    fixes: dict[str, Change]  # by what each does


def conflict(settings: Settings) -> Conflict | None:
    asked, mode, isolation = settings.resources, settings.mode, settings.isolation
    workers = 1 if asked.workers == "auto" else asked.workers
    gpus = 1 if asked.gpus == "auto" else asked.gpus
    one: Change = {"resources.workers": 1}
    several: Change = {"mode": "torch_trainer"} if mode == "single" else {}
    unshared: Change = {"isolation": "gpu"} if isolation == "shared" else {}
    shared: Change = {} if isolation == "shared" else {"isolation": "shared"}

    if gpus > 1 and gpus % 1:
        return Conflict(
            f"A worker takes whole GPUs or a fraction of one, but resources.gpus={gpus:g}.",
            {"Take whole GPUs": {"resources.gpus": int(gpus), **unshared}},
        )
    if 0 < gpus < 1 and workers > 1:
        return Conflict(
            f"A trial asks for {workers} workers of {gpus:g} GPU each (resources.workers={workers},"
            f" resources.gpus={gpus:g}), but the workers of one trial cannot share a GPU.",
            {
                "Run one-worker trials that share GPUs": {**one, **shared},
                "Give each worker a GPU": {"resources.gpus": 1, **unshared, **several},
            },
        )
    if 0 < gpus < 1 and isolation != "shared":
        return Conflict(
            f"A trial asks for part of a GPU (resources.gpus={gpus:g}), but isolation={isolation}"
            " promises it GPUs of its own.",
            {"Let trials share GPUs": shared, "Give each trial a GPU": {"resources.gpus": 1}},
        )
    if isolation == "shared" and workers > 1:
        return Conflict(
            f"isolation=shared is for trials of one worker, but resources.workers={workers}.",
            {
                "Run one-worker trials that share GPUs": one,
                "Give each worker a GPU": {**unshared, **several},
            },
        )
    if isolation == "shared" and not 0 < gpus <= 1:
        return Conflict(
            f"isolation=shared gives a trial a fraction of a GPU, but resources.gpus={gpus:g}.",
            {"Run two trials on a GPU": {"resources.gpus": 0.5}, "Share nothing": unshared},
        )
    if isolation == "spread" and (mode == "single" or asked.workers == 1):
        cause = "mode=single" if mode == "single" else "resources.workers=1"
        more: Change = {"resources.workers": "auto"} if asked.workers == 1 else {}
        return Conflict(
            f"isolation=spread runs a trial's workers on several nodes, but with {cause} a trial"
            " has one worker.",
            {
                "Run each trial across nodes": {**several, **more},
                "Run each trial on a node of its own": {
                    "isolation": "node",
                    **(one if workers > 1 else {}),
                },
            },
        )
    if mode == "single" and workers > 1:
        return Conflict(
            f"A trial asks for {workers} workers (resources.workers={workers}), but with"
            " mode=single it is one process.",
            {f"Train each trial with {workers} workers": several, "Use one worker": one},
        )
    return None
