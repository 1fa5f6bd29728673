"""Checks the installed package. The argument, cpu or cuda, is what it was built for.

A second argument, node, says that the build saw this PyTorch.
"""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import torch

import trimtab
from trimtab import _native
from trimtab.torch import _host

CUDA_DEVICE_TYPE = 1


def has_cuda_kernels() -> bool:
    try:
        _native.code_path(CUDA_DEVICE_TYPE, 0)
    except RuntimeError as error:
        return "CPU-only" not in str(error)
    return True


def binutils(*command: str) -> list[list[str]]:
    output = subprocess.check_output([*command, _native.__file__], text=True)
    return [line.split() for line in output.splitlines() if line]


package = Path(trimtab.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert trimtab.__version__ == metadata.version("trimtab")
assert "-abi3-" in metadata.distribution("trimtab").read_text("WHEEL")
assert (package / "py.typed").is_file()
assert (package / "_native.pyi").is_file()
assert has_cuda_kernels() == (sys.argv[1] == "cuda")

exported = [line[-1] for line in binutils("nm", "--dynamic", "--defined-only")]
assert exported == ["PyInit__native"], exported

# Nothing of PyTorch, a toolkit, BLAS or OpenMP.
system = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++"}
needed = {line[1].split(".")[0] for line in binutils("objdump", "-p") if line[0] == "NEEDED"}
assert {name for name in needed if not name.startswith("ld-")} <= system, needed

# The node serves the PyTorch that it was compiled for, and no other.
nodes = [*package.glob(f"nodes/{torch.__version__}-*")]
assert (_host.node is not None) == bool(nodes)
assert nodes or sys.argv[2:] != ["node"]

print(f"trimtab {trimtab.__version__} for {sys.argv[1]}, with torch {metadata.version('torch')}")
