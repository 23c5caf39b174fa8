"""Drives the engine by hand: a real journal and searcher, no process, and a clock of its own."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.config.job import Job
from sweep.driver.checks import check_resumable
from sweep.driver.opening import opening_events
from sweep.driver.provenance import driver_started
from sweep.driver.warm_start import read_earlier, warm_start
from sweep.engine.engine import Engine
from sweep.engine.recorder import Clocks
from sweep.placement.model import Node
from sweep.placement.planner import plan
from sweep.policy.build import async_searcher_factory, make_policy, wrapped
from sweep.policy.earlier import by_sweep
from sweep.record.checkpoints import best_checkpoint
from sweep.record.events import Worker
from sweep.record.folder import Folder, checkpoint_path
from sweep.record.journal import Journal, load_state
from sweep.trial import messages as m


class SlowSearcher:
    """Holds back its answer while `busy`."""

    busy, asked = False, 0

    def __init__(self, job, state):
        self._searcher = async_searcher_factory(job, lambda: 0.0, by_sweep(state.prior))()

    def __getattr__(self, name):
        return getattr(self._searcher, name)

    def ask(self, question):
        self.asked += 1
        self._searcher.ask(question)

    def answer(self):
        return None if self.busy else self._searcher.answer()


class Driver:
    def __init__(self, stack, folder, slots, config, opening, policy, nodes):
        config = {"task": "t.fit", "searcher": "random", "space": {"x": "interval(0, 1)"}} | config
        if config.pop("textbook", True):  # two trials of a few steps then show a decision
            pruner = config.get("pruner", "asha")
            pruner = pruner if isinstance(pruner, dict) else {"name": pruner}
            config["pruner"] = {"name": "asha", "grace": 1} | pruner
        self.job = job = config.pop("job", None) or job_from_dict(config).with_dir(folder)
        self.journal = stack.enter_context(Journal(Folder(folder)))
        self.state, self.notices, self.kill = self.journal.state, [], stack.close
        started = driver_started(job)
        self.now = started.time = self.state.updated + 1000
        self.journal.append(started, *opening(job, self.state, self.now))
        self.searcher = SlowSearcher(job, self.state)
        policy = wrapped(policy, job) if policy else make_policy(job, self.searcher, self.state)
        slots = plan(nodes or [Node("n", "n", cpus=slots, gpus=slots)], job.settings)
        self.slept = 0  # by which the wall clock is ahead
        clocks = Clocks(lambda: self.now + self.slept, lambda: self.now)
        self.engine = Engine(job, self.journal, slots, policy, self, clocks=clocks)
        self.running, self.printed = {}, []

    def notice(self, text):
        self.notices.append(text)

    def output(self, number, line):
        self.printed.append((number, line))

    def event(self, event, state):
        pass

    def tick(self, state):
        pass

    def begin(self, gpu=None, host="", work=None):
        work = work or self.engine.assign()
        taken = {g for _, g in (*self.running.values(), *self.engine.planning.aside)}
        gpu = gpu or next(g for g in "01234567" if g not in taken)
        self.running[work.key] = work, gpu
        assert self.engine.hear(work.key, m.Started([Worker(0, "n", [gpu], host)])).go_on
        return work

    def report(self, number, step, loss, checkpoint=True, last=False, name="val/loss", **more):
        path = checkpoint_path(number, step, self.running[number][0].attempt)
        if checkpoint:
            self.journal.folder.write_bytes(f"{path}/step", str(step).encode())
            more["size"] = self.journal.folder.size(path)
        metrics = loss if isinstance(loss, dict) else {name: loss}
        message = m.Step(step, metrics, path if checkpoint else None, last, **more)
        return self.engine.hear(number, message).go_on

    def work(self, number, seconds, memory=0):
        self.now += seconds
        self.engine.hear(number, m.Usage(seconds, memory))

    def end(self, number, kind="returned", **details):
        self.engine.hear(number, m.Outcome(kind, **details))
        self.engine.hear(number, m.Released())
        del self.running[number]

    def run(self, *curve, **outcome):
        return self.fit(curve, **outcome)

    def fit(self, *curves, **outcome):
        """Run a trial that fits once for each curve."""
        work = self.begin()
        values = [(fit, loss) for fit, curve in enumerate(curves) for loss in curve]
        steps = list(enumerate(values, 1))[work.step :]
        if all(self.report(work.number, step, loss, fit=fit) for step, (fit, loss) in steps):
            self.end(work.number, **outcome)
        else:
            self.end(work.number, "stopped")
        return self.state.trials[work.number]

    def sweep(self, curve, start=0.0, pace=lambda params: 1.0, until=lambda: False, **more):
        """Run one attempt after another to the sweep's end. `curve` lists a point's losses."""
        while not (self.engine.over or until()):
            if not (work := self.engine.assign()):  # it has found that the space is used up
                assert self.engine.over
                break
            self.begin(work=work)
            self.now += start
            losses, kind = curve(work.params), "returned"
            for step in range(work.step + 1, len(losses) + 1):
                self.now += pace(work.params)
                if isinstance(loss := losses[step - 1], Exception):
                    kind = "failed"
                elif not self.report(work.number, step, loss, last=step == len(losses), **more):
                    kind = "stopped"
                if self.engine.out_of_time:
                    return self.engine.conclude()
                if kind != "returned":
                    break
            self.end(work.number, kind)
        return None if until() else self.engine.conclude()

    def checkpoints(self):
        return sorted(Path(self.journal.folder.location).glob("trials/*/checkpoints/*"))

    def warnings(self):
        """Give the texts by kind, as a reader finds them after the engine's next review."""
        self.now += 60
        self.engine.tick()
        return {d["kind"]: d["text"] for d in load_state(self.journal.folder).warnings}

    def checkpoint_step(self, trial):
        path = best_checkpoint(self.journal.folder, trial)
        return path and int(Path(path, "step").read_text())


def resuming(job, state, now):
    start = warm_start(job, {} if state.drivers else read_earlier(job), {}, {}, now)
    return start.events + opening_events(job, Folder(job.dir), state, (), now)


@pytest.fixture
def drive(tmp_path):
    with ExitStack() as stack:

        def start(slots=1, name="sweep", opening=resuming, policy=None, nodes=None, **config):
            own = stack.enter_context(ExitStack())
            start.last = own
            return Driver(own, tmp_path / name, slots, config, opening, policy, nodes)

        def answer(*overrides):
            """Kill the last driver, and resume its sweep with these overrides as `resume` does."""
            start.last.close()
            state = load_state(Folder(tmp_path / "sweep"))
            stored = Job.from_dict(state.driver.job)
            job = with_overrides(stored, list(overrides))
            check_resumable(stored, job, state)
            return start(job=job)

        start.answer = answer

        yield start
