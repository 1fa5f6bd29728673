"""Matrix products, at the precision of the scan beside them.

On CUDA only global settings choose the precision of PyTorch's, so these call its cuBLAS directly.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._host import address_of
from trimtab.torch._stock import constant_when_compiled


@constant_when_compiled
def allows_tf32(is_cell: bool) -> bool:
    """As for torch.nn's modules, of which only the layer uses cuDNN."""
    backends: Any = torch.backends
    owner = backends.cudnn.rnn if not is_cell and backends.cudnn.enabled else backends.cuda.matmul
    # Unlike `allow_tf32`, this works whichever of PyTorch's two APIs has set the precision.
    return bool(owner.fp32_precision == "tf32")


def multiply(a: Tensor, b: Tensor, out: Tensor, allow_tf32: bool, adds: bool = False) -> None:
    """Writes `a @ b` to a dense `out`, or adds it. Autocast leaves both forms alone."""
    if out.is_cuda and a.numel() and b.numel():
        with torch.cuda.device(out.get_device()):
            _multiply_on_gpu(a, b, out, (_cublas_handle(), allow_tf32, adds))
    elif adds:
        out.addmm_(a, b)
    else:
        (torch.mm if out.dim() == 2 else torch.matmul)(a, b, out=out)


def _multiply_on_gpu(a: Tensor, b: Tensor, out: Tensor, options: tuple[int, bool, bool]) -> None:
    if out.dim() == 2:
        _native.cublas_product(options, _dense(a), _dense(b), out)
        return
    for sample in zip(a, b, out, strict=True):
        _multiply_on_gpu(*sample, options)


def _dense(matrix: Tensor) -> Tensor:
    return (
        matrix
        if matrix.is_contiguous() or matrix.stride() == (1, len(matrix))
        else matrix.contiguous()
    )


def _cublas_handle() -> int:
    """This thread's, which PyTorch sets to the current stream and gives a workspace."""
    _attach_cublas()
    return int(torch.cuda.current_blas_handle())


@cache
def _attach_cublas() -> None:
    names = "cublasGetMathMode", "cublasSetMathMode", "cublasGemmEx"
    _native.attach_cublas(*map(address_of, names))
