"""Writes out the work of an attempt, from a checkpoint that is whole."""

import os
from collections.abc import Callable

from sweep.config.job import Job
from sweep.placement.model import Shape
from sweep.policy.retrying import Restart
from sweep.record.checkpoints import damage
from sweep.record.events import Reported
from sweep.record.folder import Folder
from sweep.record.state import SweepState, Trial
from sweep.trial.messages import OWN, Assignment, Earlier

_MOST_EARLIER = 1000


class Assignments:
    def __init__(
        self,
        job: Job,
        folder: Folder,
        state: SweepState,
        logical_gpus: bool,
        notice: Callable[[str], None],
    ) -> None:
        self._job, self._folder, self._state, self._notice = job, folder, state, notice
        self._logical_gpus = logical_gpus
        self._variables = {n: os.environ[n] for n in job.environment_names if n in os.environ}

    def make(
        self,
        trial: Trial,
        shape: Shape,
        libraries: tuple[str, ...],
        probe: bool = False,
        restart: Restart | None = None,
    ) -> Assignment:
        options, cluster = self._job.settings.sweep, self._job.settings.cluster
        restart = restart or Restart()
        point = None if probe or restart.afresh else self._resume_point(trial, restart.passed_over)
        own = self._state.own_reports
        point = None if own and point and point.source else point
        source = (point.source or OWN) if point else OWN if own else None
        afresh = not probe and (restart.afresh or trial.afresh)
        reports = [] if probe or afresh else trial.reports
        metric = options.metric or ""
        kept = reports[:1] + reports[1:][-_MOST_EARLIER:]
        find_unused = options.find_unused_parameters
        return Assignment(
            job=self._job,
            location=self._folder.location,
            mode=self._job.settings.mode,
            metric=options.metric,
            number=trial.number,
            params=trial.params | trial.extra,
            seed=trial.seed,
            attempt=1 if probe else len(trial.attempts) + 1,
            step=point.step if point else 0,
            checkpoint=point.checkpoint if point else None,
            workers=shape.workers,
            cpus=shape.cpus,
            gpus=shape.gpus,
            logical_gpus=self._logical_gpus,
            find_unused_parameters=(
                self._state.find_unused_parameters if find_unused == "auto" else find_unused
            ),
            echo=options.echo and not probe,
            interface=cluster.interface,
            rendezvous_timeout=cluster.rendezvous_timeout,
            variables=self._variables,
            libraries=libraries,
            probe=probe,
            source="pattern" if options.pattern else source,
            code=self._state.driver.snapshot,
            since=self._state.drivers[0].time,
            own_keys=tuple(self._state.own_keys),
            afresh=afresh,
            set_aside=restart.set_aside,
            checksum=point.checksum if point else None,
            earlier=tuple(Earlier(r.step, r.time, r.metrics.get(metric), r.progress) for r in kept),
        )

    def _resume_point(self, trial: Trial, passed_over: frozenset[str]) -> Reported | None:
        """Pick the newest checkpoint that looks whole. The trial itself checks its content."""
        if (newest := trial.resume_point) is None:
            return None

        def fault_of(report: Reported) -> str | None:
            unusable = report.checkpoint in passed_over
            return "cannot be loaded" if unusable else damage(self._folder, report)

        if not (fault := fault_of(newest)):
            return newest
        kept = self._folder.list(os.path.dirname(newest.checkpoint or ""))
        earlier = (
            report
            for report in reversed(trial.reports)
            if os.path.basename(report.checkpoint or "") in kept
        )
        point = next((report for report in earlier if not fault_of(report)), None)
        way_on = f"goes on after step {point.step}" if point else "starts over"
        self._notice(f"Trial {trial.number} {way_on}: {newest.checkpoint} {fault}.")
        return point
