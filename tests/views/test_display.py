import io
import os
import subprocess
import sys

import pytest
from rich.cells import cell_len

from support.sweeps import recording
from sweep.record import events as ev
from sweep.text import echoed, shell_words
from sweep.views.display import Display
from sweep.views.frame import frame
from sweep.views.progress import Progress

HOSTILE = "[bold]x[/oops] \x1b]0;title\x07 :smile:"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_users_text_stays_text_and_a_bad_end_names_its_log(tmp_path, monkeypatch, stream):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", out := stream())
    with recording(tmp_path) as sweep, Display(sweep.folder) as display:
        sweep.listener = display.event
        sweep.trial([0.5], {"x": HOSTILE})
        sweep.trial([], status="failed", cause=HOSTILE)
        display.output(1, HOSTILE)
        display.tick(sweep.state)
        display.notice(HOSTILE)
    text = out.getvalue()
    assert text.count("[bold]x[/oops] \\x1b]0;title\\x07 :smile:") >= 4
    assert "\x07" not in text
    assert f"log: {tmp_path}/trials/0001/output.log" in text
    assert ("\x1b" in text) == (stream is Terminal)


def test_plain_lines_tell_where_a_trial_ran_and_which_is_best(tmp_path, capsys):
    with recording(tmp_path) as sweep, Display(sweep.folder) as display:
        sweep.listener = display.event
        sweep.trial([0.5, 0.7])
        sweep.trial([0.6], status="pruned")
    assert capsys.readouterr().out.splitlines() == [
        "Trial 0 started on node-a, GPU 0: x=0.5",
        "Trial 0 completed at step 2, best val/loss 0.5 at step 1 (best so far)",
        "Trial 1 started on node-a, GPU 0: x=0.5",
        "Trial 1 pruned at step 1, best val/loss 0.6 at step 1",
    ]


def test_an_ascii_pipe_that_closes_does_not_stop_the_sweep(tmp_path, monkeypatch):
    reading, writing = os.pipe()
    with io.TextIOWrapper(io.FileIO(writing, "w"), "ascii") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with recording(tmp_path) as sweep, Display(sweep.folder) as display:
            sweep.listener = display.event
            display.output(0, "naïve")
            assert os.read(reading, 100) == b"[0] na?ve\n"
            os.close(reading)
            sweep.trial([0.5])
    assert sweep.state.trials[0].status == "completed"


def test_the_frame_fits_any_terminal(tmp_path):
    places = [("ノード" * 20, str(gpu)) for gpu in range(12)]
    with recording(tmp_path, places) as sweep:
        for slot in range(12):
            sweep.report(sweep.start({"x": "y" * 200}, slot), 1000, -1.23456e-20)
        progress = Progress().update(sweep.state)
    for width, height in [(80, h) for h in range(1, 20)] + [(20, 10)]:
        rows = frame(progress, sweep.now + 5, width, height).plain.split("\n")
        assert len(rows) <= height and max(map(cell_len, rows)) <= width
    whole = frame(progress, sweep.now + 5, 80, 17).plain.split("\n")
    assert whole[-1].split()[2:] == ["11", "1000", "-1.2346e-20", "-1.2346e-20", "5s"]
    assert frame(progress, sweep.now, 80, 10).plain.endswith("and 8 more")


def test_totals_kept_event_by_event_agree_with_the_state(tmp_path):
    progress = Progress()

    def check(event, state):
        progress.note(event)
        assert progress.update(state).done == sum(trial.finished for trial in state.trials)
        afresh = Progress().update(state).share_in_use(state.updated)
        assert progress.share_in_use(state.updated) == pytest.approx(afresh)

    with recording(tmp_path, sweep={"trials": 4}) as sweep:
        sweep.listener = check
        sweep.trial([0.3])
        sweep.now += 10
        sweep.trial([0.1], status="failed")
        sweep.add(ev.TrialReset, trial=1)
        sweep.attempt(1, 0)
        sweep.now += 10
        sweep.report(1, 1, 0.2)
        sweep.end(1)
    assert progress.share_in_use(sweep.now) == 0.75
    assert progress.time_left(sweep.now) == 40


def test_gpu_share_counts_a_shared_gpu_once_and_no_time_between_drivers(tmp_path):
    places = [("a", "0"), ("a", "0"), ("a", "1")]
    for _ in range(2):
        with recording(tmp_path, places) as sweep:
            first, second = sweep.start(slot=0), sweep.start(slot=1)
            sweep.now += 100
            sweep.end(first)
            sweep.end(second)
            sweep.stop()
    assert Progress().update(sweep.state).share_in_use(sweep.now + 1000) == 0.5


@pytest.mark.parametrize("jump", [86400, -86400])
@pytest.mark.parametrize("during_a_trial", [True, False])
def test_sleep_or_a_jump_of_the_clock_is_neither_busy_nor_idle_time(tmp_path, jump, during_a_trial):
    def away():
        sweep.now += jump
        sweep.add(ev.Away, seconds=jump)

    with recording(tmp_path, [("a", "0")]) as sweep:
        number = sweep.start()
        sweep.now += 90
        if during_a_trial:
            away()
        sweep.end(number)
        sweep.now += 10
        if not during_a_trial:
            away()
        sweep.stop()
    assert Progress().update(sweep.state).share_in_use(sweep.now) == pytest.approx(0.9)


def test_a_shell_reads_printed_words_back(tmp_path):
    words = ["a b", "$(touch made)", "it's", "x=[1,2]", "two\nlines\x1b!'\\", "é\u202e", ""]
    line = shell_words(words)
    assert line.isprintable()
    out = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], cwd=tmp_path)
    assert out.decode().split("\0")[:-1] == words


def test_echo_keeps_what_a_progress_bar_last_showed():
    assert echoed("10%\r\x1b[32m90%\x1b[0m\r\n") == "90%"
