"""Writing the report: by the command, and again and again while a sweep runs."""

import html
import re
import subprocess
import sys

import psutil
import pytest

from support.sweeps import recording
from support.tasks import wait_for
from sweep.cli.main import main
from sweep.views.html.live import LiveReport


@pytest.mark.slow
def test_report_needs_no_heavy_library(tmp_path):
    with recording(tmp_path) as sweep:
        sweep.simulate(20, 1, lambda params, _: params["x"])
    script = (
        "import sys, sweep.views.html.live\n"
        "assert 'jinja2' not in sys.modules\n"
        "from sweep.cli.main import main; assert main(['report', sys.argv[1]]) == 0\n"
        "assert not {'torch', 'sklearn', 'ray', 'pandas', 'optuna'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, str(tmp_path)], check=True)


def test_report_can_be_written_elsewhere(tmp_path, capsys):
    with recording(tmp_path / "sweep") as sweep:
        sweep.trial([0.25])
        assert main(["report", sweep.folder.location, "--out", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path}/report.html\n"
    assert "trial 0</a> at step 1, so far" in (tmp_path / "report.html").read_text()
    assert not sweep.folder.exists("report.html")


def test_a_shell_reads_the_advised_commands_as_they_are_meant(tmp_path):
    with recording(tmp_path / "it's $HOME", sweep={"trials": 40}) as sweep:
        sweep.simulate(40, 1, lambda params, _: -params["x"])
        assert main(["report", where := sweep.folder.location]) == 0
    advice = sweep.folder.read_bytes("report.html").decode().partition('id="advice"')[2]
    commands = re.findall("<code>(.*?)</code>", advice.partition("</section>")[0])
    script = html.unescape("\n".join(['python() { shift 2; printf "%s\\n" "$@"; }', *commands]))
    words = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert words == ["stop", where, "resume", where, "x=interval(0.0,2.0)", "sweep.trials=60"]


@pytest.mark.parametrize(("other", "cause"), [("one/", "named twice"), ("two", "no sweep in")])
def test_a_comparison_needs_different_sweeps(tmp_path, monkeypatch, capsys, other, cause):
    monkeypatch.chdir(tmp_path)
    with recording("one"):
        assert main(["report", "one", other]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "comparison.html").exists()


@pytest.mark.parametrize(("pruner", "steps"), [("asha", "[2,4]"), ("adaptive", "[]")])
def test_the_rungs_are_those_of_the_pruner(tmp_path, pruner, steps):
    with recording(tmp_path, pruner=pruner) as sweep:
        sweep.trial([1 / step for step in range(1, 13)])
        assert main(["report", str(tmp_path)]) == 0
    assert f'"rungs":{steps}' in (tmp_path / "report.html").read_text()


def test_sweeps_of_one_name_are_told_apart_by_their_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with recording("old/run"), recording("new/run"):
        assert main(["report", "old/run", "new/run"]) == 0
    assert "<title>old/run, new/run " in (tmp_path / "comparison.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_running_sweep_rewrites_its_report(tmp_path, monkeypatch, interrupted):
    def says(text):
        return sweep.folder.exists("report.html") and text in sweep.folder.read_bytes("report.html")

    monkeypatch.setattr("sweep.views.html.live.LAST_WRITE", 60)
    before = set(psutil.Process().children())
    with recording(tmp_path) as sweep:
        live = LiveReport(sweep.folder, period=0.05, share=1).__enter__()
        try:
            for number in range(2):
                sweep.trial([1 - number])
                wait_for(lambda n=number: says(b"trial %d</a> at step 1, so far" % n))
        finally:
            live.__exit__(KeyboardInterrupt if interrupted else None)
    assert says(b"badge interrupted" if interrupted else b"badge running")
    assert set(psutil.Process().children()) <= before
    assert not list(tmp_path.glob(".*partial"))
