"""docs/patches.md lists every module that patches a library, and each library has a bound."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
ROWS = [
    line.split("|")[1:-1]
    for line in (ROOT / "docs/patches.md").read_text().splitlines()
    if line.startswith("|")
]


def named(column):
    return {name for row in ROWS for name in re.findall(r"`([^`]+)`", row[column])}


def test_the_table_lists_the_modules_that_patch():
    source = ROOT / "src/sweep"
    imports = re.compile(
        r"^\s*(from sweep import .*\bpatching|(from|import) sweep\.patching)", re.M
    )
    patchers = [path for path in source.rglob("*.py") if imports.search(path.read_text())]
    assert {path.relative_to(source).as_posix() for path in patchers} == named(-1)


def test_each_patched_dependency_has_an_upper_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = [Requirement(line) for group in groups for line in group]
    patched = [each for each in declared if each.name in named(0)]
    assert named(0) - {each.name for each in patched} == {"datasets", "lightning", "safetensors"}
    assert [str(r) for r in patched if not {"<", "=="} & {s.operator for s in r.specifier}] == []
