"""Prints each lower bound of pyproject.toml as an exact pin, for `make test-lowest`."""

import re
import tomllib
from pathlib import Path


def lowest_pins() -> dict[str, str]:
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = (re.match(r"([\w.-]+).*?>=([\w.]+)", line) for group in groups for line in group)
    return {bound[1]: bound[2] for bound in bounds if bound}


if __name__ == "__main__":
    for name, version in lowest_pins().items():
        print(f"{name}=={version}")
