"""The dispatcher and its slots, with the test in the place of the cluster and the supervisors."""

from itertools import count

import pytest

from support.without_ray import FakeCluster
from sweep.engine.dispatch import Dispatcher
from sweep.errors import SweepError, UsageError
from sweep.placement.model import Node
from sweep.processes.tree import FENCE
from sweep.record.events import Worker
from sweep.trial import messages as m

A, B, C = (Node(name, name, cpus=2, gpus=1) for name in "abc")
COMING = Node("next", "next", cpus=2, gpus=1, live=False)
GO, LOST = m.Verdict(True), m.Outcome("lost", "gone", "Ray's words")


class Rig:
    def __init__(self, driver, nodes):
        self.driver, self.state, self.notices = driver, driver.state, driver.notices
        self.cluster, self._names = FakeCluster(nodes), map(str, count())
        self.dispatcher = Dispatcher(driver.engine, self.cluster)
        self.hear = self.dispatcher.hear

    def requests(self):
        """All that are made now, by name."""
        made = {}
        while request := self.dispatcher.request(name := next(self._names)):
            made[name] = request
        return made

    def places(self):
        """The same, as the name of the request for each set of whole nodes."""
        return {"".join(n.id for n in r.nodes): name for name, r in self.requests().items()}

    def start(self, name, node="a"):
        [work] = self.hear(name, [])
        assert self.hear(name, [m.Started([Worker(0, node, ["0"])])]) == [GO]
        return work

    def finish(self, name):
        assert self.hear(name, [m.Outcome("returned", returned=0.5), m.Released()]) is None

    def wait(self, seconds=3):
        self.driver.now += seconds
        self.dispatcher.tick()


@pytest.fixture
def rig(drive):
    return lambda *nodes, **config: Rig(drive(nodes=list(nodes), **config), nodes)


@pytest.mark.parametrize(
    ("limits", "slots"), [({}, 3), ({"trials": 2}, 2), ({"concurrency": 1}, 1)]
)
def test_it_asks_for_as_many_slots_as_fit_and_are_needed(rig, limits, slots):
    sweep = rig(A, B, C, sweep=limits)
    requests = sweep.requests()
    assert len(requests) == slots
    assert {(r.shape.cpus, r.shape.gpus, r.nodes) for r in requests.values()} == {(2, 1, ())}


def test_the_trial_goes_to_the_slot_that_comes_first(rig):
    sweep = rig(A, B)
    _, second = sweep.requests()
    assert sweep.state.trials == []
    assert sweep.start(second).number == 0 and sweep.dispatcher.wants_idle_slots


def test_a_request_has_the_labels_and_the_libraries_that_trials_have_imported(rig):
    fast = Node("a", "a", 2, 1, labels={"disk": "ssd"})
    sweep = rig(fast, B, mode="torch_trainer", resources={"labels": {"disk": "ssd"}})
    [(name, first)] = sweep.requests().items()
    sweep.start(name)
    sweep.hear(name, [m.Outcome("returned", returned=0.5, libraries=("torch",)), m.Released()])
    [second] = sweep.requests().values()
    assert (first.mode, first.labels) == ("torch_trainer", {"disk": "ssd"})
    assert (first.libraries, second.libraries) == ((), ("torch",))


def test_verdicts_are_passed_on_and_the_slot_is_held_until_the_processes_are_gone(rig):
    sweep = rig(A, sweep={"trials": 2})
    for loss, go_on in ((0.1, True), (0.9, False)):
        [name] = sweep.requests()
        sweep.start(name)
        step = m.Step(1, {"val/loss": loss}, None, False, progress=0.5)
        assert sweep.hear(name, [m.Printed(["hello"]), step]) == [m.Verdict(go_on)]
        assert sweep.hear(name, [m.Outcome("returned" if go_on else "stopped")]) == []
        assert (sweep.requests(), sweep.dispatcher.over) == ({}, False)
        assert sweep.hear(name, [m.Released()]) is None
    assert sweep.dispatcher.over
    assert sweep.driver.printed == [(0, "hello"), (1, "hello")]


def test_a_slot_is_kept_while_the_searcher_thinks(rig):
    sweep = rig(A)
    [name] = sweep.requests()
    sweep.driver.searcher.busy = True
    assert (sweep.hear(name, []), sweep.requests()) == ([], {})
    sweep.driver.searcher.busy = False
    assert sweep.start(name).number == 0


