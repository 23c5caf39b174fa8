"""Writes the manual's tables of settings from the schema: python docs/generate.py"""

import re
from pathlib import Path

from sweep.config.settings.reference import reference

HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def pages() -> dict[Path, str]:
    """Give each page that has a table of settings, with that table made afresh."""
    texts = {}
    for name, launch in ("configuration.md", False), ("clusters.md", True):
        page = Path(__file__).with_name(name)
        before, after = re.split(re.escape(HEADER) + r"(?:\|.*\n)*", page.read_text("utf-8"))
        rows = (row for row in reference() if row[0].startswith("launch.") == launch)
        table = "".join("| `{}` | `{}` | {} |\n".format(*row) for row in rows)
        texts[page] = before + HEADER + table + after
    return texts


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
