"""Bad GPUs, sizes and shares, with the test in the place of Ray and of the trials."""

from itertools import count

import pytest

from support.without_ray import FakeCluster
from sweep.engine.dispatch import Dispatcher
from sweep.errors import SweepError
from sweep.placement.model import Node
from sweep.policy.base import Policy, Start
from sweep.policy.gpu_health import FIRST_REST
from sweep.record.events import GpuUse, Worker
from sweep.trial import messages as m

GIB = 2**30
ECC = m.Outcome("failed", "RuntimeError: uncorrectable ECC error", device_fault=True)
FULL = m.Outcome("failed", "Out of memory: CUDA", out_of_memory=True)
BUG = m.Outcome("failed", "RuntimeError: error 7")
DONE = m.Outcome("returned", returned=0.5)
SHARED = {"isolation": "shared"}


class Rig:
    """One node, which gives out its GPUs as Ray does: the first whole ones, or the fullest."""

    def __init__(self, driver, node):
        self.driver, self.state, self.notices = driver, driver.state, driver.notices
        self.dispatcher = Dispatcher(driver.engine, FakeCluster([node]))
        self._node, self._left, self._names = node.id, [1.0] * node.gpus, map(str, count())
        self.requests, self.gpus, self.work, self.started = {}, {}, {}, []

    def settle(self):
        """Let all happen that needs no trial to end. Gives the GPUs of each running trial."""
        for _ in range(12):
            self.dispatcher.tick()
            while request := self.dispatcher.request(name := next(self._names)):
                self.requests[name] = request
            for name in self.dispatcher.withdraw({n: n in self.gpus for n in self.requests}):
                self._give_back(name)
            for name, request in list(self.requests.items()):
                if name not in self.work and self._grant(name, request.shape):
                    holding = [m.Holding((self._node, self.gpus[name][0]))] * request.holder
                    self._hear(name, holding)
        return {work.key: "".join(self.gpus[name]) for name, work in self.work.items()}

    def end(self, key, outcome=DONE, seconds=1, **usage):
        name = next(name for name, work in self.work.items() if work.key == key)
        del self.work[name]
        self._hear(name, [m.Usage(seconds, 0, {"busy": 1}, **usage), outcome, m.Released()])
        return self.settle()

    def end_on(self, gpu, outcome=DONE):
        self.end(next(key for key, gpus in self.settle().items() if gpus == gpu), outcome)

    def finish(self, outcome_of=lambda work, gpus: DONE, **usage):
        """End the oldest trial, until none is left."""
        while running := self.settle():
            work = next(iter(self.work.values()))
            self.end(work.key, outcome_of(work, running[work.key]), **usage)
        assert self.dispatcher.over
        return [trial.status for trial in self.state.trials]

    def _hear(self, name, news):
        if (orders := self.dispatcher.hear(name, news)) is None:
            return self._give_back(name)
        for work in orders:
            gpus, each = self.gpus[name], len(self.gpus[name]) // work.workers
            ranks = range(work.workers)
            workers = [Worker(r, self._node, gpus[r * each :][:each], "host") for r in ranks]
            if self.dispatcher.hear(name, [m.Started(workers)]) == [m.Verdict(True)]:
                self.work[name] = work
                self.started.append(work.key)
            else:
                self._hear(name, [m.Outcome("stopped"), m.Released()])

    def _grant(self, name, shape):
        share, number = min(shape.gpus, 1), shape.workers * max(int(shape.gpus), 1)
        able = sorted((left, gpu) for gpu, left in enumerate(self._left) if left >= share - 1e-9)
        if name not in self.gpus and len(able) >= number:
            self.gpus[name] = [str(gpu) for _, gpu in able[:number]]
            self._change(name, -1)
        return name in self.gpus

    def _give_back(self, name):
        self._change(name, +1)
        del self.requests[name]
        self.gpus.pop(name, None)

    def _change(self, name, sign):
        for gpu in self.gpus.get(name, ()):
            self._left[int(gpu)] += sign * min(self.requests[name].shape.gpus, 1)


@pytest.fixture
def rig(drive):
    def start(gpus, cpus=None, trials=8, sizes=(), sweep=None, node_id="n", **config):
        node = Node(node_id, "host", cpus or 8 * gpus, gpus)
        sweep = {"trials": len(sizes) or trials, "direction": "min", **(sweep or {})}
        if sizes:
            config["space"] = {"x": "interval(0, 1)", "n": sorted(set(sizes))}
            config["resources"] = {"gpus": "${n}"}
            sweep["first_points"] = [{"n": n} for n in sizes]
        return Rig(drive(nodes=[node], pruner="none", sweep=sweep, **config), node)

    return start


