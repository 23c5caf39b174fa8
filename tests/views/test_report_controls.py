"""The report's filter, charts and keyboard, on 100 trials of which some fail."""

import math
import re

import pytest

from support.sweeps import recording
from sweep.record import events as ev

pytestmark = pytest.mark.slow

TOO_WIDE = "out of memory. " + "The allocator has this to say about it. " * 12


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The loss is lowest at an lr just under 0.01, and high beyond it."""

    def loss(params, step):
        if params["drop"] > 0.45:
            raise MemoryError(TOO_WIDE)
        return (0.3 - math.log10(params["lr"]) / 10 if params["lr"] < 0.01 else 3) + 1 / step

    def report(number, step, value):
        plain(number, step, value, **{"train/loss": value / 2, "val/acc": -value, "norm": value})

    space = {"lr": "tag(log, interval(1e-5, 1))", "drop": "interval(0, 0.5)"}
    with recording(tmp_path_factory.mktemp("study"), space=space) as sweep:
        plain, sweep.report = sweep.report, report
        sweep.simulate(100, 9, loss)
        sweep.stop()
    return sweep


def numbers(study, test):
    return {trial.number for trial in study.state.trials if test(trial)}


def coloured(report):
    """List the spots of the contour that have a colour."""
    (surface,) = (each for each in report.traces("#contour") if each.get("type") == "contour")
    rows = zip(surface["y"], surface["z"], strict=True)
    return [(x, y) for y, row in rows for x, z in zip(surface["x"], row, strict=True) if z]


def test_the_charts_claim_no_more_than_the_trials_show(study, report):
    page = report.open(study).drawn
    assert max(drop for _, drop in coloured(report)) < 0.47  # trials fail beyond 0.45
    report.filter("lr<1e-2")
    assert 0.005 < max(lr for lr, _ in coloured(report)) < 0.013
    assert page.evaluate("byId('contour').layout.xaxis.range[1]") > 0

    def top_and_bottom(metric):
        page.select_option("#controls [name=metric]", metric)
        surface = report.traces("#contour")[0]
        ends = [surface["colorscale"][at][1] for at in (-1, 0)]
        return ends[::-1] if surface["reversescale"] else ends

    worst, best = top_and_bottom("train/loss")
    assert "Amber is the best train/loss, the lowest" in report.text("#contour-note")
    assert top_and_bottom("val/acc") == [best, worst]
    assert not {best, worst} & set(top_and_bottom("norm"))

    # Under a decade, and with no power of ten in it.
    report.filter("lr>1.5e-3 lr<8e-3")
    report.drawn.evaluate("Plotly.relayout('contour', {'xaxis.range': [-2.8, -2.2]}).then(() => 0)")
    for chart in ("#contour", "figure:first-child"):
        labels = [float(text) for text in report.texts(f"{chart} .xtick") if text]
        assert len(labels) > 1 and all(1e-3 < label < 1e-2 for label in labels), chart

    failed = numbers(study, lambda t: t.ended_badly)
    assert report.filter("failed") == report.trials_in("#parallel", "bad") == failed
    report.filter("")
    cross = "figure:nth-child(2) .subplot.xy2 .point"  # at the right, where the toolbar is
    lefts = [each.bounding_box()["x"] for each in report.drawn.locator(cross).all()]
    at = lefts.index(max(lefts))
    assert "out of memory" in report.tooltip(f"{cross} >> nth={at}")
    report.click_on(f"{cross} >> nth={at}")
    assert report.text("#selected h2").endswith("failed")

    pruned = next(t for t in study.state.trials if t.best_report and t.best_report.step == 3)
    report.filter(f"trial {pruned.number}")
    page.click("#trials tbody tr")
    assert report.rows("#trial-metrics")[0] == ["", "this trial\nat step 3", "winner\nat step 9"]


def drag(report, axis, start, end):
    """Drag along an axis of the parallel coordinates, between shares of its height."""
    report.drawn.locator("#parallel").scroll_into_view_if_needed()
    page = report.page
    before = page.input_value("[name=filter]")
    box = page.locator("#parallel .shapelayer path").nth(axis).bounding_box()
    page.mouse.move(box["x"] - 10, box["y"] + box["height"] * (1 - start))
    page.mouse.down()
    page.mouse.move(box["x"] + 10, box["y"] + box["height"] * (1 - end), steps=2)
    page.mouse.up()
    page.wait_for_function("(before) => state().filter !== before", arg=before)
    return [float(n) for n in re.findall(r"drop[<>]=(\S+)", page.input_value("[name=filter]"))]


def test_the_filter_agrees_with_the_table_and_the_reader_keeps_their_place(study, report):
    page, trials = report.open(study).drawn, study.state.trials
    rows = list(zip(*map(report.column, ("Trial", "val/loss", "lr", "Time")), strict=True))
    for number, loss, lr, time in rows[:4]:  # some of which are rounded down
        for relation in ("<=", ">=", "="):
            terms = f"val/loss{relation}{loss} lr{relation}{lr} time{relation}{time} trial={number}"
            assert report.filter(terms) == {int(number)}, terms
            assert page.inner_text("#filter-note") == "1 of 100 trials."
    assert report.filter(f"val/loss<={study.state.best.score}") == {study.state.best.number}
    slow = numbers(study, lambda t: t.running_seconds(math.inf) > 60)
    for terms in ("time>1m", "seconds>60"):
        assert report.filter(terms) <= slow
        assert page.inner_text("#filter-note") == f"{len(slow)} of 100 trials."
    assert report.filter("cause=MemoryError") == numbers(study, lambda t: t.ended_badly)
    assert report.filter('Node="node-a, GPU 0" rank<=1') == {study.state.best.number}
    assert report.filter(page.get_attribute("[name=filter]", "placeholder").partition(": ")[2])
    assert page.inner_text("#filter-note").endswith("of 100 trials.")

    report.filter("completed")
    assert drag(report, 1, 0.1, 0.3) == pytest.approx([0.05, 0.15], abs=0.02)
    low, high = drag(report, 1, 0.5, 0.8)
    within = {t.number for t in trials if t.status == "completed" and low < t.params["drop"] < high}
    assert set(map(int, report.column("Trial"))) == within != set()

    report.filter("")
    report.drawn.evaluate("byId('trials').scrollIntoView(); scrollBy(0, -100)")
    for key in "lr<1e-3":  # on the way, no trial passes and every chart is empty
        page.keyboard.press(key)
        report.drawn  # noqa: B018
        assert page.locator("#trials").bounding_box()["y"] == pytest.approx(100, abs=40), key

    page.click("#sort-drop")
    page.click("#winner a")
    assert report.text("#selected h2").startswith(f"Trial {study.state.best.number},")
    assert page.input_value("[name=filter]") == "lr<1e-3"
    assert page.get_attribute("th:has(#sort-drop)", "aria-sort") == "ascending"
    page.keyboard.press("Escape")
    assert report.focused == f"trial {study.state.best.number}"

    page.click("#trials tbody tr")
    page.keyboard.press("Tab")
    assert report.focused == "pin"
    page.press("#trial-metrics >> text=norm", "Enter")
    assert report.focused == "norm"
    for _ in range(4):
        page.press("#next", "Enter")
    assert report.focused == "next" and page.get_attribute("#next", "aria-disabled") == "true"
    page.click("#winner .copy")
    page.wait_for_selector("#winner .copy:text-matches('Copied|Selected')")
    page.wait_for_selector("#winner .copy:text-matches('Copied|Selected')", state="detached")


def test_the_timeline_is_as_long_as_the_time_used(tmp_path, report):
    with recording(tmp_path) as sweep:
        number = sweep.start()
        sweep.now += 1010
        sweep.add(ev.Away, seconds=1000)
        sweep.end(number, "failed", TOO_WIDE)
        sweep.now += 30
        sweep.stop("interrupted")
    with recording(tmp_path) as sweep:
        sweep.trial([1.0])
        sweep.stop()
    page = report.open(sweep).drawn
    assert "50s" in report.texts(".figures b")
    assert page.evaluate("byId('timeline').layout.xaxis.range") == [0, 50]
    bars = report.traces("#timeline")[1]
    assert (bars["base"], bars["x"]) == ([0, 40], [10, 10])
    assert "In white time the sweep was starting or ending" in report.text("#timeline-note")
    assert "out of memory" in report.tooltip("#timeline .trace:nth-child(2) .point path")
    tooltip, chart = (page.locator(each).bounding_box() for each in ("#tooltip", "#timeline"))
    assert tooltip["height"] > chart["height"] and report.in_sight("#tooltip")
