"""The fused passes, each the derivative of the one before.

The variance and its gradients are None for every kind but moments.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, empty_like, is_grad_enabled

from trimtab import _native
from trimtab.torch._batch import Batch
from trimtab.torch._forms import DTYPES
from trimtab.torch._kernel import bind
from trimtab.torch._modes import is_traced
from trimtab.torch._pass import Pass, Tensors, are_present, empty_if, plus
from trimtab.torch._reduction.composed import compose
from trimtab.torch._reduction.options import OPTIONS, SCHEMA, Options, checked_axes, reduced_shape
from trimtab.torch._register import register

_LINEAR = (_native.SUM, _native.MEAN)
_SAVED = "Tensor input, Tensor? dy, Tensor? dvariance"


class _ReductionPass(Pass):
    options_type = Options

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Any:
        tensors = batch.spread(arguments[: cls.tensor_count])
        options, *others = arguments[cls.tensor_count :]
        if tensors[0].dim() > _native.MAX_RANK or not options.axes:
            return None
        axes = tuple(axis + 1 for axis in options.axes)
        return cls.dispatch(*tensors, options._replace(axes=axes), *others)


@register(f"reduction(Tensor input, {SCHEMA}) -> (Tensor, Tensor)")
class Reduction(_ReductionPass):
    """Gives y and the variance."""

    kernel = bind("reduction_forward", f"input=x {OPTIONS} dtype:", "y variance")
    taped_inputs = 1

    @staticmethod
    def allocate(x: Tensor, options: Options) -> tuple[Tensor, Tensor | None]:
        shape = reduced_shape(x.shape, options.axes, options.keepdim)
        y = x.new_empty(shape, dtype=options.dtype)
        return y, empty_like(y) if options.kind == _native.MOMENTS else None

    @staticmethod
    def recall(options: Sequence[Any], forms: Any, inputs: Any) -> dict[str, Any]:
        (kind, dim, correction, keepdim), shape = options, inputs[0][0][0]
        dtype = DTYPES[forms[0][1]]
        own = Options(kind, checked_axes("input", shape, dim), correction, keepdim, dtype)
        return {"options": own, "shape_and_dtype": (shape, dtype)}

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        x, ctx.options = arguments
        if ctx.options.kind in _LINEAR:
            ctx.shape_and_dtype = x.shape, x.dtype
        else:
            ctx.save_for_backward(x)
        return ()

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dvariance: Tensor | None = None) -> Tensors:
        if dy is None and dvariance is None:
            return None, None
        options = ctx.options
        if options.kind in _LINEAR:
            spread: Any = _Spread.apply if is_grad_enabled() and not is_traced() else _spread
            return spread(dy, options, *ctx.shape_and_dtype), None
        return *ReductionBackward.call(*ctx.saved_tensors, dy, dvariance, options), None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Any) -> Any:
        (x, options), (tx,) = arguments, tangents
        if options.kind in _LINEAR:
            return Reduction.call(tx, options)
        # The tangents do not depend on these, but are shaped as they are.
        upstream = [None if each is None else torch.zeros_like(each) for each in outputs]
        return ReductionDoubleBackward.call(x, *upstream, tx, options, (False, True, True))[1:]


def _spread(dy: Tensor, options: Options, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """Gives the dx of a sum or a mean, as an expanded view."""
    if options.kind == _native.MEAN:
        dy = dy / math.prod([shape[axis] for axis in options.axes])
    if dy.dtype is not dtype:
        dy = dy.to(dtype)
    return dy.reshape(reduced_shape(shape, options.axes, True)).expand(shape)


class _Spread(torch.autograd.Function):
    """`_spread`, with trimtab's reduction as its derivative."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.options = arguments[1]
        return _spread(*arguments)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> Tensors:
        return Reduction.call(ddx, ctx.options)[0], None, None, None


@register(f"reduction_backward({_SAVED}, {SCHEMA}) -> Tensor")
class ReductionBackward(_ReductionPass):
    """Gives dx."""

    kernel = bind("reduction_backward", f"input=x dy dvariance {OPTIONS} dtype:", "dx")

    @staticmethod
    def allocate(x: Tensor, *_: Any) -> tuple[Tensor]:
        return (empty_like(x),)

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        x, dy, dvariance, ctx.options = arguments
        ctx.is_curved = _is_curved(ctx.options, dvariance)
        ctx.save_for_backward(x, dy, dvariance)
        return ()

    @staticmethod
    def backward(ctx: Any, ddx: Tensor | None) -> Tensors:
        wants_x, wants_dy, wants_dvariance = ctx.needs_input_grad[:3]
        wanted = wants_x and ctx.is_curved, wants_dy, wants_dvariance
        if ddx is None or not any(wanted):
            return (None,) * 4
        return *ReductionDoubleBackward.call(*ctx.saved_tensors, ddx, ctx.options, wanted), None

    @staticmethod
    def tangents(arguments: Sequence[Any], outputs: Tensors, tangents: Tensors) -> Tensors:
        (x, dy, dvariance, options), (tx, *upstream) = arguments, tangents
        linear = curved = None
        if any(are_present(upstream)):
            (linear,) = ReductionBackward.call(x, *upstream, options)
        if tx is not None and _is_curved(options, dvariance):
            wanted = (True, False, False)
            curved = ReductionDoubleBackward.call(x, dy, dvariance, tx, options, wanted)[0]
        return (plus(linear, curved),)


def _is_curved(options: Options, dvariance: Tensor | None) -> bool:
    """Any other gradient is constant in x, at least piecewise."""
    return options.kind == _native.L2 or dvariance is not None


@register(
    f"reduction_double_backward({_SAVED}, Tensor ddx, {SCHEMA}, bool[3] wanted)"
    " -> (Tensor, Tensor, Tensor)"
)
class ReductionDoubleBackward(_ReductionPass):
    """Gives the gradients for x, dy and dvariance. Its own derivative is composed, not fused."""

    kernel = bind(
        "reduction_double_backward",
        f"input=x dy dvariance ddx {OPTIONS} asks:dx,ddy,ddvariance dtype:",
        "dx ddy ddvariance",
    )

    @staticmethod
    def allocate(*arguments: Any) -> Tensors:
        return tuple(map(empty_if, arguments[5], arguments[:3]))

    @staticmethod
    def composed(*arguments: Any) -> Tensors:
        return compose(arguments[4], *arguments[:4]).evaluate()

    @staticmethod
    def save(ctx: Any, arguments: Sequence[Any], outputs: Tensors) -> Tensors:
        *tensors, ctx.options, _ = arguments
        ctx.save_for_backward(*tensors)
        return ()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        return *compose(ctx.options, *ctx.saved_tensors).pull_back(gradients), None, None
