"""The file that tools built around Hydra's Optuna sweeper read."""

from collections.abc import Collection

from sweep.config.files import dump
from sweep.record.journal import holds_sweep, load_state
from sweep.record.location import open_folder


def write_results(location: str, added: Collection[str]) -> None:
    """Write optimization_results.yaml. The keys in `added` need a + as overrides."""
    folder = open_folder(location)
    if holds_sweep(folder) and (best := load_state(folder).best):
        params = {"+" * (key in added) + key: value for key, value in best.params.items()}
        results = {"name": "sweep", "best_params": params, "best_value": best.score}
        folder.write_bytes("optimization_results.yaml", dump(results).encode())