def test_an_overdue_trial_is_halted_and_the_other_goes_on(rig):
    sweep = rig(A, B, sweep={"trial_timeout": 100})
    hung, healthy = sweep.requests()
    sweep.start(hung)
    sweep.start(healthy, "b")
    assert sweep.hear(hung, [m.Usage(101)]) == [m.Halt()]
    assert sweep.hear(healthy, [m.Usage(99)]) == []
    assert [trial.status for trial in sweep.state.trials] == ["timed_out", "running"]


def test_the_newest_requests_are_withdrawn_once_no_trial_is_left_for_them(rig):
    sweep = rig(A, B, C, sweep={"trials": 3})
    first, second, third = sweep.requests()
    waiting = {second: False, third: False}
    sweep.start(first)
    assert sweep.dispatcher.withdraw({first: True} | waiting) == []
    sweep.finish(first)
    assert sweep.dispatcher.withdraw(waiting) == []
    sweep.cluster.present = [A]
    sweep.wait()
    assert sweep.dispatcher.withdraw({}) == []  # Tune does not know of them yet
    assert sweep.dispatcher.withdraw(waiting) == [third]
    assert sweep.dispatcher.withdraw({second: False}) == []


def test_a_slot_that_is_there_is_used_before_one_that_is_awaited(rig):
    sweep = rig(A, B)
    awaited, there = sweep.requests()
    sweep.cluster.present = [A]
    sweep.wait()
    sweep.start(there)
    assert sweep.dispatcher.withdraw({awaited: False, there: True}) == [awaited]


def test_an_idle_slot_is_given_back_when_the_space_is_used_up(rig):
    sweep = rig(A, B, C, space={"x": [1, 2]})
    first, second, third = sweep.requests()
    sweep.start(first)
    sweep.start(second, "b")
    assert sweep.hear(third, []) == []  # only now does the searcher say so
    assert sweep.hear(third, []) is None
    assert sweep.requests() == {}


def test_whole_nodes_are_asked_for_once_each_and_free_ones_first(rig):
    sweep = rig(A, B, C, isolation="node")
    sweep.cluster.busy = {"a"}
    sweep.wait()
    assert list(sweep.places()) == ["b", "c", "a"]


def test_spread_trials_share_no_node(rig):
    nodes = (A, B, C, Node("d", "d", 2, 1), Node("e", "e", 2, 1))
    sweep = rig(*nodes, mode="torch_trainer", isolation="spread", resources={"workers": 2})
    first, second = sweep.places()
    assert len(first) == len(second) == 2
    assert set(first).isdisjoint(second)


def test_the_node_just_left_is_asked_for_again_though_it_still_looks_busy(rig):
    sweep = rig(A, B, isolation="node", sweep={"concurrency": 1})
    name = sweep.places()["a"]
    sweep.start(name)
    sweep.cluster.busy = {"a"}
    sweep.wait()
    sweep.finish(name)
    assert list(sweep.places()) == ["a"]


@pytest.mark.parametrize(
    ("busy", "granted", "moves"), [("a", False, True), ("a", True, False), ("ab", False, False)]
)
def test_a_request_behind_other_work_moves_to_a_free_node(rig, busy, granted, moves):
    sweep = rig(A, B, isolation="node", sweep={"concurrency": 1})
    name = sweep.places()["a"]
    sweep.cluster.busy = set(busy)
    sweep.wait(3)
    assert sweep.dispatcher.withdraw({name: granted}) == []
    sweep.wait(3)
    assert sweep.dispatcher.withdraw({name: granted}) == [name] * moves
    assert list(sweep.places()) == ["b"] * moves


def test_a_node_that_the_autoscaler_adds_is_asked_for_again_by_its_id(rig):
    sweep = rig(A, COMING, isolation="node")
    (_, live), (name, coming) = sweep.requests().items()
    assert (live.nodes, live.excluded) == ((A,), ())
    assert (coming.nodes, coming.excluded) == ((COMING,), ("a",))
    assert sweep.dispatcher.withdraw({name: False}) == []
    assert (sweep.hear(name, []), sweep.state.trials) == (None, [])
    sweep.cluster.present = [A, B]
    sweep.wait()
    assert sweep.start(sweep.places()["b"], "b").number == 0


def test_a_node_that_joins_is_journalled_and_used(rig):
    sweep = rig(A)
    sweep.start(*sweep.requests())
    sweep.wait()
    sweep.cluster.present.append(B)
    sweep.wait()
    assert sweep.start(*sweep.requests(), "b").number == 1
    assert [seen.concurrency for seen in sweep.state.clusters] == [1, 2]


def test_a_trial_may_start_on_a_node_that_joined_since_the_last_look(rig):
    sweep = rig(A, COMING)
    _, name = sweep.requests()
    sweep.cluster.present = [A, B]
    assert sweep.start(name, "b").number == 0


