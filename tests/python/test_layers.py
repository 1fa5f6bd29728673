"""The source keeps to the layers that docs/architecture.md describes."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = {
    str(path.relative_to(ROOT / "src")): path.read_text()
    for path in (ROOT / "src").rglob("*")
    if path.suffix in (".c", ".h", ".cu", ".cuh")
}
BELOW = {
    "core": set(),
    "formula": {"core"},
    "plan": {"core", "formula"},
    "cpu": {"core", "formula", "plan"},
    "cuda": {"core", "formula", "plan"},
    "blas": {"core", "formula", "plan", "cuda"},
    "ops": {"core", "formula", "plan", "blas"},
}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


@pytest.mark.parametrize("layer", BELOW)
def test_no_include_points_upward(layer):
    own = (text for name, text in SOURCES.items() if name.startswith(f"{layer}/"))
    assert {*re.findall(r'#include "(\w+)/', "".join(own))} - {layer} <= BELOW[layer]


def test_inline_ptx_is_in_one_folder():
    assert {str(Path(name).parent) for name in files_with(r"\basm\b")} == {"cuda/arch"}


def test_no_traversal_or_planner_names_a_norms_operands():
    names = r"\bTT_(D{0,2}(RESIDUAL|WEIGHT|BIAS)|D?SUM|OFFSET|MEAN|RSTD|RUNNING_\w+)\b"
    assert {name.partition("/")[0] for name in files_with(names)} == {"formula", "ops"}


def test_pytorchs_private_names_are_imported_in_one_file():
    private = re.compile(
        r"^ *(from|import) torch[\w.]*(\._| import .*\b_\w)|(?<![\w.])torch\._[A-Z]", re.M
    )
    files = (ROOT / "python/trimtab").rglob("*.py")
    assert [each.name for each in files if private.search(each.read_text())] == ["_private.py"]
