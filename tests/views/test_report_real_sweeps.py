"""The reports that sweeps write themselves, with the real engine and real trial processes."""

from contextlib import nullcontext

import pytest

from support.project import Project, finish
from support.tasks import wait_for
from support.without_ray import FakeCluster
from sweep.driver import connecting
from sweep.placement.model import Node
from sweep.trial.messages import RankLocation

pytestmark = pytest.mark.slow

RED, YELLOW = "rgb(217, 69, 58)", "rgb(242, 209, 124)"


def test_a_diverged_trial_shows_its_one_value(tmp_path, without_ray, report):
    project = Project(tmp_path, acts={"1:2": "nan"}, sweep={"trials": 3})
    project.run_here()
    x = project.status()["trials"][1]["params"]["x"]
    report.page.goto(f"file://{project.dir}/report.html")
    report.drawn.click("#only-diverged")
    assert report.column("Cause") == ["val/loss is NaN or infinite at step 2"]
    assert "ended badly" in report.text("#history-note")
    assert report.trials_in("#parallel", "bad") == report.trials_in("figure > div", "bad") == {1}
    assert report.tooltip("#curves .point").startswith("Trial 1, step 1: ")
    report.click_on("#curves .point")
    assert report.text("#selected h2") == "Trial 1, diverged"
    _, dots = report.traces("#trial-curve", "trial 1")
    assert (dots["x"], dots["y"]) == ([1, None], [pytest.approx(x + 1, 1e-5), None])
    assert f"x={x}" in report.texts("#trial-details code")


def test_an_open_page_follows_its_sweep_to_the_end(tmp_path, report):
    project = Project(
        tmp_path, acts={"1:2": "wait_for_gate"}, sweep={"trials": 3, "concurrency": 1}
    )
    page = report.page
    with project.started(*project.arguments(), ray=False) as process:
        project.wait_for(process, "at gate")
        wait_for((project.dir / "report.html").exists)
        page.goto(f"file://{project.dir}/report.html")
        page.wait_for_selector("#row-1:has-text('running')")
        assert "so far" in report.text("#winner")
        report.filter("trial>0")
        page.press("#row-1", "Enter")
        page.focus("#trial-metrics button")
        page.evaluate("window.same = true")
        (tmp_path / "gate").touch()
        finish(process)
    page.wait_for_selector(".badge.finished")
    assert report.text("#selected h2") == "Trial 1, completed"
    assert report.traces("#trial-curve", "trial 1")[0]["x"] == [1, 2, 3, None]
    assert report.trials_in("#timeline") == {1, 2} and report.focused == "val/loss"
    assert f"trial {project.status()['best']['number']} at step 3" in report.text("#winner")
    assert page.evaluate("window.same")


@pytest.fixture
def two_nodes(without_ray, fork_servers, monkeypatch):
    """Each has one CPU, and a trial goes to the first that is free."""
    nodes, last, take = [Node(name, name, cpus=1, gpus=0) for name in "ab"], {}, fork_servers.take

    def take_on_a_free_node(_):
        name = next(n.id for n in nodes if n.id not in last or last[n.id] in fork_servers.idle)
        server = take(RankLocation(name, [], 0, 0, 1))
        for other in [other for other in last if last[other] is server]:
            del last[other]
        last[name] = server
        return server

    monkeypatch.setattr(fork_servers, "take", take_on_a_free_node)
    monkeypatch.setattr(
        connecting, "connected", lambda *_: nullcontext(FakeCluster(nodes, embedded=True))
    )


def test_a_timeline_of_two_nodes_with_pauses_and_a_resume(tmp_path, two_nodes, report):
    pruner = {"name": "asha", "pause": True, "grace": 1}
    grid = {"searcher": "grid", "space": {"x": [1, 2, 3, 4, 5, 6]}, "sweep": {"trials": 4}}
    project = Project(tmp_path, pruner=pruner, together=2, acts={"2:1": "raise_error"}, **grid)
    project.run_here()
    project.here("resume", project.dir, "sweep.trials=6")
    status = project.status()
    attempts = [(t["number"], a) for t in status["trials"] for a in t["attempts"]]
    report.page.goto(f"file://{project.dir}/report.html")
    page = report.drawn

    assert report.texts("#timeline .ytick") == ["a slot 1", "b slot 1"]
    bars = report.traces("#timeline")[1]
    drawn = [(int(n), "ab"[round(y)]) for n, y in zip(bars["customdata"], bars["y"], strict=True)]
    assert sorted(drawn) == sorted((n, a["workers"][0]["node"]) for n, a in attempts)
    assert [a["step"] for number, a in attempts if number == 0] == [0, 1]
    assert len(report.traces("#timeline", "paused")[0]["x"]) == sum(
        a["paused"] for _, a in attempts
    )
    layout = page.evaluate("byId('timeline').layout")
    assert layout["xaxis"]["range"] == pytest.approx([0, status["time_used"]], abs=0.01)
    (resumed,) = (line["x0"] for line in layout["shapes"] if line["line"].get("dash"))
    starts = dict(zip(bars["customdata"], bars["base"], strict=True))
    assert starts["2"] < resumed < starts["4"]

    # Most of such a short trial is its start, which may hide neither its status nor its number.
    def boxes(selector, fill=None):
        script = """(all, fill) => all.filter((each) => !fill || each.style.fill === fill)
            .map((each) => each.getBoundingClientRect().toJSON())"""
        return page.eval_on_selector_all(f"#timeline {selector}", script, fill)

    def covers(box, other):
        x, y = other["x"] + other["width"] / 2, other["y"] + other["height"] / 2
        return box["left"] <= x <= box["right"] and box["top"] <= y <= box["bottom"]

    (failed,), numbers, yellow = boxes("path", RED), boxes(".textpoint"), boxes("path", YELLOW)
    assert numbers and len(yellow) == len(attempts)
    assert not any(covers(box, each) for box in yellow for each in (failed, *numbers))
    assert "a bug [in the task]" in report.tooltip(f"#timeline path[style*='fill: {RED}']")
