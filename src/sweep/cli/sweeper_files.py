"""The file that tools built around Hydra's Optuna sweeper read."""

from collections.abc import Collection
from typing import Any

from sweep.config.files import dump
from sweep.record.journal import holds_sweep, load_state
from sweep.record.location import open_folder
from sweep.record.state import Trial


def write_results(location: str, added: Collection[str]) -> None:
    """Write optimization_results.yaml. The keys in `added` need a + as overrides."""
    folder = open_folder(location)
    if not (holds_sweep(folder) and (best := (state := load_state(folder)).best)):
        return

    def params(trial: Trial) -> dict[str, Any]:
        return {"+" * (key in added) + key: value for key, value in trial.params.items()}

    results: dict[str, Any] = {"best_params": params(best), "best_value": best.score}
    if front := state.study.front():
        values = (
            [state.study.point(t.number).values[m] for m in state.objective.metrics] for t in front
        )
        solutions = zip(values, map(params, front), strict=True)
        results = {"solutions": [{"values": v, "params": p} for v, p in solutions]}
    folder.write_bytes("optimization_results.yaml", dump({"name": "sweep", **results}).encode())
