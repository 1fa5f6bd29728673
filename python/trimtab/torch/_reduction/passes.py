"""The fused passes, each the derivative of the one before.

The variance and its gradients are None for every kind but moments.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, empty_like

from trimtab import _native
from trimtab.torch._autograd import Function, Tensors, empty_if
from trimtab.torch._reduction import composed
from trimtab.torch._reduction.options import Options, with_ones

_LINEAR = (_native.SUM, _native.MEAN)


class Reduction(Function):
    """Gives y and the variance."""

    @staticmethod
    def run(x: Tensor, options: Options) -> tuple[Tensor, Tensor | None]:
        # Sizes that are passed one by one parse faster than a tuple, which only a scalar needs.
        y = x.new_empty(*options.shape or ((),), dtype=options.dtype)
        variance = empty_like(y) if options.kind == _native.MOMENTS else None
        _native.reduction_forward(options, x, y, variance)
        return y, variance

    @staticmethod
    def forward(ctx: Any, x: Tensor, options: Options) -> tuple[Tensor, Tensor | None]:
        ctx.options = options
        if options.kind in _LINEAR:
            ctx.shape_and_dtype = x.shape, x.dtype
        else:
            ctx.save_for_backward(x)
        ctx.set_materialize_grads(False)
        return Reduction.run(x, options)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dvariance: Tensor | None) -> Tensors:
        if dy is None and dvariance is None:
            return None, None
        if ctx.options.kind in _LINEAR:
            return Spread.call((dy,), ctx.options, *ctx.shape_and_dtype), None
        return ReductionBackward.call((*ctx.saved_tensors, dy, dvariance), ctx.options), None


class Spread(Function):
    """Gives the dx of a sum or a mean, as an expanded view. Its derivative is that reduction."""

    @staticmethod
    def run(dy: Tensor, options: Options, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        if options.kind == _native.MEAN:
            dy = dy / math.prod(shape[axis] for axis in options.axes)
        return dy.to(dtype).reshape(with_ones(shape, options.axes)).expand(shape)

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.options = arguments[1]
        return Spread.run(*arguments)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> Tensors:
        return Reduction.call((ddx,), ctx.options)[0], None, None, None


class ReductionBackward(Function):
    """Gives dx."""

    @staticmethod
    def run(x: Tensor, dy: Tensor | None, dvariance: Tensor | None, options: Options) -> Tensor:
        dx = empty_like(x)
        _native.reduction_backward(options, x, dy, dvariance, dx)
        return dx

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        x, dy, dvariance, ctx.options = arguments
        # All else is linear in x, at least piecewise.
        ctx.is_curved = ctx.options.kind == _native.L2 or dvariance is not None
        ctx.save_for_backward(x, dy, dvariance)
        return ReductionBackward.run(*arguments)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> Tensors:
        wants_x, wants_dy, wants_dvariance, _ = ctx.needs_input_grad
        wanted = wants_x and ctx.is_curved, wants_dy, wants_dvariance
        if not any(wanted):
            return (None,) * 4
        return *ReductionDoubleBackward.call((*ctx.saved_tensors, ddx), ctx.options, wanted), None


class ReductionDoubleBackward(Function):
    """Gives the gradients for x, dy and dvariance. Its own derivative is composed, not fused."""

    @staticmethod
    def run(
        x: Tensor,
        dy: Tensor | None,
        dvariance: Tensor | None,
        ddx: Tensor,
        options: Options,
        wanted: Sequence[bool],
    ) -> Tensors:
        dx, ddy, ddvariance = map(empty_if, wanted, (x, dy, dvariance))
        _native.reduction_double_backward(options, x, dy, dvariance, ddx, dx, ddy, ddvariance)
        return dx, ddy, ddvariance

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return ReductionDoubleBackward.run(*arguments)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        return *composed.triple_backward(ctx.options, ctx.saved_tensors, gradients), None, None
