"""Eager calls give the same results on either host, and without any one private name."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from trimtab.torch import _host

HERE = Path(__file__).parent

LOSE_EACH_NAME = """
import os, pkgutil, re, sys
from importlib.util import find_spec
from pathlib import Path
import torch

source = Path(find_spec("trimtab").origin).with_name("torch") / "_private.py"
paths = re.findall(r'= _find\\(\\s*"(.+?)"', source.read_text())
assert len(paths) > 20
resolve = pkgutil.resolve_name
for path in paths:
    if "cuda" not in path:
        resolve(path)  # this PyTorch has it
    if os.fork() == 0:
        pkgutil.resolve_name = lambda name: resolve(name + "_gone" if name == path else name)
        import trimtab.torch as tt
        x = torch.arange(4.0)
        try:
            assert torch.allclose(tt.layer_norm(x, (4,)), torch.layer_norm(x, (4,)))
        except RuntimeError as error:
            assert path in str(error)
        os._exit(0)
    assert os.wait()[1] == 0, path
"""


def test_losing_a_private_name_breaks_no_import():
    subprocess.run([sys.executable, "-c", LOSE_EACH_NAME], check=True)


@pytest.mark.skipif(_host.node is None, reason="the other tests run on the stable host")
def test_the_stable_host(device):
    names = "native_norms", "native_operators", "gradients", "operator_runtime", "block_routes"
    files = [HERE / f"test_{name}.py" for name in names]
    others = (
        "compile.py::test_compiled_autograd_takes_an_eager_graph",
        "backend_patterns.py::test_a_sum_that_the_caller_holds_passes_on_what_a_hook_gives",
        "convert_results.py::test_a_change_of_layout_is_our_copy_and_has_stocks_gradients",
    )
    files += [f"{HERE}/test_{each}" for each in others]
    command = sys.executable, "-m", "pytest", "-qx", "-k", device, *files
    subprocess.run(command, check=True, env=os.environ | {"TRIMTAB_HOST": "stable"})
