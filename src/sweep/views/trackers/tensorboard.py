"""TensorBoard: a folder a trial, with its scalars and hyperparameters."""

from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import hparams

from sweep.record.events import Reported
from sweep.record.state import Trial
from sweep.views.trackers.base import Source, flat_params, numbers, run_name


class Tracker:
    rewrites = True

    def __init__(self, source: Source) -> None:
        self._source = source
        self.destination = "files"

    def open(self, trial: Trial) -> "Run":
        return Run(self._source.dir / run_name(trial), self._source.metric, trial)


class Run:
    last_step = -1

    def __init__(self, directory: Path, metric: str, trial: Trial) -> None:
        directory.mkdir(exist_ok=True)
        for earlier in directory.glob("events.out.tfevents.*"):
            earlier.unlink()
        self._metric = metric
        self._writer = EventsWriter(str(directory / "events"), f".{token_hex(4)}")
        # With no experiment summary TensorBoard takes the columns from all runs, not from one.
        _, start, _ = hparams(flat_params(trial), {})
        self._writer.write_event(Event(summary=start))
        self._writer.flush()

    def log(self, reports: Sequence[Reported]) -> None:
        for report in reports:
            self._write(numbers(report), report)
        self._writer.flush()

    def close(self, trial: Trial) -> None:
        # The table of hyperparameters shows a tag's last value, which need not be its best.
        if trial.best_report and trial.score is not None:
            self._write({f"best/{self._metric}": trial.score}, trial.best_report)
        self._writer.close()

    def _write(self, scalars: dict[str, float], report: Reported) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        event = Event(wall_time=report.time, step=report.step, summary=Summary(value=values))
        self._writer.write_event(event)
