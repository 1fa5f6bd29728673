"""The products with weight_ih, where they are left to cuBLAS or to PyTorch."""

import torch
from torch import Tensor

from trimtab.torch._host import OpaqueTensorError
from trimtab.torch._private import functorch
from trimtab.torch._rnn.options import Options
from trimtab.torch._rnn.products import multiply

_LIBRARY_DTYPES = (torch.float32, torch.float64)


def is_in_library(x: Tensor) -> bool:
    """A GPU has cuBLAS, and PyTorch uses a CPU's 16-bit matrix units. In the other cases the
    library's products are faster on AMD's CPUs, and give the same bits on any number of threads."""
    return x.is_cpu and x.dtype in _LIBRARY_DTYPES


def project(options: Options, x: Tensor, weight: Tensor) -> Tensor:
    projected = x.new_empty((*x.shape[:-1], weight.shape[0]))
    multiply(_rows(x), weight.t(), _rows(projected), options.allow_tf32)
    return projected


def projected_direction(
    options: Options, x: Tensor, weight: Tensor, ddx: Tensor | None, ddweight: Tensor | None
) -> Tensor | None:
    """The derivative of the projected input along (ddx, ddweight)."""
    if any(
        each is not None and functorch.is_legacy_batchedtensor(each) for each in (ddx, ddweight)
    ):
        raise OpaqueTensorError  # as the scan would, but the product comes first
    if ddx is None:
        return None if ddweight is None else project(options, x, ddweight)
    total = project(options, ddx, weight)
    if ddweight is not None:
        multiply(_rows(x), ddweight.t(), _rows(total), options.allow_tf32, True)
    return total


def project_back(
    options: Options,
    dprojected: Tensor | None,
    x: Tensor | None,
    weight: Tensor | None,
    dx: Tensor | None,
    dweight: Tensor | None,
    adds_to_dx: bool,
    adds_to_dweight: bool,
) -> None:
    """Pulls a gradient back through `x @ weight.T`, and skips a product that lacks a tensor."""
    if dprojected is None:
        return
    rows = _rows(dprojected)
    if dx is not None and weight is not None:
        multiply(rows, weight, _rows(dx), options.allow_tf32, adds_to_dx)
    if dweight is not None and x is not None:
        multiply(rows.t(), _rows(x), dweight, options.allow_tf32, adds_to_dweight)


def _rows(steps: Tensor) -> Tensor:
    return steps.flatten(0, -2)
