"""Rewrites the tables of a Markdown page. Each follows a comment that names it."""

import re
from collections.abc import Mapping
from pathlib import Path

from bench.publish.cells import Cells

DOCS = Path(__file__).parents[2] / "docs"
PAGES = (DOCS.parent / "README.md", DOCS / "performance.md", DOCS / "timings.md")
TABLE = re.compile(r"^<!-- (?P<name>.+) -->\n(?P<table>(?:\|.*\n)+)", re.MULTILINE)


def rewrite(
    page: str, machine: str, whole: Mapping[str, Cells], summaries: Mapping[str, Cells]
) -> str:
    """A machine's tables are named after it. A summary keeps the lines that the run lacks."""

    def replacement(found: re.Match[str]) -> str:
        name, lines = found["name"].removeprefix(f"{machine} "), found["table"].splitlines()
        if cells := whole.get(name) or summaries.get(name):
            body = list(map(_line, cells[1:]))
            if name in summaries:
                body = list({line.split("|")[1]: line for line in lines[2:] + body}.values())
            lines = [_line(cells[0]), _line(["---"] * len(cells[0])), *body]
        return "\n".join((f"<!-- {found['name']} -->", *lines, ""))

    return TABLE.sub(replacement, page)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
