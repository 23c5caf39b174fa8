"""`sweep.run` in a real Jupyter kernel."""

import sys
from contextlib import contextmanager

import pytest
from jupyter_client.manager import start_new_kernel

import sweep

DEFINE = """
import os, threading, numpy, sweep

def make(data):
    def fit(cfg):
        for step in range(3):
            if sweep.current_trial().number == 1 and step and not os.path.exists("gate"):
                threading.Event().wait()
            sweep.report({"loss": cfg.x + data.mean() / (step + 1)})
    return fit

fit = make(numpy.random.default_rng(0).random(3_000_000))
space = {"x": "interval(0, 1)", "name": ["<script>a</script>"]}
options = dict(dir="out", metric="loss", trials=3, concurrency=1, searcher="random", pruner="none")
"""


@contextmanager
def kernel(folder):
    manager, client = start_new_kernel(cwd=folder)
    assert manager.kernel_spec.argv[0] in ("python", sys.executable)
    try:
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.ray
@pytest.mark.long
def test_a_large_closure_runs_is_interrupted_resumes_and_is_shown(tmp_path):
    with kernel(tmp_path) as (manager, client):
        heard = []

        def interrupt_in_the_second_trial(message):
            heard.append(message)
            if (
                "1 completed, 1 running" in str(message["content"])
                and not (tmp_path / "sent").exists()
            ):
                (tmp_path / "sent").touch()
                manager.interrupt_kernel()

        cell = "sweep.run(fit, space, **options)"
        reply = client.execute_interactive(DEFINE + cell, output_hook=interrupt_in_the_second_trial)
        assert reply["content"].get("ename") == "KeyboardInterrupt", heard
        assert sweep.load(tmp_path / "out").state == "interrupted"
        (tmp_path / "gate").touch()
        reply = client.execute_interactive(cell, output_hook=heard.append)
        assert reply["content"]["status"] == "ok", heard
    assert [trial.status for trial in sweep.load(tmp_path / "out").trials] == ["completed"] * 3
    assert (tmp_path / "out/journal.jsonl").stat().st_size < 2**20
    updates = [m["content"] for m in heard if m["msg_type"] == "update_display_data"]
    assert len(updates) > len({update["transient"]["display_id"] for update in updates}) == 2
    (result,) = [m["content"]["data"] for m in heard if m["msg_type"] == "execute_result"]
    page = result["text/html"]
    assert (page.count("<tr>"), page.count("<circle"), "<script>" in page) == (4, 3, False)
