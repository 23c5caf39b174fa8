"""Sends a rank's reports to its supervisor, and stores the checkpoints that go with them."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sweep.processes import memory
from sweep.record.objective import planned_objective
from sweep.trial import going_on
from sweep.trial import messages as m
from sweep.trial.environment import imported_libraries
from sweep.trial.link import Link
from sweep.trial.metrics import plain_metrics, plain_numbers
from sweep.trial.session import CurrentTrial, Offer, Session, Write
from sweep.trial.workspace import Workspace
from sweep.trial.writer import Writer

SMALL = 4 * 2**20  # bytes of weights up to which a checkpoint is stored before its report


def open_session(
    assignment: m.Assignment, trial: CurrentTrial, link: Link, workspace: Workspace
) -> Session:
    """Make the session of a process that reports over this link, and guard its files."""
    workspace.watch()
    return Reporting(assignment, trial, link, workspace).session


def warn(link: Link, kind: str, text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)
    link.send(m.Warned(kind, text))


def step_of(s: Session, step: int, metrics: Mapping[str, Any], last: bool) -> m.Step:
    """Put a report together with what the session knows of it."""
    numbers, hints = plain_metrics(metrics, s.metric), frozenset(s.directions)
    report = m.Step(step, numbers, None, last, s.fit, s.progress, hints, advice=s.advice)
    return replace(report, source=s.source, stage=s.stage, summary=s.summary, batch=s.batch)


def with_findings(outcome: m.Outcome, session: Session) -> m.Outcome:
    """Add what a process has learnt beside its reports, once its checkpoints are stored."""
    if not session.stopped:  # or the driver has all that it needs
        with suppress(Exception):
            session.flush()
    summary = {name: value for each in session.summaries for name, value in each.items()}
    logged = plain_numbers(session.overheard, None)
    if not session.steps_done:  # W&B scores a run by its summary, which a script may also set
        logged |= plain_numbers(summary, None, ".")
    return replace(
        outcome,
        libraries=imported_libraries(),
        final=logged | plain_numbers(session.final, None),
        final_steps=session.final_steps,
        directions=frozenset(session.directions),
        unscored=session.unscored,
        advice="\n".join(filter(None, [session.advice, outcome.advice])),
    )


class Reporting:
    """Only rank 0 reports and stores. The others wait for the verdict, and help take snapshots."""

    def __init__(
        self, assignment: m.Assignment, trial: CurrentTrial, link: Link, workspace: Workspace
    ) -> None:
        self._assignment, self._link, self._workspace = assignment, link, workspace
        self._writer = Writer()
        self._cheap = True
        self._may_start_over = bool(assignment.step or assignment.earlier)
        self._offers = False  # an integration takes the checkpoints, and so resumes from them
        objective = planned_objective(assignment.job)
        self.session = Session(
            trial,
            self.submit,
            metric=assignment.metric,
            other_metrics=objective.measured[1:],
            smooths=objective.smooth == "auto",
            mode=assignment.mode,
            find_unused_parameters=assignment.find_unused_parameters,
            steps_done=assignment.step,
            warn=partial(warn, link),
            offer=self.offer,
            flush=self.flush,
            source=assignment.source,
            scratch=workspace.scratch,
            staging=workspace.staging,
            guard=workspace.guard if workspace.is_guarded else None,
            goes_on=bool(workspace.earlier.times),
        )

    @property
    def _first(self) -> bool:
        return not self.session.trial.rank  # a command's process may form its group late

    def submit(
        self, step: int, metrics: Mapping[str, Any], checkpoint: Path | None, last: bool
    ) -> bool:
        """Report a step, with a folder that is durable first."""
        report = self._describe(step, metrics, last)
        write = None if checkpoint is None else lambda: nullcontext(checkpoint)
        return self._send_with(report, write).go_on

    def offer(self, step: int, metrics: Mapping[str, Any], offer: Offer, last: bool) -> bool:
        """Report a step. Its checkpoint is taken if that is cheap, or if the driver wants it."""
        self._offers, report = True, self._describe(step, metrics, last)
        step = report.step
        if last or (self._cheap and offer.size <= SMALL):
            return self._send_now(report, offer).go_on
        verdict = self._ask(replace(report, offered=True))
        if verdict.again:
            self._make_room(verdict, offer)
            return self._send_now(
                replace(report, again=True), offer if verdict.save else None
            ).go_on
        if verdict.save:
            self._make_room(verdict, offer)
            write, seconds = self._take(offer)
            if self._first:
                self._writer.add(step, lambda: self._link.send(self._store(step, write, seconds)))
        return verdict.go_on

    def flush(self) -> None:
        """Wait until all checkpoints are stored."""
        with self._phase("storing"):
            self._writer.wait()

    def _describe(self, step: int, metrics: Mapping[str, Any], last: bool) -> m.Step:
        if self._workspace.guard.refusal():  # which the task has caught, so its score is in doubt
            raise self.session.stop
        self._writer.check()
        done = self._steps_done(step, metrics) if self._may_start_over else None
        if done is not None and (done + 1 != step or not done):
            self.session.steps_done, step = done, done + 1
            self.session.trial.step, self.session.trial.checkpoint = 0, None
        if not self._first:
            return m.Step(step, {}, None, last)
        self._workspace.bring_back()
        return step_of(self.session, step, metrics, last)

    @property
    def _reads_checkpoint(self) -> bool:
        return getattr(self.session.trial, "asked", True)

    def _steps_done(self, step: int, metrics: Mapping[str, Any]) -> int | None:
        """Agree with the other ranks on how many steps this resumed attempt has behind it."""
        self._may_start_over, a, done = False, self._assignment, None
        if self._first:
            # A command's reading of SWEEP_STEP cannot be seen, but for the name in its code.
            copy = self._workspace.copy
            may_know = a.job.settings.sweep.command and (
                not copy.exists or copy.snapshot.reads_step
            )
            done = step - 1 if self._reads_checkpoint or may_know else 0
        if done == 0:
            value = plain_metrics(metrics, a.metric).get(a.metric or "")
            saved = self._workspace.earlier.saved()
            done = going_on.steps_done(a.earlier, saved, value, self.session.progress)
        answer: int | None = self._link.ask(m.StartsOver(done))
        if answer == 0 and step > 1 and self._first:
            print("The task did not read its checkpoint, so it starts at step 1.", file=sys.stderr)
        return answer

    def _send_now(self, report: m.Step, offer: Offer | None) -> m.Verdict:
        return self._send_with(report, *self._take(offer) if offer else (None, 0.0))

    def _send_with(self, report: m.Step, write: Write | None, seconds: float = 0.0) -> m.Verdict:
        with self._phase("storing"):
            self._writer.wait()
            stored = self._store(report.step, write if self._first else None, seconds)
        report = replace(report, checkpoint=stored.checkpoint, checksum=stored.checksum)
        return self._ask(replace(report, size=stored.size, cost=stored.cost))

    def _ask(self, report: m.Step) -> m.Verdict:
        unfaithful = self.session.unfaithful
        if not (self._reads_checkpoint or self._offers):
            unfaithful = "the task does not read sweep.current_trial().checkpoint"
        waiting = m.Waiting(report.step, report.again)
        verdict: m.Verdict = self._link.ask(
            replace(report, unfaithful=unfaithful) if self._first else waiting
        )
        self._cheap = verdict.cheap
        return verdict

    def _make_room(self, verdict: m.Verdict, offer: Offer) -> None:
        with self._phase("storing"):
            if (dropped := self._writer.make_room(verdict.needed)) is not None:
                self._link.send(m.Stored(dropped))
            # A snapshot holds the weights and the optimizer's state.
            if memory.available() < 12 * offer.size:
                self._writer.wait()

    def _take(self, offer: Offer) -> tuple[Write | None, float]:
        started = time.monotonic()
        with self._phase("saving"):
            write = None if self._assignment.probe else offer.take()
        return write, time.monotonic() - started

    def _store(self, step: int, write: Write | None, seconds: float) -> m.Stored:
        if write is None or self._assignment.probe:
            return m.Stored(step)
        started = time.monotonic()
        with write() as folder:
            stored = self._workspace.keep_checkpoint(folder, step)
        return replace(stored, cost=seconds + time.monotonic() - started)

    @contextmanager
    def _phase(self, name: m.PhaseName) -> Iterator[None]:
        tell = self._link.send if self._first else lambda _: None
        tell(m.Phase(name))
        try:
            yield
        finally:
            tell(m.Phase("busy"))
