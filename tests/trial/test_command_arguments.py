"""What a command's script sees, through each real parser."""

import shlex
import subprocess
import sys

import pytest

from support.project import Project

pytestmark = pytest.mark.slow
HEAD = """
import json, os, sys
def done(**seen):
    with open({log!r}, "a") as file:
        print(json.dumps(dict(event="seen", seen=seen)), file=file)
    print("loss", loss := seen.get("lr", 0) + seen.get("seed", 0) / 7919)
    if "SWEEP_TRIAL" in os.environ:
        import sweep
        sweep.report(dict(loss=loss))
"""
TYPED = """
lr: float = 1.0, on: bool = False, off: bool = True, clip: float | None = None,
sizes: list[int] = [], name: str = "x", seed: int = 42, decay: float = 0.25
"""
DATACLASS = "import dataclasses\n@dataclasses.dataclass\nclass Args:\n" + "".join(
    f"    {each.strip().replace('[]', 'dataclasses.field(default_factory=list)')}\n"
    for each in TYPED.split(",")
)
FUNCTION = f"def main({TYPED}):\n    done(**locals())\n"
PARSERS = {
    "argparse": """
import argparse
first = argparse.ArgumentParser(add_help=False)
first.add_argument("--config")
parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", dest="lr", type=float)
parser.add_argument("--no-off", dest="off", action="store_false")
parser.add_argument("--sizes", type=lambda text: [int(each) for each in text.split(",")])
parser.add_argument("--seed", type=int, default=42)
fit = parser.add_subparsers().add_parser("fit")
fit.add_argument("--on", action="store_true")
fit.add_argument("--clip", type=float)
fit.add_argument("--name")
fit.add_argument("--decay", type=float, default=0.25)
done(**vars(parser.parse_args(first.parse_known_args()[1])))
""",
    "jsonargparse": FUNCTION + "import jsonargparse\njsonargparse.auto_cli(dict(fit=main, b=main))",
    "HfArgumentParser": DATACLASS
    + "from transformers.hf_argparser import HfArgumentParser\n"
    + "done(**vars(HfArgumentParser(Args).parse_args_into_dataclasses()[0]))",
    "click": """
import click
@click.group()
@click.option("--lr", type=float)
@click.option("--off/--no-off", default=True)
@click.option("--seed", default=42)
def main(**options):
    pass
@main.command()
@click.option("--on", is_flag=True)
@click.option("--clip", type=float)
@click.option("--sizes", type=int, multiple=True)
@click.option("--name")
@click.option("--decay", default=0.25)
@click.pass_context
def fit(context, **options):
    done(**context.parent.params, **options)
main()
""",
    "typer": FUNCTION + "import typer\ntyper.run(main)",
    "fire": FUNCTION + "import fire\nfire.Fire(dict(fit=main))",
    "tyro": DATACLASS + "import tyro\ndone(**vars(tyro.cli(Args)))",
    "absl": """
from absl import app, flags
names = [flag.name for flag in (
    flags.DEFINE_float("lr", 1, ""), flags.DEFINE_bool("on", False, ""),
    flags.DEFINE_bool("off", True, ""), flags.DEFINE_float("clip", None, ""),
    flags.DEFINE_multi_integer("sizes", [], ""), flags.DEFINE_string("name", "x", ""),
    flags.DEFINE_integer("seed", 42, ""), flags.DEFINE_float("decay", 0.25, ""))]
app.run(lambda _: done(**{name: flags.FLAGS[name].value for name in names}))
""",
    "hydra": DATACLASS
    + """
import hydra, omegaconf
hydra.core.config_store.ConfigStore.instance().store("own", Args)
@hydra.main(version_base=None, config_name="own")
def main(cfg):
    done(**omegaconf.OmegaConf.to_container(cfg))
main()
""",
}
POINT = {"lr": 1e-05, "on": True, "off": False, "clip": None, "sizes": [3, -4], "name": "1e3"}
OVERRIDES = ["+lr=choice(1e-5)", "+on=true", "+off=false", "+clip=null", "+sizes=[3,-4]"]
OVERRIDES += ["+name='1e3'"]
PYTHON = (sys.executable, "train.py")


@pytest.fixture
def sweep(tmp_path, without_ray):
    project = Project(tmp_path)

    def run(script, *overrides, command=PYTHON, status=0):
        (tmp_path / "train.py").write_text(HEAD.format(log=str(project.log)) + script)
        options = "sweep.dir=out", "sweep.metric=loss", "sweep.concurrency=1"
        project.output = project.here(*options, *overrides, "--", *command, status=status)
        return project

    return run


def seen(project):
    return [line["seen"] for line in project.side("seen")]


def run_best(project):
    line = project.here("best", "out", "--command")
    subprocess.run(line, shell=True, cwd=project.root, check=True, capture_output=True)
    return seen(project)[-1]


@pytest.mark.parametrize("parser", PARSERS)
def test_each_parser_gets_every_type_and_a_seed_and_tells_its_defaults(sweep, parser):
    has_subcommand = parser in ("argparse", "jsonargparse", "click", "fire")
    project = sweep(
        PARSERS[parser],
        *OVERRIDES,
        "sweep.seeds=1",
        "sweep.seed=1",
        f"sweep.args={'hydra' if parser == 'hydra' else 'flags'}",
        command=[*PYTHON, *["fit"] * has_subcommand],
    )
    wanted = POINT | {"seed": 100_003, "decay": 0.25}
    assert seen(project) == [wanted]
    project.here("resume", "out", "+decay=interval(0,1)", "sweep.trials=1")
    assert project.status()["trials"][0]["params"]["decay"] == 0.25
    if parser != "HfArgumentParser":  # which is slow to import, and is argparse's
        assert run_best(project) == wanted
        assert len(seen(project)) == 2


