"""`sweep.direction=auto`: from the code, else from the name, else the sweep asks."""

import pytest

from sweep.errors import Question, UsageError
from sweep.record.journal import load_state
from sweep.trial.messages import DirectionHint
from sweep.views.summary import summary


def says(metric, direction):
    return frozenset({DirectionHint(metric, direction, f'ModelCheckpoint(mode="{direction}")')})


def best_of(driver, name, **more):
    for value in (0.6, 0.9, 0.3):
        number = driver.begin().number
        driver.report(number, 1, value, name=name, last=True, **more)
        driver.end(number)
    return load_state(driver.journal.folder).best.score


@pytest.mark.parametrize(
    ("options", "hints", "best"),
    [
        ({"metric": "val_acc"}, frozenset(), 0.9),
        ({"metric": "val_loss"}, says("val_acc", "max"), 0.3),
        ({"metric": "quality"}, says("quality", "max"), 0.9),
        ({"metric": "quality"}, says("quality", "min"), 0.3),
        ({"metric": "val_acc", "direction": "min"}, says("val_acc", "max"), 0.3),
        ({"metric": "score", "pattern": r"loss \S+ acc (\S+)", "command": ["x"]}, frozenset(), 0.9),
    ],
)
def test_it_comes_from_the_user_the_code_or_the_name(drive, options, hints, best):
    driver = drive(sweep=options, **{"task": None} if "command" in options else {})
    assert best_of(driver, options["metric"], directions=hints) == best
    assert driver.warnings() == {}


@pytest.mark.parametrize(
    ("metric", "hints", "why"),
    [
        ("quality", frozenset(), "Neither your code nor its name"),
        ("val_acc", says("val_acc", "min"), "ModelCheckpoint.* lower is better, and its name"),
        ("x", says("x", "min") | says("x", "max"), "lower is better, and ModelCheckpoint"),
    ],
)
def test_else_it_asks_before_it_ranks_and_loses_nothing(drive, metric, hints, why):
    driver = drive(sweep={"metric": metric})
    driver.begin()
    with pytest.raises(Question, match=rf"(?s){why}.*resume .* sweep.direction=max"):
        driver.report(0, 1, 0.5, name=metric, directions=hints)
    state = load_state(driver.journal.folder)
    assert state.best is None
    assert summary(driver.journal.folder, state).startswith("Sweep stopped to ask")
    again = drive.answer("sweep.direction=max")
    assert again.begin().step == 1
    again.report(0, 2, 0.7, name=metric, directions=hints)
    assert again.state.best.score == 0.7


def test_code_that_later_says_otherwise_stops_the_sweep(drive):
    driver = drive()
    driver.run(0.5)
    with pytest.raises(Question):
        driver.report(driver.begin().number, 1, 0.6, directions=says("val/loss", "max"))
    assert driver.state.best is None
    assert drive.answer("sweep.direction=max").state.best.score == 0.6


def test_once_settled_it_can_be_said_but_not_turned(drive):
    drive().run(0.5)
    with pytest.raises(UsageError, match="holds a different sweep"):
        drive.answer("sweep.direction=max")
    assert drive.answer("sweep.direction=min").state.best.score == 0.5


def test_a_metric_that_comes_only_at_the_end_is_asked_about_there(drive):
    driver = drive(sweep={"metric": "quality"})
    with pytest.raises(Question):
        driver.run(0.2, 0.1, final={"quality": 0.4})
    again = drive.answer("sweep.direction=max")
    assert (again.state.best.score, again.checkpoint_step(again.state.best)) == (0.4, 2)


def test_an_unnamed_return_is_minimised(drive):
    driver = drive(sweep={"metric": None})
    for value in (0.5, 0.25, 0.75):
        driver.run({"val/acc": 1 - value - 0.01}, returned=value)
    assert driver.state.best.score == 0.25


def test_unless_it_is_an_accuracy(drive):
    with pytest.raises(Question, match="returned its val/acc"):
        drive(sweep={"metric": None}).run(*({"val/acc": x} for x in (0.5, 0.9, 0.7)), returned=0.9)
    again = drive.answer("sweep.direction=max")
    assert (again.state.best.score, again.checkpoint_step(again.state.best)) == (0.9, 2)
