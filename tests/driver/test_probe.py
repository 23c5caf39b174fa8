"""`plan --probe`, with real trials."""

import re
import textwrap

import pytest

from support.project import Project


def with_task(root, body, **config):
    """A project whose task has this body, and a module name of its own."""
    head = "import os, threading\nimport sweep\n\ndef fit(cfg):\n"
    (root / f"{root.name}.py").write_text(head + textwrap.indent(textwrap.dedent(body), "    "))
    return Project(root, task=f"{root.name}.fit", **config)


def probe(project, *arguments, status=0):
    return " ".join(project.here("plan", *project.arguments(*arguments), status=status).split())


def files(root):
    return {path for path in root.rglob("*") if "__pycache__" not in path.parts}


@pytest.mark.ray
def test_a_probe_finds_failures_and_leaves_nothing(tmp_path):
    body = """
        assert os.environ["WANDB_MODE"] == "disabled"
        if cfg.x == 1:
            bytearray(2**60)
        for step in range(1, 51):
            assert step <= 4, "it trained too long"
            sweep.report({"val/loss": cfg.x, "acc": 1}, progress=step / 50)
    """
    project = with_task(tmp_path, body, sweep={"dir": str(tmp_path / "new/out"), "trials": 30})
    before = files(tmp_path)
    output = project.command("plan", "--probe", *project.arguments("cluster.cpus=4"))
    assert re.search(r"x=1\n +fails: Out of memory.*(\n +\|.*)*bytearray", output), output
    assert output.count("fails:") == 1
    assert "Metrics seen: acc, val/loss\n" in output
    assert re.search(r"30 trials, 4 at once:\n  time: \w+ to \w+\n  disk: .+ to ", output)
    assert "50 steps, by the reported progress" in output
    assert files(tmp_path) == before


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
class TestWithoutRay:
    def test_a_whole_run_shows_the_length_and_a_misspelt_metric(self, tmp_path):
        body = "for _ in range(7): sweep.report({'val_loss': 1})"
        store = tmp_path / "events"
        project = with_task(tmp_path, body, tracker={"name": "tensorboard", "dir": str(store)})
        project.dir.mkdir()
        output = probe(project, "--probe", status=1)
        assert "7 steps, by a run to its end" in output
        assert "names val/loss, which is not among them. Did you mean val_loss? Forecast" in output
        assert not store.exists() and not files(project.dir)

    def test_a_silent_task_is_cut_off_and_its_length_is_not_guessed(self, tmp_path):
        project = with_task(tmp_path, "threading.Event().wait()", epochs=3, space={"x": [1]})
        output = probe(project, "--probe=0.5s", "sweep.metric=null")
        assert "time: at least" in output and "length is unknown" in output
        assert "fails" not in output

    def test_constraints_hold_and_a_late_objective_is_waited_for(self, tmp_path):
        body = """
            assert cfg.x != 3
            for step in range(6):
                sweep.report({"loss": 1}, progress=(step + 1) / 6)
            return {"latency": 2}
        """
        asked = {"metric": ["loss", "latency"], "direction": ["min", "min"], "repeats": 3}
        asked |= {"constraints": ["x <= 2"], "concurrency": 1}
        output = probe(with_task(tmp_path, body, space={"x": [1, 2, 3]}, sweep=asked), "--probe")
        assert "Metrics seen: latency, loss Forecast for 2 points of up to 3 runs" in output
        assert "fails" not in output

    def test_no_forecast_is_made_if_all_points_fail(self, tmp_path):
        output = probe(with_task(tmp_path, "raise KeyError('lr')"), "--probe", status=1)
        assert output.count("fails: KeyError") == 3 and "No point worked" in output
        assert "resume" not in output


def test_a_bad_time_limit_is_refused(tmp_path):
    assert "90s, 15m" in probe(Project(tmp_path), "--probe=soon", status=2)
