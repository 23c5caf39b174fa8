"""Spares a trial the failures that are its GPU's: a bad one, or too small a share of one."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from sweep.engine.attempts import Attempt
from sweep.engine.decisions import Decisions
from sweep.engine.planning import Planning
from sweep.engine.recorder import Recorder
from sweep.errors import SweepError, UsageError
from sweep.placement.model import Gpu, Shape
from sweep.placement.sharing import larger_share
from sweep.placement.wording import amount, describe_shape, listing
from sweep.policy.gpu_health import GpuHealth
from sweep.policy.health import CHECK, Health
from sweep.policy.resuming import resets
from sweep.record import events as ev
from sweep.trial.messages import Outcome

_LEAST_ROOM = 0.75  # of its share of a GPU's memory, below which others have filled that GPU


class GpuFaults:
    def __init__(
        self,
        recorder: Recorder,
        planning: Planning,
        health: Health,
        decisions: Decisions,
        runs: Mapping[int, Attempt],
        warn: Callable[[str, str], None],
    ) -> None:
        self._recorder, self._state, self._runs = recorder, recorder.journal.state, runs
        self._planning, self._health, self._decisions = planning, health, decisions
        self._notice, self._warn = recorder.observer.notice, warn
        self._gpus = GpuHealth()
        self._shapes: dict[int, Shape] = {}  # of the attempts that have failed
        self._wronged: set[int] = set()  # failed trials that are yet to be reset
        self._recall()

    def is_aside(self, workers: Collection[ev.Worker]) -> bool:
        return any((each.node, gpu) in self._gpus.aside for each in workers for gpu in each.gpus)

    def explain(self, run: Attempt, outcome: Outcome) -> Outcome | None:
        """Act on how an attempt ended. Gives None if the trial is to go on at no cost."""
        key, cause = run.assignment.key, (outcome.cause or "").partition("\n")[0]
        if not run.gpus or outcome.kind not in ("failed", "misconfigured", "lost"):
            return outcome
        if self.is_aside(run.workers):
            return None
        if evidence := self._evidence(run, outcome):
            if not self._can_spare(evidence):
                self._bring_back(self._gpus.doubtful(), blameless=False)
            if self._can_spare(evidence):
                for gpu, seen in evidence.items():
                    self._set_aside(gpu, key, cause, seen, evident=True)
                return None
            self._bring_back(self._gpus.moved_from(key, cause), blameless=True)
        if outcome.out_of_memory and run.assignment.gpus < 1:
            self._give_more_room(run)
            return None
        if outcome.kind == "failed" and (evidence or not run.reported):
            self.note_failure(run, cause)
        if self.is_aside(run.workers):
            return None
        facts = "; ".join(f"{self._planning.name(gpu)} {seen}" for gpu, seen in evidence.items())
        return replace(outcome, cause=f"{cause} ({facts})") if facts else outcome

    def note_failure(self, run: Attempt, cause: str) -> None:
        self._shapes[run.assignment.key] = run.shape
        self._gpus.note_failure(run.assignment.key, run.gpus, cause, run.worked)
        self._review()

    def note_working(self, run: Attempt) -> None:
        """Note an attempt's first report."""
        self._gpus.note_working(run.gpus)
        for gpu in set(self._gpus.moved_from(run.assignment.key)) - set(run.gpus):
            if not (aside := self._gpus.aside[gpu]).proven:
                aside.proven, name = True, self._planning.name(gpu)
                text = f"{name} was set aside, and its trials ran elsewhere: {aside.cause}"
                self._warn("gpu", text)
        self._review()

    def tick(self) -> None:
        now = self._recorder.awake()
        rested = [gpu for gpu, aside in self._gpus.aside.items() if now >= aside.until]
        self._bring_back(rested, blameless=False)

    def try_another(self) -> None:
        """Before a sweep ends, see that its failures are not those of one GPU."""
        self._review(last_resort=True)
        self.reset_wronged()

    def reset_wronged(self) -> None:
        """Queue the trials that failed on a GPU now set aside, once their processes are gone."""
        if not self._wronged:
            return
        state, busy = self._state, [n for n in self._runs if n != CHECK]
        ending = {state.trials[n].point for n in busy if state.trials[n].finished}
        due = {number for number in self._wronged if state.trials[number].point not in ending}
        self._wronged -= due
        if due := {number for number in due if state.trials[number].can_be_retried}:
            events = resets(state, self._recorder.journal.folder, due, due, self._recorder.now())
            self._health.forgive(len(due))
            self._decisions.rerun(events)

    def stop_if_stranded(self, shapes: list[Shape]) -> None:
        """Stop the sweep if all the work that is left needs GPUs that are set aside."""
        fits = self._planning.fits
        if not shapes or any(fits(shape) or not fits(shape, without=()) for shape in shapes):
            return
        if doubtful := self._gpus.doubtful():
            self._gpus.drop_suspicion(doubtful)
            return self._bring_back(doubtful, blameless=False)
        causes = [f"  {self._planning.name(g)}: {a.cause}" for g, a in self._gpus.aside.items()]
        raise SweepError(
            f"The trials that are left need {describe_shape(shapes[0])}, which is more than there "
            "is without what was set aside:\n" + "\n".join(causes) + "\nThey have cost no budget."
        )

    def _recall(self) -> None:
        """Note where trials have worked and failed in earlier runs, whose nodes had other ids."""
        state, ids = self._state, {node.name: node.id for node in self._planning.plan.nodes}
        today = {node.id: ids.get(node.name) for seen in state.clusters for node in seen.nodes}
        tried = (trial for trial in state.trials if trial.attempts)
        for trial in sorted(tried, key=lambda trial: trial.attempts[-1].since):
            last = trial.attempts[-1]
            gpus = [(n, gpu) for w in last.workers if (n := today.get(w.node)) for gpu in w.gpus]
            if trial.reported_in == len(trial.attempts):
                self._gpus.note_working(gpus)
            elif gpus and trial.can_be_retried:
                with suppress(UsageError):  # it fits nowhere now, so it cannot run again
                    self._shapes[trial.number] = self._planning.shape_of(trial)
                    seconds = last.until - last.since
                    self._gpus.note_failure(trial.number, gpus, trial.cause or "", seconds)
        self._gpus.begin_run()

    def _evidence(self, run: Attempt, outcome: Outcome) -> dict[Gpu, str]:
        """List the GPUs that NVML or CUDA's error blames, with what is said of each."""
        states = run.usage.gpu_states if run.usage else {}
        shown = {
            (each.node, gpu): state
            for each in run.workers
            for gpu in each.gpus
            if (state := states.get((each.host, gpu)))
        }
        if faulty := {gpu: "has a fault that NVML shows" for gpu, s in shown.items() if s.faulty}:
            return faulty
        workers = [each for each in run.workers if outcome.rank in (None, each.rank)]
        failing = [(each.node, gpu) for each in workers for gpu in each.gpus]
        if outcome.device_fault:
            return dict.fromkeys(failing, "has reported a fault")
        shared = {gpu for other in self._runs.values() if other is not run for gpu in other.gpus}
        return {
            gpu: f"has {state.taken:.0%} of its memory taken by other processes"
            for gpu, state in shown.items()
            if outcome.out_of_memory and gpu in failing and gpu not in shared
            if 1 - state.taken < _LEAST_ROOM * min(run.assignment.gpus, 1)
        }

    def _can_spare(self, gpus: Collection[Gpu]) -> bool:
        without = {*self._gpus.aside, *gpus}
        return any(self._planning.fits(shape, without) for shape in self._planning.shapes)

    def _give_more_room(self, run: Attempt) -> None:
        number, before = run.assignment.number, run.assignment.gpus
        gpus = larger_share(before)
        self._recorder.record(ev.Resized(number, {"gpus": gpus}, time=self._recorder.now()))
        room = "a whole one" if gpus == 1 else amount(gpus)
        self._notice(
            f"Trial {number} ran out of memory in {amount(before)} of a GPU, and goes on with "
            f"{room}."
        )

    def _review(self, last_resort: bool = False) -> None:
        self._bring_back(self._gpus.cleared(), blameless=True)
        seen = "has failed its last trials" if last_resort else "fails its trials"
        for (key, cause), gpus in self._gpus.suspects(last_resort).items():
            if self._planning.fits(self._shapes[key], {*self._gpus.aside, *gpus}):
                for gpu in gpus:
                    self._set_aside(gpu, key, cause, seen, evident=False)

    def _set_aside(self, gpu: Gpu, key: int, cause: str, seen: str, evident: bool) -> None:
        trials = self._gpus.set_aside(gpu, key, cause, evident, self._recorder.awake())
        self._planning.set_aside(self._gpus.aside)
        self._health.forget_checks()
        self._wronged |= trials - {CHECK}
        self._notice(
            f"{self._planning.name(gpu)} {seen}, and is set aside: {cause}\n"
            "What failed there runs again elsewhere, at no cost to the budget."
        )

    def _bring_back(self, gpus: list[Gpu], blameless: bool) -> None:
        for gpu in gpus:
            self._gpus.bring_back(gpu, blameless)
        if gpus:
            self._planning.set_aside(self._gpus.aside)
            names = listing([self._planning.name(gpu) for gpu in gpus])
            why = "The error is not the GPU's, as it occurs elsewhere too. " * blameless
            self._notice(f"{why}Trials may use {names} again.")