def test_a_parser_that_is_not_known_gets_each_value_written_out(sweep):
    script = """
import ast
pairs = (word[2:].split("=") for word in sys.argv[1:])
done(**{key: text if key == "name" else ast.literal_eval(text) for key, text in pairs})
"""
    assert seen(sweep(script, *OVERRIDES)) == [POINT]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([], "--lr=1e-05 --on=True --off=False --clip=None --sizes=[3,-4] --name=1e3"),
        (["sweep.switches=true"], "--lr=1e-05 --on --sizes 3 -4 --name=1e3"),
    ],
)
def test_so_does_a_shell_script_unless_it_takes_switches(sweep, overrides, words):
    shell = ["sh", "-c", 'echo "got $* loss 1"', "sh"]
    project = sweep("", *OVERRIDES, *overrides, r"sweep.pattern=loss (\d)", command=shell)
    assert f"got {words} loss" in project.output


@pytest.mark.parametrize(
    ("option", "value"),
    [("type=float, default=0.1", "null"), ("action='store_true', default=True", "false")],
)
def test_a_value_that_an_option_has_no_form_for_stops_the_sweep(sweep, option, value):
    script = f"import argparse\np = argparse.ArgumentParser()\np.add_argument('--k', {option})\n"
    script += "p.add_argument('--x')\n"
    project = sweep(script + "done(**vars(p.parse_args()))", "+x=1,2", f"+k={value}", status=2)
    assert f"k={value} cannot be passed" in project.output
    assert seen(project) == []


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("args = p.parse_known_args()[0]", 2),
        ("args, unknown = p.parse_known_args()", 2),
        ("args, rest = p.parse_known_args(); dict(each.split('=') for each in rest)", 0),
        ("args, _ = p.parse_known_args(); p.add_argument('--rate'); p.parse_args()", 0),
    ],
)
def test_so_does_one_that_the_script_throws_away(sweep, call, status):
    script = f"import argparse\np = argparse.ArgumentParser()\np.add_argument('--lr')\n{call}"
    output = sweep(
        f"{script}\ndone()", "+rte=choice(1)" if status else "+rate=choice(1)", status=status
    ).output
    assert ("has no option --rte" in output) == bool(status)


def test_values_are_placed_where_the_command_names_them(sweep):
    script = "done(words=sys.argv[1:])"
    words = ["-l${lr}", "fit", "${sweep:trial_dir}/m", "${sweep:seed}.${sweep:trial}", "${HOME}"]
    overrides = "+lr=choice(0.5)", "+out=run${sweep:seed}", "sweep.seed=1"
    project = sweep(script, *overrides, command=[*PYTHON, *words])
    folder = f"{project.dir}/trials/0000/m"
    wanted = ["-l0.5", "fit", folder, "100003.0", "${HOME}", "--out=run100003"]
    assert seen(project) == [{"words": wanted}]
    again = run_best(project)["words"]
    assert again.pop(2) != wanted.pop(2) and again == wanted


def test_a_placed_boolean_is_fitted_too_also_from_a_file_and_in_a_child(sweep):
    project = sweep(PARSERS["argparse"], "+x=1,2", command=["false"], status=1)
    command = ["env", *PYTHON, "--learning-rate", "${lr}", "fit", "--on=${on}"]
    (project.root / "own.yaml").write_text(
        f"space: {{lr: [0.5], 'on': [true, false]}}\nlr: 1\n'on': true\n"
        f"sweep: {{command: {command}, metric: loss, dir: other, concurrency: 1}}"
    )
    project.here("--config-dir", ".", "--config-name", "own", "searcher=grid")
    assert sorted((each["lr"], each["on"]) for each in seen(project)) == [(0.5, False), (0.5, True)]


def test_replay_hears_a_child_and_its_new_seeds_reach_the_script(sweep):
    project = sweep(PARSERS["argparse"], "+lr=choice(0.5)", command=["env", *PYTHON, "fit"])
    assert "step 1: loss = 0.505" in project.command("replay", "out")
    project.here("replay", "out", "--seeds", 2)
    assert len({each["seed"] for each in seen(project)}) == 3


def test_repeats_that_no_seed_reaches_stop_the_sweep(sweep):
    overrides = "+lr=interval(0,1)", "sweep.repeats=2"
    project = sweep("done(lr=float(sys.argv[1][5:]))", *overrides, status=2)
    assert "came out identical" in project.output and "${sweep:seed}" in project.output
    assert len(seen(project)) == 2


def test_a_path_that_becomes_the_trials_own_is_still_fitted(sweep, tmp_path):
    script = PARSERS["argparse"].replace('"--seed", type=int, default=42', '"--out-dir"')
    project = sweep(script, "+lr=choice(1)", f"+out_dir={tmp_path}/o", command=[*PYTHON, "fit"])
    assert seen(project)[0]["out_dir"].startswith(f"{project.dir}/trials/0000/")


def test_no_secret_among_the_defaults_is_stored(sweep):
    script = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--api-key", default="hunter2")
parser.add_argument("--db", default="postgres://me:hunter2@db")
done(lr=parser.parse_args().lr)
"""
    stored = (sweep(script, "+lr=choice(1)").dir / "trials/0000/arguments.log").read_text()
    assert '"lr": 1.0' in stored and "hunter2" not in stored


def test_a_misfit_is_told_the_other_forms(sweep):
    project = sweep(PARSERS["hydra"], "+lr=choice(1)", status=1)
    assert "sweep.args=hydra" in project.output
    assert shlex.split(project.here("best", "out", "--command", "--trial", 0))[-1] == "--lr=1"
