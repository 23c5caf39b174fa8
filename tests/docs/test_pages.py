"""What the manual quotes and links to exists."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from sweep.config.compose.shell import compose_job
from sweep.search.base import Observation
from sweep.space import parse_space
from sweep.study import names

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_sweeps_that_the_manual_starts_are_accepted():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    start = r"^\$ python -m sweep (?:plan --probe |plan |launch slurm )?(['+.].*)"
    commands = re.findall(start, text, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        compose_job(shlex.split(command.replace("...", "task=train.fit +lr=1,2 +fold=0")))


def test_troubleshooting_quotes_real_messages():
    texts = "\n".join(
        node.value
        for source in ROOT.glob("src/sweep/**/*.py")
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (ROOT / "docs/troubleshooting.md").read_text()
    quoted = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
    assert len(quoted) > 20
    assert [message for message in quoted if message not in texts] == []


def test_the_architecture_names_every_package():
    layers = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    named = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| `.*?\|", layers, re.MULTILINE)))
    present = {path.stem for path in ROOT.glob("src/sweep/[a-z]*") if path.suffix != ".typed"}
    assert set(named) == present - {"configs", "experiments"}


def test_the_search_pages_searcher_works_in_its_space():
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/search.md").read_text(), re.S))
    config, module, history = OmegaConf.to_container(OmegaConf.create(blocks["yaml"])), {}, []
    exec(blocks["python"], module)
    space = parse_space(config["space"])
    space.check_points(config["sweep"]["first_points"])
    for loss in range(10):
        point = module["Around"](space, seed=0).suggest(history)
        assert space.contains(point)
        history.append(Observation(point, "completed", [1], [-loss]))


def test_the_published_names_are_those_in_use():
    page = (ROOT / "docs/scores.md").read_text()
    for words in (names.UNSURE, names.LOWER, names.HIGHER, names.COSTS):
        assert f"| {' '.join(words)} |" in page


def test_the_manual_stays_short():
    assert sum(len(page.read_text().splitlines()) for page in PAGES) <= 2540


def test_nothing_says_to_install_the_package_by_its_name():
    """It is on no index, so that would fetch a stranger's package or none."""
    files = [*PAGES, *ROOT.glob("src/sweep/**/*.py"), *ROOT.glob("experiments/**/*.py")]
    assert [f.name for f in files if re.search(r"install.*hydra.ray.sweep", f.read_text())] == []