def failing_on(bad, outcome):
    return lambda work, gpus: outcome if bad in gpus else DONE


@pytest.mark.parametrize("outcome", [ECC, BUG, FULL])
@pytest.mark.parametrize("bad", "01")
@pytest.mark.parametrize(
    "config", [{}, {"sweep": {"concurrency": 1}}, {"isolation": "node"}, {"cpus": 1}, SHARED]
)
def test_a_gpu_that_fails_every_trial_costs_none(rig, outcome, bad, config):
    sweep = rig(2, **config)
    assert sweep.finish(failing_on(bad, outcome)) == ["completed"] * 8
    if len(sweep.started) > 8:
        assert f"GPU {bad} of host was set aside" in sweep.state.warnings[-1]["text"]


def test_a_bad_gpu_takes_no_points_while_the_good_one_is_slow_to_report(rig):
    sweep = rig(2, trials=20)
    while "1" in (running := sweep.settle()).values():
        sweep.end(max(running), BUG)
    assert sweep.finish(failing_on("1", BUG)) == ["completed"] * 20


def test_the_repeats_of_a_point_that_met_a_bad_gpu_all_run(rig):
    sweep = rig(2, trials=3, sweep={"repeats": 2, "equal_repeats": True})
    assert sweep.finish(failing_on("1", BUG)) == ["completed"] * 6


@pytest.mark.parametrize(
    ("seconds", "fails", "status", "started"),
    [
        (1, failing_on("1", BUG), "completed", [0, 1, 1]),
        (1, lambda work, _: BUG if work.key == 1 else DONE, "failed", [0, 1, 1]),
        (3600, failing_on("1", BUG), "failed", [0, 1]),
    ],
)
def test_a_gpus_only_trial_gets_one_short_try_elsewhere(rig, seconds, fails, status, started):
    sweep = rig(2, trials=2)
    sweep.settle()
    sweep.end(1, BUG, seconds=seconds)
    assert (sweep.finish(fails), sweep.started) == (["completed", status], started)
    assert bool(sweep.state.warned) == (status == "completed")


@pytest.mark.parametrize("trials", [3, 8])
@pytest.mark.parametrize(
    ("fails", "status"),
    [
        (failing_on("1", BUG), "completed"),
        (lambda work, _: BUG if work.key == 1 else DONE, "failed"),
    ],
)
def test_a_resume_knows_what_failed_on_a_gpu_before(rig, trials, fails, status):
    sweep = rig(2, trials=trials)
    sweep.settle(), sweep.end(1, BUG), sweep.end(0), sweep.driver.kill()
    sweep = rig(2, trials=trials, node_id="restarted")
    sweep.driver.now += 60
    assert sweep.finish(fails) == ["completed", status, *["completed"] * (trials - 2)]


def test_a_gpu_that_worked_before_a_resume_is_suspected_as_soon_as_a_new_one(rig):
    sweep = rig(2, trials=12)
    sweep.settle(), sweep.end(0), sweep.end(1), sweep.driver.kill()
    sweep = rig(2, trials=12)
    sweep.driver.now += 60
    sweep.end_on("0"), sweep.end_on("1", BUG), sweep.end_on("1", BUG)
    assert sweep.driver.engine.planning.aside == {("n", "1")}


def test_a_sweep_resumes_where_a_failed_trial_no_longer_fits(rig):
    class Large(Policy):
        def next(self, view):
            return Start({"x": 0.5}, resources={} if view.record.trials else {"gpus": 3})

    sweep = rig(3, trials=3, policy=Large())
    sweep.finish(lambda work, _: DONE if work.key else BUG), sweep.driver.kill()
    sweep = rig(2, trials=4)
    sweep.driver.now += 60
    assert sweep.finish() == ["failed", *["completed"] * 3]


def test_a_sound_gpu_does_not_vouch_for_the_one_that_it_failed_with(rig):
    sweep = rig(4, sizes=[2, *[1] * 10])
    assert sweep.finish(failing_on("0", BUG)) == ["completed"] * 11


def test_a_gpu_that_goes_bad_near_the_end_costs_no_trial(rig):
    sweep = rig(2, trials=6)
    statuses = sweep.finish(lambda work, gpus: BUG if gpus == "1" and work.key > 1 else DONE)
    assert statuses == ["completed"] * 6 and len(sweep.started) > 6


