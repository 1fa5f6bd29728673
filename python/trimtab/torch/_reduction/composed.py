"""The nonlinear reductions in plain PyTorch, for third and higher derivatives only."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from trimtab import _native
from trimtab.torch._composition import Composition
from trimtab.torch._norm.options import compute_dtype
from trimtab.torch._pass import Tensors
from trimtab.torch._reduction.options import Options, Sizes, reduced_shape


def compose(options: Options, *tensors: Tensor | None) -> Composition:
    """The double backward pass on these tensors."""
    return Composition(partial(_forward, options), tensors, 1, compute_dtype(options.dtype))


def _forward(options: Options, x: Tensor) -> Tensors:
    kind, axes, correction, keepdim, _ = options
    shape = reduced_shape(x.shape, axes, keepdim)
    if x.numel() == 0:
        return None, None
    if kind == _native.MOMENTS:
        mean = x.mean(axes, keepdim=True)
        divisor = max(math.prod(x.shape[axis] for axis in axes) - correction, 0)
        return mean.reshape(shape), (x - mean).square().sum(axes).reshape(shape) / divisor
    reduce: dict[int, Callable[[Tensor, Sizes], Tensor]] = {
        _native.MIN: torch.amin,
        _native.MAX: torch.amax,
        _native.MIN_ABS: lambda x, dim: x.abs().amin(dim),
        _native.MAX_ABS: lambda x, dim: x.abs().amax(dim),
        _native.L1: lambda x, dim: x.abs().sum(dim),
        _native.L2: _l2,
    }
    return reduce[kind](x, axes).reshape(shape), None


def _l2(x: Tensor, dim: Sizes) -> Tensor:
    """Scaled so that no square leaves the range. At a norm of 0 every derivative is 0."""
    largest = x.detach().abs().amax(dim, keepdim=True)
    is_zero = largest == 0
    squares = (x / largest.masked_fill(is_zero, 1)).square().sum(dim, keepdim=True)
    return squares.masked_fill(is_zero, 1).sqrt() * largest
