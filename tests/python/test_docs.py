"""The README and docs/: their Python runs and their links lead somewhere.

tests/install/c.sh runs their C.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
PRINTED = re.compile(r"^```python\n[^`]*^```\n\n```text\n([^`]*)^```\n", re.MULTILINE)
# As torchrun would start a lone process.
ONE_RANK = {
    "RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


def script_of(text):
    """All of a page's Python, at the page's own line numbers."""
    script = ""
    for block in PYTHON.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@each_of([page for page in PAGES if "```python" in page.read_text()])
def test_the_python_of_a_page_runs_as_one_script(page, tmp_path):
    text, script = page.read_text(), tmp_path / f"{page.stem}_page.py"
    assert len(PYTHON.findall(text)) == text.count("```python")
    script.write_text(script_of(text))
    result = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | ONE_RANK,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    for shown in PRINTED.findall(text):
        assert shown in result.stdout


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).strip().lower().replace(" ", "-") for each in headings}


@each_of(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
