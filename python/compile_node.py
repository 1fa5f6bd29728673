"""Compiles extension/torch/node.cpp for this Python's PyTorch, into the folder that is given."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

HERE = Path(__file__).parent
SOURCE = HERE / "extension/torch/node.cpp"


def main() -> None:
    # trimtab/torch/_host.py looks for this name.
    name = f"{torch.__version__}-{torch.version.git_version[:12]}"
    target = Path(sys.argv[1], name + sysconfig.get_config_var("EXT_SUFFIX"))
    headers = HERE / "extension", HERE.parent / "include"
    sources = (
        SOURCE,
        SOURCE.with_name("host.h"),
        headers[0] / "common/value.h",
        *headers[1].iterdir(),
    )
    if target.exists() and all(each.stat().st_mtime < target.stat().st_mtime for each in sources):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    root = Path(torch.__file__).parent
    system = (
        root / "include",
        root / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    )
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *("-std=c++20", "-O3", "-DNDEBUG", "-DPY_SSIZE_T_CLEAN", "-Wall", "-fvisibility=hidden"),
        *(f"-I{each}" for each in headers),
        *(f"-isystem{each}" for each in system),
        *("-shared", "-fPIC", "-s", SOURCE, "-o", target, f"-L{root / 'lib'}"),
        *("-ltorch_python", "-ltorch_cpu", "-lc10"),
    ]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
