"""The reductions as functions, with the arguments of their namesakes in PyTorch."""

import math
from functools import lru_cache
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from trimtab import _native
from trimtab.torch._host import FLOATS, FLOATS_AND_INTEGERS, check_dtype, check_strided
from trimtab.torch._kernel import bind
from trimtab.torch._modes import is_traced
from trimtab.torch._reduction.options import OPTIONS, Dim, Options, Sizes, as_tuple, checked_axes
from trimtab.torch._reduction.passes import Reduction
from trimtab.torch._stock import kernels_take

_NORMS = {2: _native.L2, 1: _native.L1, math.inf: _native.MAX_ABS, -math.inf: _native.MIN_ABS}
_NUMBERS = (int, float, Real)
_EXTREMES = (_native.MIN, _native.MAX, _native.MIN_ABS, _native.MAX_ABS)
_KERNEL = bind("reduction_forward", f"x {OPTIONS}", "y variance")

# The kernels compute in these wider types anyway, so such a result needs no cast of the input.
_COMPUTED_IN = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.int32: torch.int64,
}


def sum(
    input: Tensor, dim: Dim = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """`torch.sum`. A `dim` that is None or empty stands for all axes. Integers give int64."""
    if dtype is None and (y := _offer(_native.SUM, input, dim, keepdim)) is not None:
        return y
    if not kernels_take(input):
        return torch.sum(input, as_tuple(dim) or None, keepdim, dtype=dtype)
    check_strided("input", input)
    if dtype is None and not (input.is_floating_point() or input.is_complex()):
        dtype = torch.int64
    dtype = _result_dtype("input", input, dtype, FLOATS_AND_INTEGERS)
    return _reduce(_native.SUM, input, dim, keepdim, dtype)[0]


def mean(
    input: Tensor, dim: Dim = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """`torch.mean`."""
    if dtype is None and (y := _offer(_native.MEAN, input, dim, keepdim)) is not None:
        return y
    if not kernels_take(input):
        return torch.mean(input, as_tuple(dim) or None, keepdim, dtype=dtype)
    dtype = _result_dtype("input", input, dtype, FLOATS)
    return _reduce(_native.MEAN, input, dim, keepdim, dtype)[0]


def amin(input: Tensor, dim: Dim = (), keepdim: bool = False) -> Tensor:
    """`torch.amin`. NaN wins, and ties share the gradient evenly."""
    if (y := _offer(_native.MIN, input, dim, keepdim)) is not None:
        return y
    if not kernels_take(input):
        return torch.amin(input, as_tuple(dim), keepdim)
    dtype = _result_dtype("input", input, None, FLOATS_AND_INTEGERS)
    return _reduce(_native.MIN, input, dim, keepdim, dtype)[0]


def amax(input: Tensor, dim: Dim = (), keepdim: bool = False) -> Tensor:
    """`torch.amax`. NaN wins, and ties share the gradient evenly."""
    if (y := _offer(_native.MAX, input, dim, keepdim)) is not None:
        return y
    if not kernels_take(input):
        return torch.amax(input, as_tuple(dim), keepdim)
    dtype = _result_dtype("input", input, None, FLOATS_AND_INTEGERS)
    return _reduce(_native.MAX, input, dim, keepdim, dtype)[0]


def var_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`torch.var_mean`, in one pass. The variance divides by the count less `correction`.

    Give `unbiased` or `correction`; with neither, the correction is 1.
    """
    if isinstance(dim, bool) and unbiased is None:  # PyTorch's var_mean(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None:
        if correction is not None:
            raise TypeError("unbiased and correction: give one of them, not both")
        _check_flag("unbiased", unbiased)
        correction = int(unbiased)
    correction = 1 if correction is None else correction
    moments: Any = _offer(_native.MOMENTS, input, dim, keepdim, correction)
    if moments is not None:
        return moments[1], moments[0]
    if not kernels_take(input):
        return torch.var_mean(input, as_tuple(dim) or None, correction=correction, keepdim=keepdim)
    dtype = _result_dtype("input", input, None, FLOATS)
    if not isinstance(correction, _NUMBERS):
        raise TypeError(f"correction: expected a number, got {correction!r}")
    average, variance = _reduce(_native.MOMENTS, input, dim, keepdim, dtype, correction)
    return variance, average


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch.linalg.vector_norm`, which itself takes any `ord` but 1, 2, inf and -inf.

    The 2-norm overflows and underflows only where its result does.
    """
    if not isinstance(ord, _NUMBERS):
        raise TypeError(f"ord: expected a number, got {ord!r}")
    if dtype is None and ord in _NORMS and (y := _offer(_NORMS[ord], x, dim, keepdim)) is not None:
        return y
    if not (kernels_take(x) and ord in _NORMS):
        norm: Tensor = torch.linalg.vector_norm(x, ord, dim, keepdim, dtype=dtype)
        return norm
    own = _result_dtype("x", x, None, FLOATS)
    dtype = own if dtype is None else _result_dtype("x", x, dtype, FLOATS)
    if dtype is not own and dtype.itemsize <= own.itemsize:
        raise RuntimeError(f"dtype: {dtype} cannot hold every value of x, which is {x.dtype}")
    return _reduce(_NORMS[ord], x, dim, keepdim, dtype, name="x")[0]


def _offer(kind: int, x: Tensor, dim: Dim, keepdim: bool, correction: float = 1) -> Tensor | None:
    return None if is_dynamo_compiling() else _KERNEL.offer(x, kind, dim, correction, keepdim)


def _result_dtype(
    name: str, x: Tensor, dtype: torch.dtype | None, known: tuple[torch.dtype, ...]
) -> torch.dtype:
    check_strided(name, x)
    if dtype is None or x.is_complex():  # a cast would drop the imaginary part
        check_dtype(name, x.dtype, known)
        return x.dtype
    check_dtype("dtype", dtype, known)
    return dtype


def _check_flag(name: str, flag: object) -> None:
    if not isinstance(flag, bool):
        raise TypeError(f"{name}: expected a bool, got {flag!r}")


def _reduce(
    kind: int,
    x: Tensor,
    dim: Dim,
    keepdim: bool,
    dtype: torch.dtype,
    correction: float = 1,
    name: str = "input",
) -> tuple[Tensor, Any]:
    """Gives y and, for moments, the variance."""
    _check_flag("keepdim", keepdim)
    describe, call = _TRACED if is_traced() else _EAGER
    options = describe(name, x.shape, as_tuple(dim), kind, correction, keepdim, dtype)
    if x.dtype is not dtype and _COMPUTED_IN.get(x.dtype) is not dtype:
        x = x.to(dtype)
    y, variance = call(x, options)
    return y, variance


def _describe(name: str, shape: torch.Size, dim: Sizes, kind: int, *others: Any) -> Options:
    axes = checked_axes(name, shape, dim)
    if kind in _EXTREMES and any(shape[axis] == 0 for axis in axes):
        error = IndexError if dim and name == "input" else RuntimeError  # as PyTorch's
        raise error(f"dim: the axes {axes} of shape {tuple(shape)} hold no element to choose")
    return Options(kind, axes, *others)


_TRACED: Any = _describe, Reduction.dispatch
_EAGER: Any = lru_cache(4096)(_describe), Reduction.call_eagerly
