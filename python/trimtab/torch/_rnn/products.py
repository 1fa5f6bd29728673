"""Matrix products, at the precision of the scan beside them.

On CUDA only global settings choose the precision of PyTorch's, so these call its cuBLAS directly.
"""

from typing import Any

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._stock import constant_when_compiled


@constant_when_compiled
def allows_tf32(is_cell: bool) -> bool:
    """As for torch.nn's modules, of which only the layer uses cuDNN."""
    backends: Any = torch.backends
    owner = backends.cudnn.rnn if not is_cell and backends.cudnn.enabled else backends.cuda.matmul
    # Unlike `allow_tf32`, this works whichever of PyTorch's two APIs has set the precision.
    return bool(owner.fp32_precision == "tf32")


def multiply(a: Tensor, b: Tensor, out: Tensor, allow_tf32: bool) -> None:
    """Writes `a @ b` to a dense `out`. Autocast leaves that form alone."""
    if not (out.is_cuda and a.numel() and b.numel()):
        (torch.mm if out.dim() == 2 else torch.matmul)(a, b, out=out)
    elif out.dim() == 2:
        _native.cublas_product(_dense(a), _dense(b), out, allow_tf32)
    else:
        for sample in zip(a, b, out, strict=True):
            multiply(*sample, allow_tf32)


def _dense(matrix: Tensor) -> Tensor:
    is_dense = matrix.is_contiguous() or matrix.stride() == (1, len(matrix))
    return matrix if is_dense else matrix.contiguous()
