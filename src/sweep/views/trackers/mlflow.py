"""MLflow: an experiment a sweep. The store is asked what it has, so no point is sent twice."""

import os
import re
from collections.abc import Sequence
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from sweep.record.events import Reported
from sweep.record.state import Trial
from sweep.views.trackers.base import Source, flat_params, numbers, run_name

_BATCH = 1000  # the most metrics that a server takes at once


class Tracker:
    rewrites = False

    def __init__(self, source: Source) -> None:
        self._source = source
        uri = source.options.get("uri") or os.environ.get("MLFLOW_TRACKING_URI")
        own = f"sqlite:///{quote(str(source.dir / 'mlflow.db'))}"
        self._client = client = MlflowClient(uri or own)
        name = source.options.get("experiment") or source.name
        # A sweep that was moved has another name, and its runs are still under the first.
        known = client.search_experiments(filter_string=f"tags.sweep = '{source.id}'")
        experiment = client.get_experiment_by_name(name)
        if known and not source.options.get("experiment"):
            experiment = known[0]
        if experiment:
            self._experiment = experiment.experiment_id
        else:
            artifacts = None if uri else (source.dir / "artifacts").as_uri()
            self._experiment = client.create_experiment(name, artifacts, {"sweep": source.id})
        self.destination = f"{uri} {self._experiment}"

    def open(self, trial: Trial) -> "Run":
        client, identity = self._client, f"{self._source.id}-{trial.number}"
        found = client.search_runs([self._experiment], f"tags.`sweep.trial` = '{identity}'")
        if found:
            run = found[0].info.run_id
            client.update_run(run, status="RUNNING")
        else:
            started = int(trial.attempts[0].started * 1000) if trial.attempts else None
            tags = {"sweep.trial": identity, "sweep.name": self._source.name}
            run = client.create_run(self._experiment, started, tags, run_name(trial)).info.run_id
        params = [Param(_key(key), str(value)) for key, value in flat_params(trial).items()]
        client.log_batch(run, params=params, tags=[RunTag("sweep.status", trial.status)])
        return Run(client, run, self._source.metric, list(found[0].data.metrics) if found else [])


class Run:
    def __init__(self, client: MlflowClient, run: str, metric: str, logged: list[str]) -> None:
        self._client, self._run, self._best = client, run, _key(f"best/{metric}")
        # By name, since a batch may have ended in the middle of a step.
        self._newest = {
            key: max(point.step for point in client.get_metric_history(run, key)) for key in logged
        }
        self.last_step = -1

    def log(self, reports: Sequence[Reported]) -> None:
        points = [
            Metric(_key(name), value, int(report.time * 1000), report.step)
            for report in reports
            for name, value in numbers(report).items()
            if report.step > self._newest.get(_key(name), -1)
        ]
        for start in range(0, len(points), _BATCH):
            self._client.log_batch(self._run, points[start : start + _BATCH])

    def close(self, trial: Trial) -> None:
        tags = [RunTag("sweep.status", trial.status), RunTag("sweep.cause", trial.cause or "")]
        best = []
        if trial.finished and trial.best_report and trial.score is not None:
            report = trial.best_report
            best = [
                Metric(self._best, trial.score, int(report.time * 1000), trial.reports[-1].step)
            ]
        self._client.log_batch(self._run, best, tags=tags)
        status = "FAILED" if trial.ended_badly else "FINISHED"
        waiting = "SCHEDULED" if trial.status == "paused" else "KILLED"
        ended = trial.attempts[-1].ended if trial.attempts else None
        self._client.set_terminated(
            self._run, status if trial.finished else waiting, int(ended * 1000) if ended else None
        )


def _key(name: str) -> str:
    """Make a name that MLflow accepts.

    MLflow takes few characters in a name, and only names that are tidy relative paths.
    """
    parts = re.sub(r"[^\w/.\- ]", "_", name[:250]).split("/")
    return re.sub(r"^\.\.", "__", "/".join(part if part.strip(".") else "_" for part in parts))
