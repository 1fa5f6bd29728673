"""compile_node.py FOLDER: compiles extension/torch/node.cpp for this Python's PyTorch.

With --tidy in place of the folder, it runs clang-tidy on that file.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

EXTENSION, TORCH = Path(__file__).parent / "extension", Path(torch.__file__).parent
INCLUDE = EXTENSION.parents[1] / "include"
SOURCE = EXTENSION / "torch/node.cpp"
HEADERS = EXTENSION / "torch/host.h", EXTENSION / "common/value.h", INCLUDE / "trimtab.h"
FLAGS = (
    *("-std=c++20", "-O3", "-DNDEBUG", "-DPY_SSIZE_T_CLEAN", "-Wall", "-fvisibility=hidden"),
    *(f"-I{EXTENSION}", f"-I{INCLUDE}", f"-isystem{sysconfig.get_path('include')}"),
    *(f"-isystem{TORCH}/include{folder}" for folder in ("", "/torch/csrc/api/include")),
)


def compile_into(folder: Path) -> None:
    # trimtab/torch/_host.py looks for this name.
    name = f"{torch.__version__}-{torch.version.git_version[:12]}"
    target = folder / (name + sysconfig.get_config_var("EXT_SUFFIX"))
    changed = max(each.stat().st_mtime for each in (SOURCE, *HEADERS))
    for each in folder.glob("*.so"):
        if each.stat().st_mtime <= changed:
            each.unlink()
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        libraries = f"-L{TORCH}/lib", "-ltorch_python", "-ltorch_cpu", "-lc10"
        output = "-shared", "-fPIC", "-s", f"-o{target}"
        subprocess.run([*compiler, *FLAGS, SOURCE, *output, *libraries], check=True)


if __name__ == "__main__":
    if sys.argv[1] == "--tidy":
        sys.exit(subprocess.call(["clang-tidy", "--quiet", SOURCE, "--", *FLAGS]))
    compile_into(Path(sys.argv[1]))
