"""Rewrites the tables of a Markdown page. Each follows a comment that names it."""

import re
from collections.abc import Mapping
from pathlib import Path

from bench.publish.cells import Cells

DOCS = Path(__file__).parents[2] / "docs"
PAGES = (DOCS.parent / "README.md", DOCS / "performance.md")
TABLE = re.compile(r"^<!-- (?P<name>.+) -->\n(?P<table>(?:\|.*\n)+)", re.MULTILINE)


def rewrite(page: str, machine: str, own: Mapping[str, Cells], shared: Mapping[str, Cells]) -> str:
    """A machine's own tables are named after it. In a shared one, its lines start with its name."""

    def replacement(found: re.Match[str]) -> str:
        name, lines = found["name"], found["table"].splitlines()
        if cells := own.get(name.removeprefix(f"{machine} ")):
            lines = list(map(_line, (cells[0], ["---"] * len(cells[0]), *cells[1:])))
        elif name in shared:
            others = [line for line in lines[2:] if not line.startswith(f"| {machine} |")]
            ours = [_line([machine, *each]) for each in shared[name]]
            if name == "goals":  # a run may have only some of its tables
                old = [line for line in lines[2:] if line not in others]
                ours = list({line.split("|")[2]: line for line in old + ours}.values())
            lines[2:] = ours + others if machine == "GPU" else others + ours
        return "\n".join((f"<!-- {name} -->", *lines, ""))

    return TABLE.sub(replacement, page)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
