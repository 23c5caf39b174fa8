"""The report, in a real browser."""

import math
import shlex
from pathlib import Path
from statistics import fmean, stdev

import pytest

from support.sweeps import recording
from sweep.cli.main import main
from sweep.config.changes import all_changes
from sweep.config.compose.growth import resumed
from sweep.record import events as ev
from sweep.record.folder import log_path, trial_path
from sweep.views.html import write_report

pytestmark = pytest.mark.slow

HOSTILE = '</script><img src=x onerror="document.title=1"><!--<a href="x">&lt;</a>'
WIDTH = "model.encoder.feed_forward.hidden_layer_width"
CHARTS = ("history", "curves", "front", "contour", "parallel", "timeline")


def record_study(location):
    """Maximises on two nodes, with a conditional key. The widest models run out of memory."""

    def accuracy(params, step):
        if params[WIDTH] == 512:
            raise MemoryError("too wide")
        return params["lr"] - (params["optimizer.name"] == "sgd") / 4 - 1 / step

    space = {
        "lr": "interval(0, 1)",
        "optimizer.name": ["adam", "adamw", "sgd"],
        WIDTH: [64, 128, 256, 512],
        "momentum": {"domain": "tag(log, interval(1e-3, 1))", "when": {"optimizer.name": "sgd"}},
    }
    places = [("a", "0"), ("b", "0"), ("b", "1")]
    settings = {"direction": "max", "metric": "acc"}
    with recording(location, places, 2, space=space, sweep=settings) as sweep:
        plain = sweep.report
        sweep.report = lambda number, step, value: plain(number, step, value, cost=number + step)
        sweep.simulate(60, 9, accuracy)
        sweep.stop()
    for trial in sweep.state.trials:
        config = f"data:\n  path: /d\nseed: {trial.seed}\nlr: {trial.params['lr']}\n"
        sweep.folder.write_bytes(f"{trial_path(trial.number)}/config.yaml", config.encode())
        log = "".join(f"\x1b[31mline {line} of {trial.number}\n" for line in range(100))
        sweep.folder.write_bytes(log_path(trial.number), log.encode())
    return sweep


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return record_study(tmp_path_factory.mktemp("a study"))


def numbers(study, test):
    return {trial.number for trial in study.state.trials if test(trial)}


def test_every_part_of_a_maximising_sweep(study, report):
    page, best = report.open(study).drawn, study.state.best
    failed = numbers(study, lambda t: t.ended_badly)

    assert f"lr={best.params['lr']}" in report.text("#overrides")
    assert "None was kept" in report.text("#checkpoint")
    assert f"MemoryError where {WIDTH} >= 512" in report.text("#advice")
    verb, folder, *overrides = shlex.split(report.texts("#advice .copyable code")[0])[3:]
    assert (verb, folder) == ("resume", study.folder.location)
    assert resumed(study.job, overrides)[0].space.dimensions[WIDTH].values == (64, 128, 256)
    records = report.traces("#history", "best so far")[0]["y"]
    assert records == sorted(records) and records[-1] == best.score
    assert page.evaluate("byId('curves').layout.shapes.map((rung) => rung.x0)") == [1, 3]
    assert report.texts("#importance > span")[:3:2] == ["lr", "optimizer.name"]
    assert report.trials_in("figure:nth-child(3) > div", "bad") == failed
    assert f"the {len(failed)} trials that ended badly" in report.text("#parameters-note")
    users = numbers(study, lambda t: "momentum" in t.params)
    assert report.trials_in("figure:nth-child(4) > div") == users - failed
    assert report.texts("#timeline .ytick") == ["a GPU 0", "b GPU 0", "unused GPU"]
    assert report.trials_in("#timeline") == set(range(60))
    row = report.traces("#contour")[0]["z"][3]  # of adam, along lr; rank 1 is the highest
    first, *_, last = (rank for rank in row if rank is not None)
    assert first < 0.4 < 0.7 < last
    (winner,) = (line for line in report.traces("#parallel") if line["line"]["width"] == 3)
    assert winner["y"][3] < 0 and "none" in report.texts("#parallel .annotation-text")
    page.select_option("[name=by]", "trial")
    assert report.traces("#history", "best so far")[0]["x"][-2:] == [best.number, 59]

    assert report.column("Trial")[0] == str(best.number)
    page.click("th:has-text('acc') button")
    scores = [float(score) for score in report.column("acc")]
    assert scores == sorted(scores) and scores[0] < 0

    page.select_option("#controls [name=metric]", "cost")
    costs = {t.number + t.best_report.step for t in study.state.study.ranking()}
    assert {y for trace in report.traces("#history") for y in trace["y"]} == costs
    assert report.text("#curves-card .note") and report.texts("#curves .ytitle") == ["cost"]
    page.uncheck("[name=log]")
    scales = "[...document.querySelectorAll('#history, #curves, #front, figure > div')]"
    assert set(report.drawn.evaluate(f"{scales}.map((c) => c.layout.yaxis.type)")) == {"linear"}


