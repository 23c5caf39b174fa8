import shutil
import subprocess
import sys

import pytest

from support.sweeps import recording
from sweep.views import commands
from sweep.views.html import write_report

HOSTILE = '</script><img src=x onerror="document.title=1"><!--<a href="x">&lt;</a>'
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("no Chromium is on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def show(browser):
    """Opens a sweep's report, which may neither raise an error nor ask for anything."""
    page, trouble = browser.new_page(offline=True), []
    page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda asked: asked.url.endswith("/report.html") or trouble.append(asked))

    def show(sweep):
        page.goto(f"file://{write_report(sweep.folder, sweep.state)}")
        page.wait_for_selector("body[data-drawn]")
        assert page.get_attribute("body", "data-drawn") == "true"
        return page

    yield show
    page.close()
    assert trouble == []


def cells(page, column):
    return page.locator(f"tbody td:nth-child({column})").all_text_contents()


@pytest.mark.slow
def test_report_needs_neither_torch_nor_scikit_learn(tmp_path):
    with recording(tmp_path, space={"x": "interval(0, 1)", "y": "interval(0, 1)"}) as sweep:
        sweep.simulate(20, 1, lambda params, _: params["y"])
    script = (
        "import sys; from sweep.views.commands import report; report(sys.argv[1:])\n"
        "assert not {'torch', 'sklearn', 'ray', 'pandas', 'optuna.importance'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, str(tmp_path)], check=True)
    assert '"importance":[["y",' in (tmp_path / "report.html").read_text()


def test_report_can_be_written_elsewhere(tmp_path, capsys):
    with recording(tmp_path / "sweep") as sweep:
        sweep.trial([0.25])
        commands.report([sweep.folder.location, "--out", str(tmp_path)])
    assert capsys.readouterr().out == f"{tmp_path}/report.html\n"
    assert "trial 0 at step 1, so far" in (tmp_path / "report.html").read_text()
    assert not sweep.folder.exists("report.html")


@pytest.mark.slow
def test_every_part_of_a_maximising_sweep(tmp_path, show):
    def accuracy(params, step):
        if params["x"] < 0.1:
            raise MemoryError("too small")
        return params["x"] - 1 / step

    space = {
        "x": "interval(0, 1)",
        "kind": ["a", None, [1, 2], {"b": 1}, 1, "1", True],
        "y": {"domain": "tag(log, interval(1e-3, 1))", "when": {"kind": "a"}},
    }
    places = [("a", "0"), ("b", "0"), ("b", "1")]
    with recording(tmp_path, places, 2, space=space, sweep={"direction": "max"}) as sweep:
        sweep.simulate(60, 9, accuracy)
        sweep.stop()
    page, best = show(sweep), sweep.state.best

    assert f"x={best.params['x']}" in page.inner_text("#overrides")
    assert "x lies at its upper bound" in page.inner_text("#advice")
    for chart in page.locator(".js-plotly-plot").all():
        drawn = chart.locator(".main-svg").first.bounding_box()
        assert drawn["height"] == pytest.approx(chart.bounding_box()["height"], abs=1)
    records = page.evaluate("byId('history').data.find((t) => t.mode === 'lines').y")
    assert records == sorted(records) and records[-1] == best.score
    assert page.evaluate("byId('curves').layout.shapes.map((rung) => rung.x0)") == [1, 3]
    assert page.locator("#importance .ytick").first.text_content().strip() == "x"
    assert page.locator("#parameters .js-plotly-plot").count() == 3
    ticks = page.locator("#parameters .chart:nth-child(2) .xtick").all_text_contents()
    assert ticks == ['"a"', "null", "[1, 2]", '{"b": 1}', "1", '"1"', "true"]
    users = sum("y" in trial.params for trial in sweep.state.ranking())
    assert page.locator("#parameters .chart:nth-child(3) .point").count() in (users, users + 1)
    lanes = [" ".join(t.split()) for t in page.locator("#timeline .ytick").all_text_contents()]
    assert lanes == ["a GPU 0", "b GPU 0", "unused GPU"]
    assert page.evaluate("byId('timeline').data[1].x.length") == 60

    assert cells(page, 2)[0] == str(best.number)
    page.click("th:has-text('val/loss') button")
    scores = [float(score) for score in cells(page, 4)]
    assert scores == sorted(scores) and scores[0] < 0
    page.locator("#filter").press_sequentially("Compl")
    assert set(cells(page, 3)) == {"completed"}
    page.fill("#filter", "")
    page.check("#bad")
    assert set(cells(page, 6)) == {"MemoryError: too small"}
    page.click("tbody tr")
    assert "output.log" in page.inner_text("#selected")


@pytest.mark.slow
def test_users_text_stays_text(tmp_path, show):
    config = {"space": {"x": [HOSTILE, "<b>b</b>"]}, "sweep": {"metric": "<i>m</i>"}}
    with recording(tmp_path / "<u>name", [("<b>node</b>", "0")], **config) as sweep:
        sweep.trial([1], {"x": HOSTILE})
        sweep.trial([2], {"x": "<b>b</b>"})
        for _ in range(2):
            sweep.trial([], {"x": HOSTILE}, "failed", HOSTILE)
        sweep.stop("failed", HOSTILE)
    page = show(sweep)
    assert page.title().startswith("<u>name")
    assert HOSTILE in page.inner_text("header") and HOSTILE in page.inner_text("#advice")
    assert cells(page, 6)[-1] == cells(page, 7)[0] == HOSTILE
    assert page.locator("#parameters .xtick").last.text_content() == "<b>b</b>"
    assert page.text_content("#curves .ytitle") == "<i>m</i>"
    assert "<b>node</b>" in page.text_content("#timeline .ytick")
    page.locator("#parameters .point").first.click(force=True)
    assert HOSTILE in page.inner_text("#selected")
    assert page.locator("img, u, i, svg a").count() == 0


@pytest.mark.slow
def test_a_running_sweep_without_a_score_and_then_with_one(tmp_path, show):
    with recording(tmp_path, [("a", None)], space={}) as sweep:
        assert show(sweep).inner_text("#timeline-note") == "No trial has started."
        sweep.trial([None], {}, "diverged", "NaN")
        number = sweep.start({})
        sweep.now += 5
        sweep.report(number, 1, 0.0)
        page = show(sweep)
    assert "trial 1 at step 1, so far" in page.inner_text("#winner")
    assert cells(page, 3) == ["running", "diverged"]
    assert page.evaluate("byId('timeline').data[1].x") == [10, 5]


@pytest.mark.slow
def test_the_timeline_hatches_a_bar_that_ends_in_a_pause(tmp_path, show):
    with recording(tmp_path) as sweep:
        for number in range(2):
            sweep.start()
            sweep.now += 5
            sweep.report(number, 1, 1.0 + number, checkpoint=True)
            sweep.pause(number)
        sweep.attempt(0, 1)
        sweep.now += 5
        sweep.end(0)
        page = show(sweep)
    assert cells(page, 3) == ["completed", "paused"]
    assert page.evaluate("byId('timeline').data[1].marker.pattern.shape") == ["/", "/", ""]
    assert "ends in a pause" in page.inner_text("#timeline-note")


@pytest.mark.slow
def test_ten_thousand_trials_are_all_there_but_not_all_drawn(tmp_path, show):
    with recording(tmp_path, [("a", "0"), ("a", "1")], pruner="none") as sweep:
        sweep.simulate(10_000, 3, lambda params, step: params["x"] + 1 / step)
    page = show(sweep)
    assert page.inner_text("#page") == "1 to 25 of 10,000"
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    joined = "byId('timeline').data[1].customdata.includes(null)"
    assert page.evaluate(joined)
    page.evaluate("Plotly.relayout('timeline', {'xaxis.range': [0, 0.1]}).then(() => null)")
    assert not page.evaluate(joined)