def test_a_bad_point_is_not_tried_on_every_idle_gpu(rig):
    sweep = rig(4, trials=2)
    sweep.settle()
    sweep.end(0)
    sweep._left[0] = 0  # other work takes the one GPU that has worked
    assert (sweep.finish(lambda *_: BUG), sweep.started) == (["completed", "failed"], [0, 1, 1])


def test_the_slot_of_a_gpu_that_is_set_aside_goes_to_no_waiting_request(rig):
    sweep = rig(3, sweep={"concurrency": 2})
    sweep.settle()
    sweep._hear(next(iter(sweep.work)), [DONE, m.Released()])
    assert sweep.dispatcher.request("waiting") and sweep.dispatcher.wants_idle_slots
    sweep._hear(list(sweep.work)[1], [ECC, m.Released()])
    assert not sweep.dispatcher.wants_idle_slots


def test_failures_that_other_gpus_share_are_the_points(rig):
    sweep = rig(2, trials=12)
    statuses = sweep.finish(lambda work, _: BUG if work.key in (1, 3, 5, 7) else DONE)
    assert [n for n, status in enumerate(statuses) if status == "failed"] == [1, 3, 5, 7]
    assert sweep.driver.engine.planning.aside == set() and sweep.state.warned == []


@pytest.mark.parametrize(("taken", "status"), [(0.9, "completed"), (0.05, "failed")])
def test_running_out_of_memory_is_not_the_points_fault_on_a_filled_gpu(rig, taken, status):
    sweep = rig(2, trials=2)
    sweep.settle()
    sweep.end(1, FULL, seconds=3600, gpu_states={("host", "1"): m.GpuState(taken)})
    assert sweep.finish() == ["completed", status]
    assert any("90% of its memory taken" in text for text in sweep.notices) == (taken > 0.5)


def test_only_the_failing_ranks_gpu_is_set_aside(rig):
    sweep = rig(4, mode="torch_trainer", resources={"workers": 3})
    assert sweep.settle() == {0: "012"}
    assert sweep.end(0, m.Outcome("failed", "ECC", device_fault=True, rank=1)) == {0: "023"}


def test_the_only_gpu_is_not_set_aside_but_is_named(rig):
    sweep = rig(1)
    assert set(sweep.finish(lambda *_: ECC)) == {"failed"}
    with pytest.raises(SweepError, match="GPU 0 of host has reported a fault"):
        sweep.driver.engine.conclude()


def test_a_gpu_is_tried_again_ever_more_rarely(rig):
    sweep = rig(2)
    sweep.settle()
    assert sweep.end(1, ECC) == {0: "0"}
    sweep.driver.now += FIRST_REST
    assert sweep.settle() == {0: "0", 1: "1"}
    assert sweep.end(1, BUG) == {0: "0"}
    sweep.driver.now += FIRST_REST
    assert sweep.settle() == {0: "0"}
    sweep.driver.now += FIRST_REST
    assert sweep.settle() == {0: "0", 1: "1"}


def test_trials_that_need_the_bad_gpu_are_left_for_a_resume(rig):
    sweep = rig(2, sizes=[1, 1, 2, 1])
    with pytest.raises(SweepError, match="(?s)need 2 GPUs.*GPU 1 of host: RuntimeError"):
        sweep.finish(failing_on("1", ECC))
    assert [t.status for t in sweep.state.trials] == [*["completed"] * 2, "pending", "completed"]


def test_a_task_that_breaks_is_not_sent_round_the_gpus_for_ever(rig):
    def outcome_of(work, gpus):
        assert len(sweep.started) < 30
        return DONE if work.key in range(3) else BUG

    sweep = rig(3, sizes=[1, 2, 1, 2, 2], sweep={"concurrency": 1})
    sweep.finish(outcome_of)
    with pytest.raises(SweepError, match="the task or its environment is broken"):
        sweep.driver.engine.conclude()


def test_two_unlike_errors_do_not_set_a_gpu_aside(rig):
    sweep = rig(2, trials=12)
    sweep.end_on("0"), sweep.end_on("1", BUG)
    sweep.end_on("1", m.Outcome("failed", "OSError: stale"))
    assert not sweep.driver.engine.planning.aside


def test_small_trials_fill_the_gap_and_then_let_a_large_one_in(rig):
    sweep = rig(4, sizes=[1, 4, *[1] * 10])
    assert sweep.settle() == {0: "0", 2: "1", 3: "2", 4: "3"}
    assert len(sweep.state.trials) == 5
    assert [sweep.end(number) for number in (0, 2, 3, 4)][-2:] == [{4: "3"}, {1: "0123"}]
    assert sorted(sweep.end(1)) == [5, 6, 7, 8]