def test_a_request_for_a_lost_node_is_withdrawn(rig):
    sweep = rig(A, B, isolation="node")
    places = sweep.places()
    sweep.cluster.present = [B, C]
    sweep.wait()
    assert sweep.dispatcher.withdraw(dict.fromkeys(places.values(), False)) == [places["a"]]
    assert list(sweep.places()) == ["c"]


def test_a_trial_on_the_only_node_waits_for_another_and_goes_on_from_its_checkpoint(rig):
    sweep = rig(A, isolation="node")
    [name] = sweep.requests()
    sweep.start(name)
    sweep.driver.journal.folder.write_bytes("kept/step", b"1")
    sweep.hear(name, [m.Step(1, {"val/loss": 0.5}, "kept", False)])
    sweep.cluster.present = []
    for _ in range(2):  # Tune may tell of one death twice
        sweep.dispatcher.lose(name, LOST)
    sweep.wait(FENCE)
    sweep.wait(6)
    assert (sweep.requests(), sweep.dispatcher.over) == ({}, False)
    assert "Waiting for a node with 2 CPUs and 1 GPU to join" in sweep.notices[0]
    sweep.cluster.present = [B]
    sweep.wait()
    again = sweep.start(sweep.places()["b"], "b")
    assert (again.number, again.attempt, again.step, again.checkpoint) == (0, 2, 1, "kept")


@pytest.mark.parametrize("answers", [True, False])
def test_a_lost_trial_and_its_slot_wait_until_its_processes_are_surely_gone(rig, answers):
    sweep = rig(A)
    [name] = sweep.requests()
    sweep.start(name)
    sweep.cluster.silent = {"a"}
    sweep.dispatcher.lose(name, LOST)
    [name] = sweep.requests()
    sweep.wait(FENCE - 1)
    assert sweep.hear(name, []) == []
    if answers:
        sweep.cluster.silent = set()
    sweep.wait(0 if answers else 1)
    again = sweep.start(name)
    assert (again.number, again.attempt) == (0, 2)


def test_an_embedded_ray_that_dies_is_not_waited_for(rig):
    sweep = rig(A)
    sweep.cluster.present, sweep.cluster.embedded = [], True
    with pytest.raises(SweepError, match="The embedded Ray died"):
        sweep.wait()


def test_supervisors_that_never_start_end_the_sweep_with_rays_words(rig):
    sweep = rig(A, sweep={"retries": 0})
    for _ in range(3):
        sweep.dispatcher.lose(*sweep.requests(), LOST)
    with pytest.raises(SweepError, match="keeps failing to start a worker.\nRay's words"):
        sweep.dispatcher.lose(*sweep.requests(), LOST)
    assert sweep.state.trials == []


@pytest.mark.parametrize(
    ("node", "awaited"), [(A, "other work to free"), (COMING, "the autoscaler to add")]
)
def test_the_wait_for_a_slot_is_said_once_and_has_a_limit(rig, node, awaited):
    sweep = rig(node, cluster={"wait": 60}, resources={"gpus": 1})
    sweep.requests()
    sweep.wait(0)
    sweep.wait(4)
    assert sweep.notices == []
    sweep.wait(2)
    sweep.wait(53)
    [notice] = sweep.notices
    assert notice.startswith(f"Waiting for {awaited} 2 CPUs and 1 GPU")
    with pytest.raises(UsageError, match=f"(?s)Waited 60 s for {awaited}.*cluster.wait="):
        sweep.wait(2)


def test_the_wait_ends_when_a_slot_is_granted_and_starts_afresh_after_it(rig):
    sweep = rig(A, cluster={"wait": 60})
    [name] = sweep.requests()
    sweep.wait(0)
    sweep.wait(59)
    sweep.dispatcher.withdraw({name: True})
    sweep.wait(500)  # its supervisor is slow to start
    sweep.start(name)
    sweep.finish(name)
    sweep.wait(0)
    sweep.wait(59)
    assert len(sweep.notices) == 2


def test_a_silent_supervisor_is_named_once_and_one_that_is_awaited_never(rig):
    sweep = rig(A, B, C)
    silent, talking, _ = sweep.requests()
    sweep.start(silent)
    sweep.start(talking, "b")
    sweep.wait(599)
    sweep.hear(talking, [])
    assert sweep.dispatcher.unresponsive() == []
    sweep.wait(2)
    assert sweep.dispatcher.unresponsive() == [silent]
    assert sweep.dispatcher.unresponsive() == []
