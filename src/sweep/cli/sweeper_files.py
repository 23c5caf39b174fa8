"""The file that tools built around Hydra's Optuna sweeper read."""

from sweep.config.files import dump
from sweep.config.job import Job
from sweep.record.folder import Folder
from sweep.record.journal import holds_sweep, load_state


def write_results(job: Job) -> None:
    folder = Folder(job.dir)
    if holds_sweep(folder) and (best := load_state(folder).best):
        params = {"+" * (key in job.added) + key: value for key, value in best.params.items()}
        results = {"name": "sweep", "best_params": params, "best_value": best.score}
        folder.write_bytes("optimization_results.yaml", dump(results).encode())