def test_few_points_are_chosen_ahead_and_none_one_at_a_time(rig):
    sweep = rig(4, sizes=[3] * 10 + [1])
    assert (sweep.settle(), len(sweep.state.trials)) == ({0: "012"}, 5)
    sweep = rig(4, sizes=[1, 2, 1], sweep={"concurrency": 1}, name="other")
    assert (sweep.settle(), len(sweep.state.trials)) == ({0: "0"}, 1)


@pytest.mark.parametrize(("following", "kept"), [(1, True), (2, False)])
def test_a_slot_stays_warm_while_the_searcher_thinks_if_the_size_suits(rig, following, kept):
    sweep = rig(2, sizes=[1, following, 2], sweep={"concurrency": 1})
    sweep.settle()
    before, sweep.driver.searcher.busy = list(sweep.requests), True
    assert (sweep.end(0), list(sweep.requests)) == ({}, before)
    sweep.driver.searcher.busy = False
    assert (list(sweep.settle()), list(sweep.requests) == before) == ([1], kept)


def test_a_chosen_trial_can_be_stopped_before_it_has_a_slot(rig):
    sweep = rig(2, sizes=[1, 2])
    sweep.settle()
    sweep.driver.engine.decisions.stop(1, "request")
    assert (sweep.finish(), sweep.started) == (["completed", "pruned"], [0])


def test_a_policy_may_give_a_trial_resources_and_one_that_fits_nowhere_fails(rig):
    class Growing(Policy):
        def next(self, view):
            return Start({"x": 0.5}, resources={"gpus": len(view.record.trials) + 1})

    sweep, sizes = rig(2, trials=3, policy=Growing()), []
    statuses = sweep.finish(lambda work, gpus: sizes.append(len(gpus)) or DONE)
    assert (sizes[:2], statuses) == ([1, 2], ["completed", "completed", "failed"])
    assert "needs 3 GPUs on one node" in sweep.state.trials[2].cause


@pytest.mark.parametrize(
    ("use", "config", "at_once"),
    [
        (GpuUse(0.2, 4 * GIB, 80 * GIB), {}, 4),
        (GpuUse(0.01, GIB, 80 * GIB), {}, 8),
        (GpuUse(0.1, 30 * GIB, 80 * GIB), {}, 2),
        (GpuUse(0.9, GIB, 80 * GIB), {}, 1),
        (GpuUse(None, 50 * GIB, 80 * GIB), {}, 1),
        (GpuUse(0.01, GIB, 80 * GIB), {"cpus": 3}, 3),
        (GpuUse(0.01, GIB, 80 * GIB), {"sweep": {"concurrency": 5}}, 5),
        (None, {}, 2),
    ],
)
def test_as_many_share_a_gpu_as_fit_and_pay_and_a_resume_knows(rig, use, config, at_once):
    sweep = rig(1, trials=20, **SHARED, **config)
    for number in range(3):
        assert list(sweep.settle()) == [number]
        sweep.end(number, gpu=use)
    assert len(sweep.settle()) == at_once
    sweep.driver.kill()
    sweep = rig(1, trials=20, **SHARED, **config)
    sweep.driver.now += 60
    assert len(sweep.settle()) == at_once


def test_a_check_that_outgrows_its_share_is_no_sign_of_a_broken_task(rig):
    sweep = rig(1, trials=6, resources={"gpus": 0.5}, **SHARED)

    def outcome_of(work, gpus):
        return (FULL if work.gpus < 1 else DONE) if work.probe else BUG if work.key else DONE

    assert sweep.finish(outcome_of) == ["completed", *["failed"] * 5]
    sweep.driver.engine.conclude()


def test_a_trial_out_of_memory_gets_more_room_and_fails_only_on_a_whole_gpu(rig):
    sweep, shares = rig(2, trials=70, resources={"gpus": 0.2}, **SHARED), []

    def outcome_of(work, gpus):
        shares.extend([work.gpus] * (work.key == 0))
        return FULL if work.key == 0 else DONE

    assert sweep.finish(outcome_of) == ["failed", *["completed"] * 69]
    assert shares == [0.2, 0.4, 0.8, 1]
    assert sweep.started[-1] != 0  # it did not wait for all others


def test_a_resume_goes_on_with_the_larger_share(rig):
    config = {"trials": 1, "resources": {"gpus": 0.25}, **SHARED}
    sweep = rig(1, **config)
    sweep.settle(), sweep.end(0, FULL), sweep.driver.kill()
    sweep = rig(1, **config)
    sweep.driver.now += 60
    assert sweep.settle() and [work.gpus for work in sweep.work.values()] == [0.5]
