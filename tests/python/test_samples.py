"""Runs samples.py."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("part", ["operator", "module"])
def test_pytorchs_samples_give_stocks_results(device, part):
    pytest.importorskip("expecttest")
    tests = Path(__file__).with_name("samples.py")
    command = [sys.executable, "-m", "pytest", "-q", tests, "-k", f"{device} and test_{part}"]
    subprocess.run(command, check=True, timeout=1200)