def test_a_filter_means_what_it_says_in_every_view(study, report):
    page = report.open(study).drawn

    def optimizer(trial):
        return trial.params["optimizer.name"]

    for text, test in {
        "adam": lambda t: optimizer(t) == "adam",
        "optimizer.name=sgd": lambda t: optimizer(t) == "sgd",
        "name = adam,sgd -failed": lambda t: optimizer(t) != "adamw" and not t.ended_badly,
        "trial 36": lambda t: t.number == 36,
        "Compl": lambda t: t.status == "completed",
        '"too wide"': lambda t: t.ended_badly,
        "lr<0.5 hidden_layer_width>=256": lambda t: t.params["lr"] < 0.5 and t.params[WIDTH] > 128,
        "acc>-0.1 node!=a": lambda t: (
            (t.score or -1) > -0.1 and t.attempts[0].workers[0].host > "a"
        ),
        "pruned sgd": lambda t: t.status == "pruned" and optimizer(t) == "sgd",
    }.items():
        page.fill("[name=filter]", text)
        wanted = numbers(study, test)
        assert page.inner_text("#filter-note") == f"{len(wanted)} of 60 trials.", text
        assert wanted and set(map(int, report.column("Trial"))) <= wanted, text
    for chart in (*(f"#{name}" for name in CHARTS), "figure > div"):
        assert report.trials_in(chart) == wanted, chart
    assert "optimizer.name0%" in "".join(report.texts("#importance > span"))

    page.press("[name=filter]", "Enter")
    page.click("#only-completed")
    assert page.input_value("[name=filter]") == "sgd completed"
    page.go_back()
    page.wait_for_selector("#only-pruned[aria-pressed=true]")
    page.goto("about:blank")
    page.go_back()
    assert report.trials_in("#history") == wanted
    assert page.input_value("[name=filter]") == "pruned sgd"

    page.fill("[name=filter]", "rate<1")
    assert "rate names nothing. Use one of: Rank, Trial, Status, acc, Steps, lr," in report.text(
        "#filter-note"
    )
    page.fill("[name=filter]", "")
    report.drawn.locator("#parallel").scroll_into_view_if_needed()
    box = page.locator("#parallel .shapelayer path").first.bounding_box()
    page.mouse.move(box["x"] - 10, box["y"] - 4)
    page.mouse.down()
    page.mouse.move(box["x"] + 10, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    page.wait_for_url("**/*filter=*")
    assert float(page.input_value("[name=filter]").removeprefix("lr>=")) == pytest.approx(0.5, 0.1)


def test_a_selected_trial_stands_out_and_has_its_own_view(study, report):
    page, best = report.open(study).drawn, study.state.best
    second = study.state.study.ranking()[1]
    page.focus("#trials tbody tr")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    for chart in ("#history", "#curves", "#front", "#contour", "#parallel", "figure > div"):
        assert report.trials_in(chart, "selected") == {second.number}, chart
    assert len(report.traces("#timeline", "selected")[0]["x"]) == 1
    main_box, panel = (page.locator(each).bounding_box() for each in ("main", "#selected"))
    assert main_box["x"] + main_box["width"] < panel["x"]
    assert report.texts("#trial-curve .legendtext") == ["winner", f"trial {second.number}"]
    assert report.rows("#trial-config")[-1] == ["seed", str(second.seed), str(best.seed)]
    assert report.focused == "selected"
    assert report.rows("#trial-whole-config")[1:] == [["data.path", "/d"]]
    assert report.rows("#trial-metrics")[2] == [
        "cost",
        *(str(t.number + 9) for t in (second, best)),
    ]
    log = report.text("#selected pre").splitlines()
    assert log == [f"line {line} of {second.number}" for line in range(70, 100)]
    page.keyboard.press("Escape")
    assert page.is_hidden("#selected")
    assert page.evaluate("document.activeElement.id") == f"row-{second.number}"

    page.keyboard.press("Enter")
    page.click("#pin")
    page.click(f"#row-{best.number}")
    assert report.rows("#trial-config")[-1] == ["seed", str(best.seed), str(second.seed)]
    page.click("#trial-metrics >> text=cost")
    assert report.traces("#trial-curve", f"trial {second.number}")[0]["y"][-2] == second.number + 9

    failed = min(numbers(study, lambda t: t.ended_badly))
    page.evaluate("setState({time: '0 100'})")  # or its bar would be too narrow to hit
    at = report.traces("#timeline")[1]["customdata"].index(str(failed))
    report.click_on(f"#timeline .trace:nth-child(2) .point:nth-child({at + 1}) path")
    page.wait_for_selector(f"#row-{failed}.selected")
    assert not page.inner_text("#page").startswith("1 to")
    page.click("#selected .cause code", click_count=3)
    assert page.evaluate("getSelection().toString()").strip() == "MemoryError: too wide"


@pytest.mark.parametrize("report", ["phone"], indirect=True)
def test_on_a_phone(study, report):
    page = report.open(study).drawn
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert WIDTH in report.texts("figcaption") and WIDTH in report.texts("#importance > span")
    assert WIDTH in report.texts("#parallel .annotation-text")

    page.locator("#history").scroll_into_view_if_needed()
    box, top = page.locator("#history").bounding_box(), page.evaluate("scrollY")
    zoom = page.evaluate("byId('history').layout.yaxis.range")
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
        finger = {"x": 200 + 10 * step, "y": box["y"] + 180 - 30 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    page.wait_for_function("(top) => scrollY > top + 50", arg=top)
    touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    assert page.evaluate("byId('history').layout.yaxis.range") == zoom

    page.locator("#trials td.score").first.scroll_into_view_if_needed()
    page.eval_on_selector("#trials .scroll", "(table) => table.scrollTo(1e4, 0)")
    trial, score = (page.locator(f"td.{each}").first.bounding_box() for each in ("trial", "score"))
    assert 0 < trial["x"] <= score["x"] - trial["width"] and report.in_sight("td.score")
    page.tap("#winner a")
    assert report.in_sight("#selected h2")
    page.tap("#close")

    report.drawn.locator("#history .annotation").tap()
    page.tap("#to-trial")
    assert report.text("#selected h2") == f"Trial {study.state.best.number}, completed"
    assert 0 < page.locator("#selected h2").bounding_box()["y"] < 844
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_users_text_stays_text_and_a_star_opens_the_winner(tmp_path, report):
    config = {"space": {"x": [HOSTILE, "<b>b</b>"]}, "sweep": {"metric": "<i>m</i>"}}
    with recording(tmp_path / "<u>name", [("<b>node</b>", "0")], **config) as sweep:
        for score in (1.001, 1):
            sweep.trial([score], {"x": HOSTILE})
        sweep.now += 10_000
        sweep.trial([2], {"x": "<b>b</b>"})
        for _ in range(2):
            sweep.trial([], {"x": HOSTILE}, "failed", HOSTILE)
        sweep.add(ev.Filled, trial=1, params={HOSTILE: 1})
        sweep.add(ev.Changed, changes={HOSTILE: (None, HOSTILE)})
        sweep.journal.append(ev.Warned(kind="odd", text=HOSTILE, time=sweep.now))
        sweep.stop("failed", HOSTILE)
    sweep.folder.write_bytes(log_path(1), HOSTILE.encode() + b"\xff")
    sweep.folder.write_bytes(f"{trial_path(1)}/config.yaml", b"<i>key</i>: <u>value")
    sweep.folder.write_bytes(f"{trial_path(0)}/config.yaml", b"{not yaml")
    page = report.open(sweep).drawn
    assert page.title().startswith("<u>name")
    assert HOSTILE in report.text("header") and HOSTILE in report.text("#advice")
    assert report.column("Cause")[-1] == report.column("x")[0] == HOSTILE
    assert report.texts("figure:first-child .xtick")[-1] == "<b>b</b>"
    assert report.texts("#curves .ytitle") == ["<i>m</i>"]
    assert report.texts("figcaption")[1].startswith(HOSTILE) and report.column(HOSTILE)[0] == "1"
    assert HOSTILE in report.text("#warnings") and report.texts("#changes code")[1] == HOSTILE
    assert "<b>node</b>" in report.texts("#timeline .ytick")[0]
    assert f"x = {HOSTILE}" in report.tooltip("#history .annotation")
    report.click_on("#history .annotation")  # trial 0 lies beneath it
    assert report.text("#selected h2") == "Trial 1, completed"
    assert report.text("#selected pre").startswith(HOSTILE)
    assert report.rows("#trial-whole-config")[1] == ["<i>key</i>", "<u>value"]
    assert page.locator("img, u, i, svg a").count() == 0


def test_an_open_page_follows_a_running_sweep_and_keeps_the_readers_state(tmp_path, report):
    with recording(tmp_path, [("a", None)], space={}) as sweep:
        sweep.trial([None], {}, "diverged", "NaN")
        page = report.open(sweep).drawn
        assert "No trial that can win" in report.text("#winner")
        page.fill("[name=filter]", "-pruned")
        page.click("#row-0")
        assert "val/loss" in report.text("#history-note")
        scrolled = page.evaluate("window.same = true, history.length")
        sweep.trial([2.0], {}, "pruned")
        number = sweep.start({})
        sweep.now += 5
        sweep.report(number, 1, 0.0)
        write_report(sweep.folder, sweep.state)
    page.wait_for_selector("#winner:has-text('trial 2 at step 1, so far')")
    assert report.column("Status") == ["running", "diverged"]
    assert report.text("#selected h2") == "Trial 0, diverged"
    assert report.traces("#timeline")[1]["x"] == [10, 5]
    assert page.evaluate("window.same && history.length") == scrolled


def test_a_paused_resumed_regrown_and_steered_sweep_that_is_unfinished(tmp_path, report):
    kinds = ["a", None, [1, 2], 1, "1", True]
    with recording(tmp_path, space={"x": "interval(0, 1)", "kind": kinds}) as sweep:
        for number in range(2):
            sweep.start({"x": float(number), "kind": kinds[number]})
            sweep.now += 5
            sweep.report(number, 1, 1.0 + number, checkpoint=True)
            sweep.pause(number)
    before = sweep.job
    space = {"x": "tag(log, interval(0.1, 0.5))", "kind": kinds[1:], "new": [1, 2]}
    with recording(tmp_path, [("node-b", "0")], space=space) as sweep:
        sweep.add(ev.Changed, changes=all_changes(before, sweep.job))
        sweep.add(
            ev.TrialCreated, trial=2, params={"x": 0.2, "kind": 1, "new": 2}, seed=2, added=True
        )
        sweep.attempt(0, 1)
        sweep.now += 5
        sweep.add(ev.TrialEnded, trial=0, status="pruned", final={"test": 0.5}, reason="stopped")
        sweep.add(ev.AttemptEnded, trial=0)
        sweep.stop("interrupted")
    page = report.open(sweep).drawn
    assert report.column("Status") == ["stopped", "paused", "pending, added"]
    assert report.column("new") == ["", "", "2"] and "new (in 1 trial)" in report.texts(
        "figcaption"
    )
    assert "space.x: was 0 to 1 and became 0.1 to 0.5, log scale" in report.texts("#changes li")
    assert report.text("#checkpoint code").endswith("step-1.0")
    assert len(report.traces("#timeline", "paused")[0]["x"]) == 2
    assert "where the sweep was resumed" in report.text("#timeline-note")
    assert page.evaluate("document.querySelector('figure > div').layout.xaxis.type") == "linear"
    ticks = report.texts("figure:nth-child(2) .xtick")
    assert ticks == ["null", "[1, 2]", "1", '"1"', "true", '"a"']
    page.click("#row-0")
    assert report.rows("#trial-attempts")[1:] == [
        ["0", "5.0s", "node-a, GPU 0", "paused"],
        ["1", "5.0s", "node-b, GPU 0", "stopped"],
    ]
    assert ["test", "0.5 (after training)"] in report.rows("#trial-metrics")
    assert "outside the space" in report.text("#trial-note")
    page.fill("[name=filter]", "-outside")
    assert report.column("Trial") == ["2"]


def test_a_front_under_a_constraint(tmp_path, report):
    settings = {"metric": ["acc", "ms"], "direction": ["max", "min"], "constraints": ["size <= 9"]}
    with recording(tmp_path, sweep=settings) as sweep:
        for acc, ms, size in [(0.99, 1, 10), (0.9, 8, 1), (0.5, 2, 1), (0.4, 9, 1), (0.7, 4, 1)]:
            number = sweep.start({"x": acc})
            sweep.report(number, 1, acc, checkpoint=True, ms=ms, size=size)
            sweep.end(number)
            if not number:
                verdict = report.open(sweep).text("#winner")
                assert "nearest is trial 0, which breaks size <= 9" in verdict
        sweep.stop()
    write_report(sweep.folder, sweep.state)
    page = report.page
    page.wait_for_selector(".badge.finished")
    assert report.texts(".figures div")[1:3] == ["8its ms", "1its size"]
    assert "Highest acc and lowest ms where size <= 9" in report.text("header")
    (line,) = report.traces("#front", "front")
    assert (line["x"], line["y"]) == ([2, 4, 8], [0.5, 0.7, 0.9])
    marks = {each["marker"]["symbol"]: each["customdata"] for each in report.traces("#front")}
    assert marks == {"circle-open": ["0"], "circle": ["3"], "diamond": ["2", "4", "1"]}
    assert report.traces("#history", "best so far")[0]["y"][-1] == 0.9
    page.click("#row-0")
    assert "Breaks size <= 9" in report.text("#selected")
    page.click("text=on the front")
    page.wait_for_selector("#only-front[aria-pressed=true]")
    assert report.column("Trial") == ["1", "4", "2"]
    page.click("#row-4")
    _, overrides, checkpoint, _ = report.texts("#trial-details code")
    assert overrides == "+x=0.7" and checkpoint.endswith("0004/checkpoints/step-1.0")


def record_folds(location, points):
    """Each point has a score for each fold that it ran."""
    with recording(location, x=0, fold=0, sweep={"repeats": 3, "repeat_key": "fold"}) as sweep:
        for x, scores in points.items():
            first = len(sweep.state.trials)
            for repeat, score in enumerate(scores):
                which = {"trial": first + repeat, "point": first if repeat else None}
                sweep.add(ev.TrialCreated, params={"x": x}, seed=repeat, repeat=repeat, **which)
                sweep.attempt(first + repeat, 0)
                sweep.now += 10
                sweep.report(first + repeat, 1, score)
                sweep.end(first + repeat)
        sweep.stop()
    return sweep


def test_an_easy_fold_alone_is_not_shaded_as_the_best(tmp_path, report):
    points = {0.1: [0.1, 0.9, 0.8], 0.2: [0.2], 0.3: [0.15, 0.95, 0.85]}
    page = report.open(record_folds(tmp_path, points)).drawn
    order = page.evaluate("byValue(currentView().points, 0).map((point) => point.number)")
    assert order == [0, 4, 3]


def test_a_points_folds_are_one_dot_and_meet_the_same_folds_of_the_winner(tmp_path, report):
    points = {0.1: [0.6, 0.51, 0.39], 0.2: [0.5, 0.4, 0.3], 0.3: [0.55], 0.4: [0.3, 0.6, 0.45]}
    page = report.open(record_folds(tmp_path, points)).drawn
    assert report.text("#winner .best") == "0.4 ± 0.058"
    assert "points" in report.text("#winner")
    assert report.column("mean(val/loss)")[-1] == "0.55 (1 completed)"
    assert report.column("Fold") == [*"012012012", "0"]
    assert report.trials_in("figure > div") == {0, 3, 6, 7}
    (whole,) = (trace for trace in report.traces("figure > div") if "error_y" in trace)
    assert whole["y"] == pytest.approx([fmean(points[x]) for x in whole["x"]])
    errors = [stdev(points[x]) / math.sqrt(3) for x in whole["x"]]
    assert whole["error_y"]["array"] == pytest.approx(errors)
    assert report.traces("#history", "best so far")[0]["y"][-1] == pytest.approx(0.4)

    page.click("#row-2")  # it beats the winner's fold 0, but not its fold 2
    assert report.rows("#trial-metrics") == [
        ["", "this trial, fold 2\nat step 1", "winner, fold 2\nat step 1"],
        ["val/loss", "0.39", "0.3"],
    ]
    assert report.traces("#trial-curve", "winner, fold 2")[0]["y"][0] == 0.3
    assert report.rows("#trial-repeats")[1:] == [
        ["fold 0", "0", "0.6", "0.5"],
        ["fold 1", "1", "0.51", "0.4"],
        ["fold 2", "2", "0.39", "0.3"],
        ["mean of 3", "", "0.5 ± 0.061", "0.4 ± 0.058"],
    ]
    assert "0.1 better than that of point 0. That is more than" in report.text("#trial-lead")
    assert report.trials_in("#history", "selected") == {0}
    page.click("#row-6")
    assert report.rows("#trial-repeats")[-1] == ["mean of 1", "", "0.55", "0.5"]
    page.click("#row-4")  # a run of the winner meets the runner-up
    assert report.rows("#trial-repeats")[2] == ["fold 1", "4", "0.4", "0.6"]
    assert "0.05 better than that of point 7. That is within" in page.inner_text("#trial-lead")

    assert report.filter("loss<0.4") == {2, 5, 7}
    assert "each run's own; mean(val/loss) is its point's" in page.inner_text("#filter-note")
    assert report.filter("mean(loss)<=0.4") == {3, 4, 5}
    assert report.filter("fold=2 mean>0.4") == {2, 9}


@pytest.mark.parametrize(
    ("other", "said"), [([0.6, 0.51, 0.39], True), ([0.3, 0.6, 0.45], False), ([0.9], False)]
)
def test_the_summary_claims_only_a_lead_that_is_beyond_the_noise(tmp_path, other, said):
    sweep = record_folds(tmp_path, {0.1: [0.5, 0.4, 0.3], 0.2: other})
    summary = Path(write_report(sweep.folder, sweep.state)).read_text().partition("<script")[0]
    assert ("more than the noise" in summary) == said


def test_sweeps_are_compared(tmp_path, report, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two = {"metric": ["val/loss", "ms"], "direction": ["min", "min"]}
    for name, scores, config in [
        ("old", [3, 2], {"pruner": "none"}),
        ("new", [4, 1], {"space": {"x": "interval(0, 2)", "y": ["a", "b"]}}),
        ("front", [6, 5], {"sweep": two}),
    ]:
        with recording(name, **config) as sweep:
            for score in scores:
                number = sweep.start({"x": score / 4})
                sweep.now += 10
                sweep.report(number, 1, score, checkpoint=True, ms=score)
                sweep.end(number)
    record_folds("folds", {0.1: [9, 8, 7], 0.2: [0.5]})
    assert main(["report", "old", "new", "front", "folds"]) == 0
    report.page.goto(f"file://{tmp_path}/comparison.html")
    page = report.drawn
    rows = {title: cells[:2] for title, *cells in report.rows("#sweeps")}
    assert rows["pruner.name"] == ["none", "asha"] and rows["x"] == ["0 to 1", "0 to 2"]
    assert rows["Overrides"] == ["+x=0.5Copy", "+x=0.25Copy"]
    assert rows["Checkpoint"][1].endswith("new/trials/0001/checkpoints/step-1.0Copy")
    lines = report.traces("#history", "best so far")
    assert [line["y"] for line in lines[:2]] == [[3, 2, 2], [4, 1, 1]]

    assert report.column("Rank") == [*"111111222", ""]
    assert report.column("Sweep")[:3] == ["new", "old", "front"]
    page.click("#sort-Rank")
    assert report.column("Rank") == [*"222111111", ""]

    def colours(selector, style):
        script = f"(all) => all.map((each) => getComputedStyle(each).{style})"
        return set(report.drawn.eval_on_selector_all(selector, script))

    key = colours("#legend .dot", "backgroundColor")
    assert len(key) == 4 and colours("#trials .dot", "backgroundColor") == key
    assert colours("#history .annotation-text", "fill") == key
    assert colours("#parallel .js-line", "stroke") == key
    assert colours("#legend span:not(.dot)", "color") == colours("#only-winner", "color")

    page.click("#sweeps a >> nth=1")
    assert report.rows("#trial-config")[:2] == [
        ["", "this trial", "winner of old"],
        ["x", "0.25", "0.5"],
    ]
    page.fill("[name=filter]", "front")
    assert report.column("val/loss") == ["5"]
    page.fill("[name=filter]", "")
    page.click("#legend button:has-text('old')")
    assert report.column("val/loss") == ["3", "2"]


@pytest.mark.long
def test_ten_thousand_trials_are_all_there_but_not_all_drawn(tmp_path, report):
    with recording(tmp_path, [("a", "0"), ("a", "1")], pruner="none") as sweep:
        sweep.simulate(10_000, 3, lambda params, step: params["x"] + 1 / step)
        sweep.stop()
    page = report.open(sweep).drawn
    assert page.inner_text("#page") == "1 to 25 of 10,000"
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    joined = "byId('timeline').data[1].customdata.includes(null)"
    assert page.evaluate(joined)
    page.evaluate("Plotly.relayout('timeline', {'xaxis.range': [0, 0.1]}).then(() => null)")
    assert not report.drawn.evaluate(joined)
    last = sweep.state.study.ranking()[-1].number
    page.fill("[name=filter]", f"trial {last}")
    page.click("#trials tbody tr")
    assert report.trials_in("#history", "selected") == {last}
    assert "no room for its log" in report.text("#selected")
    assert f"+x={sweep.state.trials[last].params['x']}" in report.texts("#trial-details code")
